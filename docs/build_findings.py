"""Write docs/findings from the studies' saved results and the prose that interprets them.

python docs/build_findings.py                  rewrite the front page and each study's page
python docs/build_findings.py runs/grokking    first take in a new result, and draw its figure
python docs/build_findings.py --figures        redraw every figure too

Results are in docs/findings/records, and prose is in docs/findings/prose. docs/studies.md explains
the placeholders, under "Publishing a study".
"""

import argparse
import json
import re
import runpy
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

import flipscope as fs
from flipscope.core import write_atomically
from flipscope.studies import Finding, StudyResult, paragraphs, run_time, started
from flipscope.studies.builtin import method_of, module_of
from flipscope.studies.builtin.shared.claims import Claim
from flipscope.studies.builtin.shared.estimates import Estimate, Estimates
from flipscope.studies.builtin.shared.summary import findings

FOLDER = Path(__file__).parent / "findings"
EARLIER = runpy.run_path(str(FOLDER / "earlier_records.py"))

LEAD_STUDY, LEAD_PANELS, LEAD_FIGURE = "normalisation", (2, 0), "sensitivity-against-sigma"
GENERATED = "<!-- Generated from prose/{}.md.jinja and records/. -->"


def records() -> dict[str, StudyResult]:
    return {path.stem: fs.load(path) for path in sorted((FOLDER / "records").glob("*.json"))}


def prose_of(name: str) -> str:
    path = FOLDER / "prose" / f"{name}.md.jinja"
    if not path.exists():
        sys.exit(f"Write the prose for {name}, in {path}.")
    return path.read_text(encoding="utf-8")


@dataclass
class Published:
    """A record, as today's claims judge it."""

    record: StudyResult

    @cached_property
    def claims(self) -> dict[str, Claim]:
        return {claim.key: claim for claim in module_of(self.record.study, "analysis").CLAIMS}

    @cached_property
    def estimates(self) -> Estimates:
        record = self.record
        if record.started is None:
            return EARLIER["estimates"](record)
        settings = module_of(record.study, "trials").Config
        config = settings.model_validate_json(json.dumps(record.config))
        return module_of(record.study, "analysis").estimates(config, record.summary.values)

    @cached_property
    def findings(self) -> dict[str, Finding]:
        return {found.key: found for found in findings(self.claims.values(), self.estimates)}

    def estimate(self, name: str) -> Estimate:
        if not (name in self.estimates and self.estimates[name].known):
            sys.exit(f'The prose quotes "{name}", which {self.record.study}\'s record lacks.')
        return self.estimates[name]

    def number(self, name: str, *, percent: bool = False, interval: bool = True) -> str:
        found = self.estimate(name) if interval else Estimate(self.estimate(name).value)
        if percent:
            return re.sub(r"[\d.]+", r"\g<0>%", str(found.map(lambda share: 100 * share)))
        return str(found)

    def verdict(self, key: str, written_for: str) -> str:
        """The verdict in bold, with a dagger if it isn't what a plan made before the run gave."""
        now = self.findings[key].answer if key in self.findings else "nothing"
        if now != written_for:
            sys.exit(
                f'The prose on {self.record.study}:{key} was written for "{written_for}", but its '
                f'record says "{now}". Rewrite it in {FOLDER / "prose"}.'
            )
        later = self.findings[key].after_the_run or self._as_run(key) not in (None, now)
        return f"**{now.capitalize()}**{'†' if later else ''}"

    def _as_run(self, key: str) -> str | None:
        return next((f.answer for f in self.record.summary.findings if f.key == key), None)

    def claims_table(self, written_for: dict[str, str]) -> str:
        """Every claim. `written_for` must give each one's verdict."""
        rows = []
        for key in self.findings | written_for:
            verdict = self.verdict(key, written_for.get(key, "nothing"))
            found = self.findings[key]
            if self._as_run(key) not in (None, found.answer):
                verdict += f" (as run: {self._as_run(key)})"
            power = "–" if found.power is None else f"{found.power:.0%}"
            target = self.claims[key].target()
            rows.append([escaped(found.claim), verdict, escaped(found.measured), target, power])
        return table(["Claim", "Verdict", "Measured", "Holds at", "Power"], rows)

    def figure(self) -> str:
        name = self.record.study
        caption = escaped(module_of(name, "analysis").CAPTION)
        return f"![The figure](figures/{name}.png)\n\n{caption}"

    def provenance(self) -> str:
        record, name = self.record, self.record.study
        if record.started:
            origin = f"started at {started(record)}"
        else:
            origin = "dates from commit {} ({})".format(*EARLIER["COMMITTED"][name])
        reads = any("architectures.named" not in source for source in record.data)
        command = f"flipscope study {name} --preset full{' --data DIR' * reads}"
        return (
            f"`{command}` took {run_time(record)}. [Its record](records/{name}.json) {origin}. "
            "The [front page](README.md#verdicts) explains the verdicts."
        )

    def page(self, prose: str) -> str:
        name, judged = self.record.study, []

        def claims(written_for: dict[str, str]) -> str:
            judged.append(written_for)
            return self.claims_table(written_for)

        names = {"n": self.number, "figure": self.figure, "config": self.record.config}
        text = rendered(prose, claims=claims, method=method_of(name), **names)
        if not judged:
            sys.exit(f"The prose on {name} must state its verdicts, with claims({{key: verdict}}).")
        title = f"# {escaped(self.record.question)}"
        return joined([title, GENERATED.format(name), *paragraphs(text), self.provenance()])


def front_page(studies: dict[str, Published], prose: str) -> str:
    def study(name: str) -> Published:
        return studies.get(name) or sys.exit(f"The front page cites {name}, which has no record.")

    def n(name: str, estimate: str, **options: bool) -> str:
        return study(name).number(estimate, **options)

    def verdict(name: str, key: str, written_for: str) -> str:
        return f"[{study(name).verdict(key, written_for)}]({name}.md)"

    names = {"generated": GENERATED.format("README"), "lead_figure": f"figures/{LEAD_FIGURE}.png"}
    return joined(paragraphs(rendered(prose, n=n, verdict=verdict, **names)))


def pages(results: dict[str, StudyResult]) -> dict[str, str]:
    """The text of each page, by its file's name."""
    studies = {name: Published(result) for name, result in results.items()}
    own = {f"{name}.md": study.page(prose_of(name)) for name, study in studies.items()}
    return {"README.md": front_page(studies, prose_of("README")), **own}


def rendered(prose: str, **names: Any) -> str:
    return jinja2.Environment(undefined=jinja2.StrictUndefined).from_string(prose).render(names)


def joined(parts: Iterable[str]) -> str:
    return "\n\n".join(parts) + "\n"


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    header = [f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
    return "\n".join([*header, *(f"| {' | '.join(row)} |" for row in rows)])


def escaped(text: str) -> str:
    """Plain text as one line of Markdown."""
    return re.sub(r"[\\|*<$~]|(?<=\])\(", r"\\\g<0>", text).replace("\n", " ")


def take_in(path: Path) -> StudyResult:
    result = fs.load(path)
    if not isinstance(result, StudyResult) or result.preset != "full" or result.changes:
        sys.exit(f"{path} isn't a study's unchanged `full` preset, which is what the pages report.")
    if result.failed:
        sys.exit(f"{path} has failed trials. Run the study again first.")
    if result.started is None:
        sys.exit(f"{path} doesn't say when its trials started. Run the study in a new folder.")
    return result


def draw(result: StudyResult) -> None:
    from flipscope.report._plotting import png

    panels = {result.study: result.summary.panels}
    if result.study == LEAD_STUDY:
        panels[LEAD_FIGURE] = [result.summary.panels[at] for at in LEAD_PANELS]
    for name, shown in panels.items():
        if shown:
            summary = result.summary.model_copy(update={"panels": shown})
            figure = result.model_copy(update={"summary": summary}).plot()
            write_atomically(FOLDER / "figures" / f"{name}.png", png(figure, dpi=110))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", nargs="*", type=Path, help="new results, or their folders")
    parser.add_argument("--figures", action="store_true", help="redraw every figure")
    arguments = parser.parse_args()
    new = {result.study: result for result in map(take_in, arguments.results)}
    results = dict(sorted((records() | new).items()))
    texts = pages(results)  # First, so that a refusal leaves every file as it was.
    for name, result in new.items():
        result.save(FOLDER / "records" / f"{name}.json")
    for result in (results if arguments.figures else new).values():
        draw(result)
    for name, text in texts.items():
        write_atomically(FOLDER / name, text)
    print(f"Wrote {len(texts)} pages in {FOLDER}")


if __name__ == "__main__":
    try:
        main()
    except fs.InputError as error:
        sys.exit(str(error))
