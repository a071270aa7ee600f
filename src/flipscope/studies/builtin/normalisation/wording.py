"""The summary of `normalisation`."""

from flipscope.studies.spec import Outcomes, Summary

from .config import Config
from .trials import read


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    return Summary(headline=f"{len(outcomes.of(read))} models were trained and measured.")
