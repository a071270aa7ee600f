"""The report of `harden`: its comparison's, under the verdict."""

from dataclasses import replace

from flipscope.hardening import Hardening
from flipscope.report import _comparison, _comparison_figure
from flipscope.report._numbers import counted, number, percent
from flipscope.report._page import Page
from flipscope.report._plotting import Figure


def page(record: Hardening) -> Page:
    compared, trained = _comparison.page(record.comparison), record.comparison.perturbations[0]
    first = record.comparison.measurements[0][0].definition
    work = f"{counted(record.steps, 'step')} in {number(record.seconds / 60)} minutes"
    return replace(
        compared,
        title=f"Hardening of {first.model}",
        headline=record.reason,
        facts=[
            ("Training", f"{trained}: {work}, from {counted(record.examples, 'example')}"),
            ("Judged on", f"{counted(first.data_examples, 'example')}, never trained on"),
            ("Agreement", f"{percent(record.agreement)} of their unchanged answers are the same"),
        ],
        warnings=[warning for warning in record.warnings if warning != record.reason],
    )


def figure(record: Hardening) -> Figure:
    return _comparison_figure.figure(record.comparison)
