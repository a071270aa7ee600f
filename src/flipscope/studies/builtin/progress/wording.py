"""The findings, tables and figure."""

from flipscope.studies.spec import Outcomes, Summary

from .config import Config
from .trials import train


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    return Summary(headline=f"{len(outcomes.of(train))} runs were read early and timed.")
