"""The shortcuts, and the one loop that verifies and times them."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from flipscope.core import InputError
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._probe import Probe
from flipscope.sensitivity.engine._scorer import Scorer
from flipscope.sensitivity.engine.shortcuts._batching import Batching
from flipscope.sensitivity.engine.shortcuts._half_precision import HalfPrecision
from flipscope.sensitivity.engine.shortcuts._onednn import OneDNN
from flipscope.sensitivity.engine.shortcuts._padding import Padding
from flipscope.sensitivity.engine.shortcuts._receptive_field import ReceptiveField
from flipscope.sensitivity.engine.shortcuts._shortcut import Approximation, Shortcut
from flipscope.sensitivity.engine.shortcuts._token_tree import TokenTree
from flipscope.sensitivity.engine.shortcuts.draft import Drafting

SHORTCUTS: dict[str, Shortcut] = {
    shortcut.name: shortcut
    for shortcut in (
        Batching(),
        TokenTree(),
        Padding(),
        ReceptiveField(),
        OneDNN(),
        HalfPrecision(torch.bfloat16),
        HalfPrecision(torch.float16),
        Drafting(),
    )
}
"""Each is tried on top of those taken before it."""


def choose_shortcuts(
    probe: Probe, pinned: Sequence[str] | None, drafts: bool
) -> tuple[Scorer, list[Drafter]]:
    """Keep those that are right and that pay. A pinned one skips the timing, never the check.

    Gives the exact scorer and, if the plan can use `drafts`, what can make them.
    """
    scorer, drafters = probe.plain, list[Drafter]()
    slower: list[Shortcut] = []
    for shortcut in sorted(SHORTCUTS.values(), key=lambda each: isinstance(each, Approximation)):
        if pinned is None:
            allowed = drafts or not isinstance(shortcut, Approximation)
            wanted = allowed and len(probe.cells) and shortcut.promising(probe, scorer)
        else:
            wanted = len(probe.cells) and shortcut.name in pinned
        if not (wanted or shortcut.always):
            continue
        right, reason = False, "its scores differ from the plain pass's, or it doesn't apply"
        try:
            if not shortcut.applies(probe):
                pass
            elif isinstance(shortcut, Approximation):
                drafter = _drafter(probe, shortcut, scorer, drafters, None if pinned else slower)
                if right := drafter is not None:
                    drafters.append(drafter)
            elif right := shortcut.established(probe, wrapped := wrapped_by(shortcut, scorer)):
                if pinned is None and not _pays(probe, shortcut, wrapped, scorer):
                    slower.append(shortcut)
                else:
                    scorer = wrapped
        except Exception as error:  # The model may do anything with inputs it wasn't written for.
            reason = f"{type(error).__name__}: {error}"
        if not right and pinned is not None:
            raise InputError(
                f"The shortcut {shortcut.name!r} fails on this model ({reason}). Leave it out of "
                "`shortcuts`."
            )
    return scorer, drafters


def wrapped_by(shortcut: Shortcut, scorer: Scorer) -> Scorer:
    return replace(shortcut.wrap(scorer), shortcuts=scorer.shortcuts | {shortcut.name})


def _pays(probe: Probe, shortcut: Shortcut, wrapped: Scorer, usual: Scorer) -> bool:
    most, in_products = shortcut.share_of_time, shortcut.changes_products
    return most is None or probe.share_of_time(wrapped, usual, in_products=in_products) <= most


def _drafter(
    probe: Probe,
    shortcut: Approximation,
    exact: Scorer,
    earlier: list[Drafter],
    slower: list[Shortcut] | None,
) -> Drafter | None:
    """Untimed if `slower` is `None`. Otherwise those exact shortcuts may yet pay on the rough
    pass."""
    passes = ((each.whole_pass, each.costs.draft) for each in earlier if each.whole_pass)
    cheapest, share = next(passes, (exact, 1.0))
    rough = wrapped_by(shortcut, cheapest)
    if slower is not None and shortcut.share_of_time is not None:
        for other in slower:
            wrapped = wrapped_by(other, rough)
            rough = wrapped if _pays(probe, other, wrapped, rough) else rough
        if not _pays(probe, shortcut, rough, exact):
            return None
    return shortcut.drafter(probe, rough, share, None if slower is None else exact)
