"""Drafts that are whole passes in fewer bits."""

from dataclasses import replace

import numpy as np
import torch

from flipscope.core import Floats, Indices
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._edited import EditedTexts
from flipscope.sensitivity.engine._scorer import Scored, Scorer, merged
from flipscope.sensitivity.experiment import Block, Draws


class RoundedPasses(Drafter):
    """Much of an example's rounding error is the same with and without the change, so each margin
    is corrected by the error of its clean pass."""

    rounds_only = True

    def __init__(self, name: str, cost: float, scorer: Scorer, clean: CleanAnswers) -> None:
        self.name, self.clean, self.shortcuts = name, clean, scorer.shortcuts
        self.scorer = replace(scorer, seen=EditedTexts())
        self.cost = self.setup = cost
        self._correction = np.full(len(clean.known), np.nan)

    def _draft(self, block: Block, draws: Draws, keep: bool) -> Floats:
        examples = block.indices[draws.rows]
        rows = np.unique(draws.rows[np.isnan(self._correction[examples])])
        new = block.indices[rows]
        error = self.clean.margin[new] - self._margins(new, self.scorer.clean(block, rows))
        self._correction[new] = np.nan_to_num(error, posinf=0, neginf=0)
        margins = self._margins(examples, self.scorer(block, draws)) + self._correction[examples]
        return np.stack([margins, np.abs(margins - self.clean.margin[examples])])

    def _margins(self, examples: Indices, scored: Scored) -> Floats:
        found = np.zeros(len(examples))
        for part, scores in merged(scored):
            found[part] = self.clean.nearest_margin(examples[part], torch.as_tensor(scores).float())
        return np.where(np.isfinite(found), found, np.nan)
