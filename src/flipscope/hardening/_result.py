"""What `harden` stores."""

from typing import Literal

from flipscope.core import Fields, Record, current_format
from flipscope.sensitivity import Comparison


class Hardening(Record):
    """What hardening did to a model, on examples that it never trained on.

    Attributes:
        verdict: `helped` if the sensitivity is shown to be lower, `undecided` if it is lower but
            that may be chance, `no-better` if it isn't lower or the accuracy after a change fell,
            and `damaged` if the copy is constant, less accurate or, without labels, too unlike the
            original.
        reason: The verdict in words.
        comparison: Of the original and the copy, under the trained change and then one other.
        agreement: The share of the unchanged examples to which both give the same answer.
        held_out: Those examples' indices in the data, or `None` if they came from `test`.
        examples, steps, seconds: Of the training.
    """

    format: str = current_format("hardening")
    verdict: Literal["helped", "undecided", "no-better", "damaged"]
    reason: str
    comparison: Comparison
    agreement: float
    held_out: list[int] | None
    examples: int
    steps: int
    seconds: float
    warnings: list[str]


class HardeningJob(Fields):
    """What a folder's training is, and the time that it has taken."""

    format: str = current_format("harden-job")
    parts: dict[str, str]
    """A digest of each thing that defines it, under the name that a message gives it."""
    seconds: float = 0.0
