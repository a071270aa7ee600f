"""The changes that are made to a token, and which of them a task calls for."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor
from torch.nn import functional

import flipscope as fs
from flipscope.sensitivity import Context
from flipscope.studies.spec import Settings

from .config import Task, TextTask

EDITS = ("typo", "delete")
EPS = 1e-12
"""Of the norm on a text's embeddings: small enough that a second norm changes no clean token."""


@dataclass(frozen=True)
class Clipped:
    """Gaussian noise, after which each number is cut back to [-1, 1].

    That is the range of a pixel, and the root mean square of a normed embedding.
    """

    sigma: float
    acts_on: ClassVar[str] = "vectors"
    deterministic: ClassVar[bool] = False

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        return fs.Gaussian(self.sigma)(tokens, keys=keys, context=context).clamp(-1, 1)


@dataclass(frozen=True)
class Normed:
    """Gaussian noise on a normed embedding, and then the norm again, as in the authors' RoBERTa."""

    sigma: float
    acts_on: ClassVar[str] = "vectors"
    deterministic: ClassVar[bool] = False

    def __call__(self, tokens: Tensor, *, keys: Tensor, context: Context) -> Tensor:
        noised = fs.Gaussian(self.sigma)(tokens, keys=keys, context=context)
        return functional.layer_norm(noised, noised.shape[-1:], eps=EPS)


_NOISES = {"noise": fs.Gaussian, "normed": Normed, "clipped": Clipped}
_OTHERS = {"swap": fs.Swap, "resample": fs.Resample, "typo": fs.Typo, "delete": fs.Delete}


class Change(Settings):
    """What one reading does to a token, and on which split."""

    kind: str
    multiple: float = 1.0
    """Of the paper's sigma."""
    held_out: bool = False

    def perturbation(self, sigma: float) -> Any:
        if self.kind in _NOISES:
            return _NOISES[self.kind](self.multiple * sigma)
        return _OTHERS[self.kind]()


def changes_of(task: Task) -> tuple[Change, ...]:
    """An image model has its norm built in. A text model is read with and without one."""
    noises = ("noise", "normed") if isinstance(task, TextTask) else ("noise",)
    return (
        *(Change(kind=kind, multiple=m) for kind in noises for m in sorted((1, *task.multiples))),
        *(Change(kind=kind, held_out=True) for kind in noises),
        *(Change(kind=kind) for kind in task.changes),
    )
