"""What a report says of a reordered or reformatted prompt."""

from collections.abc import Iterator

from flipscope.report._numbers import number, percent, percents
from flipscope.report._page import Grid, Section
from flipscope.sensitivity import Measurement


def prompt_facts(result: Measurement) -> Iterator[tuple[str, str]]:
    if result.places:
        shots = result.definition.perturbation["what"] == "shots"
        told = "no place, as far as these examples show"
        for place in result.places:
            if place.name == result.favoured_place:
                told = (
                    f"{'the answer of shot' if shots else 'the letter'} {place.name}: "
                    f"{percent(place.share)} of its answers, against {percent(place.expected)} if "
                    "order didn't matter"
                )
        yield "The model favours", told
    if result.accuracy_spread is not None:
        every = [each.accuracy for each in (result, *(result.formats or ()))]
        known = [accuracy for accuracy in every if accuracy is not None]
        spread = f"a spread of {number(100 * result.accuracy_spread)} points"
        yield "Accuracy over formats", f"{percents((min(known), max(known)))}, {spread}"


def prompt_sections(result: Measurement) -> Iterator[Section]:
    if result.places:
        shots = result.definition.perturbation["what"] == "shots"
        rows = [
            [place.name, percent(place.share), percents(place.interval), percent(place.expected)]
            for place in result.places
        ]
        named = ["Shot", "Gave its answer"] if shots else ["Letter", "Chosen"]
        table = Grid([*named, "95% interval", "If order didn't matter"], rows, terminal=True)
        yield Section("Answers by place", ["Over all the orders of each example.", table])
    if result.formats:
        rows = [["the model's own", "–", percent(result.accuracy)]] + [
            [each.name.replace("\n", "\\n"), percent(each.sensitivity), percent(each.accuracy)]
            for each in result.formats
        ]
        table = Grid(["Format", "Answers that change", "Accuracy"], rows, terminal=True)
        yield Section("By format", [table.filled()])
