"""Users' perturbations, tokens and decisions, adapted once.

The protocols have optional members. Each class here lists those of one protocol, with what holds
for an object that lacks them, so that no other code needs to look at a user's object.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from flipscope.core import InputError, one_of
from flipscope.sensitivity.spec._characters import Characters, suits_characters
from flipscope.sensitivity.spec._several import Several
from flipscope.sensitivity.spec._whole import Whole

_ACTS_ON = ("values", "symbols", "vectors", "tokens", "text")
_Spec = TypeVar("_Spec", "PerturbationSpec", "TokensSpec", "DecisionSpec")


@dataclass(frozen=True, eq=False)
class PerturbationSpec:
    """A `Perturbation` or an `Edit`, with what it declares."""

    given: Any
    deterministic: bool
    acts_on: str | None = None
    sigma: float | None = None
    applies: Callable[..., Any] | None = None
    find: Callable[..., Any] | None = None
    many: Callable[..., Any] | None = None
    entry: Callable[..., Any] | None = None
    """From a word to what it is a mention of, if all the mentions of one thing change together."""

    @property
    def name(self) -> str:
        return type(self.given).__name__

    @property
    def is_edit(self) -> bool:
        return self.acts_on == "text"


@dataclass(frozen=True, eq=False)
class TokensSpec:
    """`Tokens`, `Groups` or `Words`, with what they declare."""

    given: Any
    arrangement: str | None = None
    field: str | None = None
    where: Any = None
    special: bool = False
    at_module: bool = False
    count: Callable[..., Any] | None = None
    get: Callable[..., Any] | None = None
    put: Callable[..., Any] | None = None


@dataclass(frozen=True, eq=False)
class DecisionSpec:
    """A `Decision`, with what it declares."""

    given: Any
    answer: Callable[..., Any]
    changed: Callable[..., Any]
    margin: Callable[..., Any] | None = None
    classifies: bool = False
    compares: bool = False
    needs_scores: bool = False
    check: Callable[..., None] = lambda scores: None
    renew: Callable[[], None] = lambda: None
    """Called before each use, since a monitor's model changes."""
    warnings: Callable[[], Iterable[str]] = tuple
    answer_name: Callable[..., str] | None = None
    answers: Sequence[Any] | None = None
    """Those that it chooses among."""
    pattern: str | None = None
    whole_reply: bool = False
    """Whether the answer is all of a text, up to its wrapping."""
    keyed_part: Callable[[Any], Any] | None = None
    """From a reply to all that matters in it, or to `None` if it lacks that."""
    judged_to_differ: Callable[[Any, Any], bool] | None = None
    """Of two answers, if those that aren't equal may still be the same."""
    check_replies: Callable[..., None] = lambda outputs: None
    by_position: Callable[..., Any] | None = None
    """Under `Each`: from (an output, the clean one, the `Others` if known) to a `Compared`."""
    diverges: bool = False
    """Whether that gives KL divergences."""


def as_perturbation(given: Any, tokens: Any = None) -> PerturbationSpec:
    """One that doesn't say what it acts on is taken to suit its `tokens`.

    `Several` gives the perturbation inside it, which is then no longer deterministic.
    """
    if isinstance(given, Several):
        return replace(as_perturbation(given.perturbation, tokens), deterministic=False)
    if isinstance(tokens, Characters) and suits_characters(given):
        return PerturbationSpec(given, given.deterministic, "text")
    is_one = callable(given) or isinstance(given, Whole)
    found = _declared(PerturbationSpec, given) if is_one else None
    if found is None:
        raise InputError(
            f"{given!r} isn't a perturbation. Give an instance, such as Gaussian(sigma=1.0), or an "
            "object with `deterministic` and `__call__(tokens, *, keys, context)`."
        )
    usual = "text" if as_tokens(tokens).arrangement == "words" else "values"
    return replace(found, acts_on=one_of("acts_on", found.acts_on or usual, _ACTS_ON))


def as_tokens(given: Any) -> TokensSpec:
    return _declared(TokensSpec, given) or TokensSpec(given)


def as_decision(given: Any) -> DecisionSpec:
    found = _declared(DecisionSpec, given)
    if found is None:
        raise InputError(
            f"{given!r} isn't a decision. Give an instance, such as Argmax(), "
            "or an object with `answer` and `changed`."
        )
    return replace(found, needs_scores=found.needs_scores or found.classifies)


def _declared(spec: type[_Spec], given: Any) -> _Spec | None:
    """`None` for a class in place of an instance, or if a required member is missing."""
    members: dict[str, Any] = {
        f.name: getattr(given, f.name, f.default) for f in dataclasses.fields(spec)[1:]
    }
    lacking = any(member is dataclasses.MISSING for member in members.values())
    return None if lacking or isinstance(given, type) else spec(given, **members)
