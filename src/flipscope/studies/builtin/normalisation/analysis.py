"""From the sensitivities to paired ratios, and the share of a gap that a norm closes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from flipscope.core import TAIL, Floats
from flipscope.studies.spec import Guide, Outcomes, Panel

from ..shared.claims import Claim
from ..shared.data import SYNTHETIC, TITLES
from ..shared.estimates import UNKNOWN, Estimate, Estimates, across, geometric, grouped, proportion
from ..shared.figures import COLOUR, panel, series
from ..shared.summary import Values
from .config import Config, Design, Probe, TextDesign
from .trials import EDITS, read

# The spread of a log ratio between seeds is wide where noise reaches a model at its full size.
_RAW, _BOUNDED = 0.24, 0.14
_NOISE = Probe()
_CIFAR_PAPER = "Vasudeva et al.: on CIFAR-10 two ViTs have 0.005 and 0.0014, and ResNet-18 0.083"

_IMAGES = Claim(
    key="images",
    claim="On Fashion-MNIST, the authors' kind of ViT is less sensitive than other models",
    paper="Vasudeva et al.: on Fashion-MNIST a ViT has 0.0098, a CNN 0.045 and an MLP 0.051",
    quantity="The closest rival's ratio to the ViT",
    scale="ratio",
    null=1,
    smallest=1.5,
    spread=_RAW,
)
_TEXT = replace(
    _IMAGES,
    key="text",
    claim="On text, a transformer is less sensitive than a frozen LSTM",
    paper="Vasudeva et al.: on QQP RoBERTa has 0.03, and an LSTM 0.09",
    quantity="The LSTM's ratio to the encoder",
)
_RANKING = replace(
    _IMAGES,
    key="other-perturbations",
    claim="The paper's ranking survives swapped patches, typos and deleted words",
    paper="Vasudeva et al. leave other perturbations open",
    quantity="The weakest comparison's ratio",
    smallest=1.25,
    spread=_BOUNDED,
)
_NORM = Claim(
    key="norm",
    claim="A layer norm on the token explains much of that gap",
    quantity="The share of the mean log gap that it closes",
    smallest=0.33,
    spread=0.15,
)


class Contrast(NamedTuple):
    """That the first arm of each pair is the more sensitive on CIFAR-10, under one probe."""

    claim: str
    quantity: str
    pairs: list[tuple[str, str]]
    probe: Probe = _NOISE


_ON_CIFAR = {
    "cifar-authors": Contrast(
        "On CIFAR-10, the authors' kind of ViT is less sensitive than a CNN",
        "The CNN's ratio to it",
        [("cnn", "vit+norms")],
    ),
    "cifar-standard": Contrast("So is the standard ViT", "The CNN's ratio", [("cnn", "vit+inner")]),
    "cifar-loud": Contrast(
        "The standard ViT is less sensitive than a CNN at four times that σ",
        "The CNN's ratio",
        [("cnn", "vit+inner")],
        Probe(multiple=4.0),
    ),
    "cifar-inner": Contrast(
        "Its inner norms make it less sensitive",
        "The ratio of a ViT without them",
        [("vit", "vit+inner")],
    ),
    "cifar-mean": Contrast(
        "Its attention makes it less sensitive",
        "The ratio of one with a mean instead",
        [("mean+inner", "vit+inner")],
    ),
    "cifar-grid": Contrast(
        "Off its grid, the norm on each patch makes a ViT and a CNN more sensitive",
        "Their mean ratio with it to without it",
        [("vit+norms", "vit+inner"), ("cnn+norm", "cnn")],
        Probe(off_grid=True),
    ),
}
CLAIMS = [
    *(
        replace(_RANKING, key=key, claim=own.claim, quantity=own.quantity, paper=_CIFAR_PAPER)
        for key, own in _ON_CIFAR.items()
    ),
    _IMAGES,
    _NORM,
    replace(
        _RANKING,
        key="attention",
        claim="The ViT still leads there once its rivals have the same norm",
        paper="Vasudeva et al. credit the architecture, and don't vary the norm",
        quantity="Their mean ratio to the ViT",
    ),
    _TEXT,
    replace(_TEXT, key="text-trained", claim="It is less sensitive than an LSTM trained whole"),
    _RANKING,
    replace(_RANKING, key="other-sigmas", claim="On Fashion-MNIST it survives a change of σ"),
]
CAPTION = (
    "A solid line has a layer norm on the token after the noise, a dotted line has norms only "
    "inside its layers, and a dashed line has none. A point above 1 is a model that is more "
    "sensitive than the authors' kind of transformer."
)

_NAMES = {
    "vit": "ViT",
    "mean": "mean",
    "cnn": "CNN",
    "convmixer": "ConvMixer",
    "mlp": "MLP",
    "encoder": "encoder",
    "lstm": "LSTM",
    "frozen-lstm": "frozen LSTM",
    "bag": "bag of words",
}
# For each ending of an arm's name: its words, and its line's style.
_NORMS = {
    "norms": ("both norms", "line"),
    "inner": ("inner norms", "dotted"),
    "norm": ("token norm", "line"),
    "": ("no norm", "dashed"),
}


def _look(arm: str) -> tuple[str, str, int]:
    """An arm's label, and its line's style and colour."""
    architecture, _, norms = arm.partition("+")
    words, style = _NORMS[norms]
    return f"{_NAMES[architecture]}, {words}", style, COLOUR[_NAMES[architecture]]


def tabulate(config: Config, outcomes: Outcomes) -> Values:
    """By data set and arm: each seed's sensitivities, in the order of the probes, and accuracy."""
    found: Values = {}
    for (name, arm), own in grouped(outcomes.of(read), lambda o: (o["data_set"], o["arm"])).items():
        runs = [outcome.needs["run"].values for outcome in own]
        row = {
            key: [run[key] for run in runs] for key in ("train_accuracy", "test_accuracy", "steps")
        }
        size = runs[0]["test_examples"]
        right = proportion(round(float(np.mean(row["test_accuracy"])) * size), size)
        found.setdefault(name, {})[arm] = row | {
            "sensitivities": [outcome.values["sensitivities"] for outcome in own],
            "parameters": runs[0]["parameters"],
            "ranked": right.side(runs[0]["commonest_label"]) == 1,
        }
    return found


@dataclass(frozen=True)
class Arms:
    """One data set's models. A text model is also the arm `NAME+norm`, which norms its noise."""

    design: Design
    by_name: Values

    @property
    def is_text(self) -> bool:
        return isinstance(self.design, TextDesign)

    @property
    def matched(self) -> str | None:
        """What its arms have in common, if they have a budget of FLOPs."""
        network = self.design.network(self.design.arms[0])
        if network.flops is None:
            return None
        return "matched accuracy" if network.accuracy else "matched compute"

    @property
    def title(self) -> str:
        title = TITLES.get(self.design.data, self.design.data)
        if self.design.data == SYNTHETIC:
            title = "generated text" if self.is_text else "generated images"
        return f"{title}, {self.matched}" if self.matched else title

    @property
    def transformer(self) -> str:
        """The transformer as the authors have it."""
        return "encoder+norm" if self.is_text else "vit+norms"

    def ranked(self) -> list[str]:
        ranked = [arm for arm, own in self.by_name.items() if own["ranked"]]
        return [arm + end for arm in ranked for end in ("+norm", "")] if self.is_text else ranked

    def rivals(self, ending: str = "") -> list[str]:
        """The ranked architectures that are no kind of transformer."""
        names = ("frozen-lstm", "lstm", "bag") if self.is_text else ("cnn", "convmixer", "mlp")
        return [name + ending for name in names if name in self.ranked()]

    def noises(self) -> dict[float, Probe]:
        """By σ, to two digits."""
        multiples = sorted((1, *self.design.multiples))
        return {float(f"{m * self.design.sigma:.2g}"): Probe("noise", m) for m in multiples}

    def changes(self) -> dict[str, Probe]:
        """By name, all but the rest of the curve."""
        grid = {} if self.is_text else {"off the grid": Probe(off_grid=True)}
        return {"noise": _NOISE, **grid, **{kind: Probe(kind) for kind in self.design.changes}}

    def logs(self, arm: str, probe: Probe = _NOISE) -> Floats:
        """Each seed's log sensitivity, or NaN if that wasn't read or the model isn't ranked."""
        if arm not in self.ranked() or probe not in self.design.probes():
            return np.full(self.design.seeds, np.nan)
        if self.is_text and arm.endswith("+norm"):
            arm = arm.removesuffix("+norm")
            probe = probe._replace(kind="normed") if probe.kind == "noise" else probe
        return np.log(self.by_name[arm]["sensitivities"])[:, self.design.probes().index(probe)]

    def gaps(self, rivals: Sequence[str], probe: Probe = _NOISE) -> Floats:
        """Each seed's log of (the rivals' geometric mean ÷ the transformer)."""
        mean = np.mean([self.logs(rival, probe) for rival in rivals], axis=0) if rivals else np.nan
        return mean - self.logs(self.transformer, probe)

    def ratio(self, rival: str, probe: Probe = _NOISE) -> Estimate:
        return geometric(self.gaps([rival], probe))

    def closed(self, rivals: Sequence[str]) -> Estimate:
        """The share of those rivals' log gap that giving them the norm closes."""
        before, after = self.gaps(rivals), self.gaps([f"{rival}+norm" for rival in rivals])
        return share(before - after, before)


def share(part: Floats, whole: Floats) -> Estimate:
    """mean(part) ÷ mean(whole) over paired runs, with Fieller's 95% interval.

    That is every r at which Student's test accepts mean(part - r·whole) = 0. There is a share only
    of a gap that is surely positive, which is also when that set is bounded.
    """
    runs, a, b = len(whole), float(np.mean(part)), float(np.mean(whole))
    if runs < 2 or math.isnan(a):
        return Estimate(a / b) if b > 0 else UNKNOWN
    (aa, ab), (_, bb) = np.cov(part, whole) * stats.t.isf(TAIL, runs - 1) ** 2 / runs
    if b <= math.sqrt(bb):
        return UNKNOWN
    centre = (a * b - ab) / (b * b - bb)
    half = math.sqrt(max(centre**2 - (a * a - aa) / (b * b - bb), 0))
    return Estimate(a / b, (centre - half, centre + half), runs)


def _every(config: Config, values: Values) -> list[Arms]:
    return [Arms(design, values[name]) for name, design in config.designs().items()]


def _on_cifar(every: list[Arms]) -> Estimates:
    """Each contrast under each matching, and a seed's mean over the matchings."""
    found = {}
    for key, (_, _, pairs, probe) in _ON_CIFAR.items():
        gaps = {
            arms.matched: np.mean([arms.logs(a, probe) - arms.logs(b, probe) for a, b in pairs], 0)
            for arms in every
            if arms.matched
        }
        if gaps:
            found[key] = geometric(map(np.mean, zip(*gaps.values(), strict=False)))
            found |= {f"{key}: {matched}": geometric(own) for matched, own in gaps.items()}
    return found


def _on_images(arms: Arms) -> Estimates:
    rivals, sigmas = arms.rivals(), arms.noises().values()
    found = {
        "images": _IMAGES.weakest(map(arms.ratio, rivals)),
        "norm": arms.closed(rivals),
        "attention": geometric(arms.gaps(arms.rivals("+norm"))),
        "other-sigmas": _RANKING.weakest(arms.ratio(r, noise) for r in rivals for noise in sigmas),
    }
    for rival in rivals:
        found[f"norm: {_NAMES[rival]}"] = arms.closed([rival])
        found[f"attention: {_NAMES[rival]}"] = arms.ratio(f"{rival}+norm")
    return found


def _unjudged(arms: Arms) -> Iterator[tuple[str, Estimate]]:
    probes = {f"σ = {sigma:g}": probe for sigma, probe in arms.noises().items()}
    for name, probe in (probes | {"held-out": Probe(held_out=True)} | arms.changes()).items():
        for arm in arms.ranked():
            if arm != arms.transformer:
                yield f"{name}, {_look(arm)[0]} ÷ transformer", arms.ratio(arm, probe)
        yield f"{name}, rivals ÷ transformer", geometric(arms.gaps(arms.rivals(), probe))
        yield f"{name}, transformer", geometric(arms.logs(arms.transformer, probe))
    for arm, own in arms.by_name.items():
        yield f"{arm}, held-out accuracy", across(own["test_accuracy"]).cut(0, 1)
    yield "arms not ranked", Estimate(sum(not own["ranked"] for own in arms.by_name.values()))


def estimates(config: Config, values: Values) -> Estimates:
    every, comparisons = _every(config, values), []
    found = _on_cifar(every)
    for arms, *_ in grouped((a for a in every if not a.matched), lambda a: a.is_text).values():
        if arms.is_text:
            found |= {"text": arms.ratio("frozen-lstm"), "text-trained": arms.ratio("lstm")}
            comparisons += [arms.ratio("frozen-lstm", Probe(edit)) for edit in EDITS]
        else:
            found |= _on_images(arms)
            comparisons += [arms.ratio(rival, Probe("swap")) for rival in arms.rivals()]
        found["other-perturbations"] = _RANKING.weakest(comparisons)
    for arms in every:
        found |= {f"{arms.title}, {name}": each for name, each in _unjudged(arms) if each.known}
    return found


def panels(config: Config, values: Values) -> Iterator[Panel]:
    for arms in (arms for arms in _every(config, values) if arms.design.multiples):
        lines, points = [], []
        for arm in (arm for arm in arms.ranked() if arm != "vit+norm"):
            label, style, colour = _look(arm)
            curve = {x: geometric(arms.logs(arm, p)).cut(0, 1) for x, p in arms.noises().items()}
            lines.append(series(label, curve, style, colour))
        guide = Guide(x=float(f"{arms.design.sigma:.2g}"), label="the paper's σ")
        labels = arms.title, "σ of the noise on one token", "sensitivity"
        yield panel(*labels, lines, "xy", guides=[guide])
        for rival in arms.rivals():
            ratios = {}
            for name, probe in arms.changes().items():
                ratios[name] = arms.ratio(rival, probe)
                if name == "noise" or not arms.is_text:  # On text, only noise can meet a norm.
                    ratios[f"{name}, normed"] = arms.ratio(f"{rival}+norm", probe)
            points.append(series(_NAMES[rival], ratios, "points", _look(rival)[2]))
        labels = f"Each rival: {arms.title}", "", "sensitivity ÷ the transformer's"
        yield panel(*labels, points, "y", guides=[Guide(y=1)])
