"""Changes to an example as a whole, or to the prompt around it."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from flipscope.core import InputError
from flipscope.runtime import name_of, plain


class Whole:
    """A change whose unit is the example."""

    acts_on: ClassVar[str] = "text"
    deterministic = False


class Rewrite(Whole):
    """Replace the whole example, by a function of it or by each of your own variants in turn.

    Args:
        how: A function from `(example, key)` to the new example, which takes any randomness from
            `key`, a whole number from 0 to 2⁶⁴ - 1. One that takes no key is called once for each
            example. Or else the variants: entry i is a text, or a list of them, for example i.

    A text that replaces a record or a chat takes the place of the text that an edit would change.
    """

    def __init__(self, how: Any) -> None:
        self.function, self.variants, self._takes_a_key = None, None, False
        if callable(how):
            self.function, self._takes_a_key = how, _takes_a_key(how)
        elif isinstance(how, Iterable) and not isinstance(how, str | bytes | Mapping):
            self.variants = [_listed(plain(entry)) for entry in how]
        else:
            raise InputError(
                f"Rewrite takes a function of (example, key), or a list with each example's "
                f"variants, such as [['Hi', 'Hello'], ['Bye']]; not {how!r:.60}."
            )
        self.deterministic = not self._takes_a_key

    def __call__(self, example: Any, *, key: int) -> Any:
        assert self.function is not None
        return self.function(example, key=key) if self._takes_a_key else self.function(example)

    def _settings(self) -> dict[str, Any]:
        if self.function is None:
            return {"variants": self.variants}
        return {"function": name_of(self.function)}


def _takes_a_key(function: Any) -> bool:
    try:
        signature = inspect.signature(function)
        keyed = "key" in signature.parameters
        signature.bind(None, **{"key": 0} if keyed else {})
    except ValueError:  # A built-in function may not say what it takes.
        return False
    except TypeError as error:
        raise InputError(
            f"Rewrite calls {name_of(function)}(example, key=key), or without the key if it has no "
            f"argument of that name, and can't: {error}."
        ) from error
    return keyed


def _listed(entry: Any) -> list[Any]:
    """One example's variants, without the blanks of a table."""
    listed = entry if isinstance(entry, list | tuple) else [entry]
    known = (each for each in listed if not (isinstance(each, float) and math.isnan(each)))
    return [each for each in known if each is not None and str(each).strip()]


@dataclass(frozen=True)
class Reorder(Whole):
    """Another order, drawn uniformly, of "options", of "shots", or of the list in a record's field.

    Under reordered options the answer is the option chosen, whatever its letter now is.
    """

    what: str

    def __post_init__(self) -> None:
        if not isinstance(self.what, str):
            raise InputError(
                f"Reorder takes 'options', 'shots' or the name of a field, not {self.what!r:.60}."
            )


@dataclass(frozen=True)
class Reformat(Whole):
    """Each other template in turn: your `templates`, or else the model's own with other separators,
    spacing or case of headings (after Sclar et al., 2024)."""

    templates: Sequence[str] | None = None
    deterministic = True

    def __post_init__(self) -> None:
        if self.templates is None:
            return
        given = [self.templates] if isinstance(self.templates, str) else plain(self.templates)
        if not (isinstance(given, list | tuple) and {type(each) for each in given} == {str}):
            raise InputError(
                f"Reformat takes a list of templates, such as ['Q: {{}}\\nA:'], not {given!r:.60}."
            )
        object.__setattr__(self, "templates", tuple(dict.fromkeys(given)))
