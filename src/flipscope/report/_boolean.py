"""The page and the figure of an exact analysis."""

from flipscope.boolean import BooleanAnalysis
from flipscope.report._numbers import counted, number, percent
from flipscope.report._page import Grid, Page, Plot, Section
from flipscope.report._plotting import COLOURS, Axes, Figure, panels, plain

_SHOWN_RHOS = (0.5, 0.9, 0.99)


def page(result: BooleanAnalysis) -> Page:
    strings = 2**result.bits
    caption = (
        "The profile counts the strings on which exactly k single flips change the function. "
        "A variable's influence is the share of strings on which flipping it does. Fourier weight "
        "at high degrees makes a function fragile under noise; the dashed curves are upper bounds."
    )
    profile = [
        [str(k), f"{count:,}", number(count / strings)]
        for k, count in enumerate(result.profile)
        if count
    ]
    influences = [
        [name, number(influence, 4)]
        for name, influence in zip(result.variables, result.influences, strict=True)
    ]
    if len(set(result.influences)) == 1 and result.bits > 1:
        influences = [[f"each of {', '.join(result.variables)}", influences[0][1]]]
    sections = [
        Section("Overview", [Plot(lambda: figure(result), caption)]),
        Section("Profile", [Grid(["Sensitivity k", "Strings", "Share"], profile, terminal=True)]),
        Section("Influences", [Grid(["Variable", "Influence"], influences, terminal=True)]),
        *_fourier_sections(result),
        _noise_section(result),
    ]
    return Page(
        title=f"{result.name}, on {counted(result.bits, 'bit')}",
        headline=(
            f"Average sensitivity {number(result.average_sensitivity, 4)}: one flipped bit changes "
            f"the answer {percent(result.sensitivity)} of the time"
        ),
        facts=_facts(result),
        warnings=result.warnings,
        sections=sections,
    )


def figure(result: BooleanAnalysis) -> Figure:
    drawn, (profile, influences, weights, noise) = panels(2, 2)
    _bars(profile, [count / 2**result.bits for count in result.profile])
    profile.axvline(result.average_sensitivity, color=COLOURS[1], label="average")
    profile.set(title="Profile", xlabel="sensitivity k", ylabel="share of strings")
    profile.legend(frameon=False)

    influences.bar(range(result.bits), result.influences)
    names = [plain(name[:14]) for name in result.variables]
    crowded = result.bits * (max(map(len, names)) + 1) > 45
    influences.set_xticks(
        range(result.bits), names, rotation=90 * crowded, fontsize=9 - 2 * crowded
    )
    influences.set(title="Influences", ylabel="share of strings changed", ylim=(0, None))

    weights.set_title("Fourier weight by degree")
    if result.weight_by_degree is None:
        weights.text(0.5, 0.5, _beyond(result, "weight_by_degree"), ha="center")
        weights.set_axis_off()
    else:
        _bars(weights, result.weight_by_degree)
        weights.set(xlabel="degree", ylabel="weight")

    rhos = [point.rho for point in result.noise]
    exact = [point.noise_sensitivity for point in result.noise]
    if None not in exact:
        noise.plot(rhos, [chance or 0 for chance in exact], color=COLOURS[0], label="exact")
    for colour, label, bound in (
        (COLOURS[1], "bound from the average", [p.average_sensitivity_bound for p in result.noise]),
        (COLOURS[2], "bound from the maximum", [p.max_sensitivity_bound for p in result.noise]),
    ):
        noise.plot(rhos, bound, "--", color=colour, label=label)
    noise.set(title="Noise sensitivity", xlabel="chance ρ of keeping a bit", ylim=(-0.01, 0.52))
    noise.set_ylabel("chance that the answer changes")
    noise.legend(frameon=False, fontsize=9)
    return drawn


def _bars(ax: Axes, heights: list[float]) -> None:
    ax.bar(range(len(heights)), heights)
    ax.locator_params(axis="x", integer=True)


def _beyond(result: BooleanAnalysis, measure: str) -> str:
    return f"not computed past {result.limits[measure]} bits"


def _facts(result: BooleanAnalysis) -> list[tuple[str, str]]:
    facts = [
        ("Ones", f"{result.ones:,} of {2**result.bits:,} strings"),
        ("Zero-sensitivity strings", f"{result.profile[0]:,}"),
        ("Max sensitivity", str(result.max_sensitivity)),
    ]
    for label, measure in (
        ("Degree", "degree"),
        ("Block sensitivity", "block_sensitivity"),
        ("Certificate complexity", "certificate_complexity"),
        ("Decision-tree depth", "decision_tree_depth"),
        ("Decision-tree leaves", "decision_tree_size"),
    ):
        value = dict(result)[measure]
        facts.append((label, _beyond(result, measure) if value is None else f"{value:,}"))
    source = result.definition
    if source.get("filled"):
        filled = f"{source['filled']:,} of {2**result.bits:,} strings"
        facts.append(("Don't-cares", f"{filled} set to {source['dont_care']}"))
    if source.get("seed") is not None:
        facts.append(("Seed", str(source["seed"])))
    if theorem := result.theorem:
        facts.append(("K₀(N)", theorem.zero_sensitivity_formula))
        facts.append(("ε = 0 theorem", f"{theorem.verdict.capitalize()}. {theorem.statement}"))
    return facts


def _fourier_sections(result: BooleanAnalysis) -> list[Section]:
    if result.weight_by_degree is None or result.largest_coefficients is None:
        return []
    weights = [[str(k), number(w, 4)] for k, w in enumerate(result.weight_by_degree) if w]
    largest = [
        [" ".join(result.variables[j] for j in term.positions) or "(none)", number(term.value, 4)]
        for term in result.largest_coefficients
    ]
    convention = "Coefficients of (−1)^f, in the basis of the parities of sets of variables."
    return [
        Section("Fourier weight by degree", [Grid(["Degree", "Weight"], weights)]),
        Section("Largest coefficients", [convention, Grid(["Variables", "Coefficient"], largest)]),
    ]


def _noise_section(result: BooleanAnalysis) -> Section:
    rows = [
        [
            number(point.rho),
            number(point.noise_stability),
            number(point.noise_sensitivity),
            number(point.average_sensitivity_bound),
            number(point.max_sensitivity_bound),
        ]
        for point in result.noise
        if point.rho in _SHOWN_RHOS
    ]
    columns = ["ρ", "Stability", "Chance of change", "Bound from average", "Bound from maximum"]
    note = (
        "Each bit is kept with chance ρ, and otherwise drawn afresh. The chance that the answer "
        "changes is at most (1 − ρ^I)/2 for average sensitivity I, and at most (1 − ρ^(s²))/2 for "
        "maximum sensitivity s."
    )
    return Section("Noise", [note, Grid(columns, rows, terminal=True)])
