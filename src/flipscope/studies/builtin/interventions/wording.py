"""The findings, tables and figure."""

from flipscope.studies.spec import Outcomes, Summary

from ..shared.readings import row_of, stored
from .config import Config


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    rows = [row_of(outcome) for outcome in outcomes if "run" in outcome.needs]
    return Summary(headline=f"{len(rows)} models were assessed.", values={"models": stored(rows)})
