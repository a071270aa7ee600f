"""An example with the prompt around it, so that a draw can change that prompt."""

import abc
import re
from dataclasses import dataclass
from typing import Any

from flipscope.data import OPTIONS, TEMPLATE_FIELD

Shots = tuple[tuple[Any, Any], ...]
"""Examples with their answers."""


@dataclass(frozen=True)
class Framed(abc.ABC):
    """A language model reads this in place of its own template and shots."""

    example: Any
    template: str
    shots: Shots

    @abc.abstractmethod
    def message(self) -> str:
        """The example in its template, without the shots."""

    def shows(self, field: str) -> bool:
        """Whether the prompt holds that field of a record."""
        named = ["messages"] if "{}" in self.template else re.findall(TEMPLATE_FIELD, self.template)
        return not set(named).isdisjoint(OPTIONS if field in OPTIONS else [field])
