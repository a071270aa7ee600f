"""The findings, tables and figure."""

from flipscope.studies.spec import Outcomes, Summary

from .config import Config


def summarise(config: Config, outcomes: Outcomes) -> Summary:
    return Summary(headline=f"{len(outcomes)} trials at {config.bits} bits.")
