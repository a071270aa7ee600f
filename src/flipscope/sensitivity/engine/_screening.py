"""Settling most draws by their drafts, and giving the rest a real pass."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flipscope.core import Bools, Floats, Indices
from flipscope.sensitivity.engine._answers import CleanAnswers
from flipscope.sensitivity.engine._drafts import Drafter
from flipscope.sensitivity.engine._usage import Audit
from flipscope.sensitivity.experiment import Block, Draws, Site

Decide = Callable[[Block, Draws], tuple[Bools, Floats, Floats]]
"""For each draw: whether it flipped, its margin, and a figure for how far that moved."""

AUDITED_ONE_IN = 50
_SAFETY = 2.0
_ROUNDING_SHARE_OF_CHANGE = 0.1
_SHARE_OF_USUAL_SIZE = 0.3
_FIRST_COMPARISONS = {True: 32, False: 128}
"""No draw is settled before so many errors have been seen: of rounding, and of other kinds."""
DRAFTS_TO_JUDGE, _MOST_COST = 400, 0.9
_DRAFTS_TO_GIVE_UP, _HOPELESS_COST = 100, 1.2
"""Drafts that round are dear, so they are judged early too."""
_MOST_REMEMBERED = 1 << 22


class AuditFailed(Exception):
    """The band has had to take in draws that were settled in an earlier step."""


@dataclass(eq=False)
class _Findings:
    """For each draw of one call. What hasn't been found is NaN."""

    drafted: Floats
    size: Floats
    margin: Floats
    """Of the real pass, as are the next two."""
    change: Floats
    flips: Bools

    @property
    def unmade(self) -> Bools:
        return np.isnan(self.margin) & ~self.flips


class Screen:
    """Settles a draw when its draft finds no flip, and is further from one than twice the largest
    error seen. Errors are measured in a unit that grows with the draft's own change.

    It remembers what it has found, so that a plan can begin again and pay only for the draws that
    a wider band brings in.
    """

    def __init__(
        self, drafter: Drafter, real: Decide, site: Site, clean: CleanAnswers, inner: Drafter | None
    ) -> None:
        """`real` is another screen if there is an `inner` drafter."""
        self.drafter, self.real, self.site, self.clean = drafter, real, site, clean
        self._nested, self._real_cost = inner is not None, inner.cost if inner else 1.0
        self.largest_error = self._largest_in_units = 0.0
        self.disagreements = self._compared = 0
        self.dropped = False
        self._usual_size: float | None = None
        self._log = [(np.zeros(0, dtype=np.int64), np.zeros((3, 0)))]
        self._earlier = self._log[0]
        self.rewind()

    def rewind(self) -> None:
        """Prepare to be asked for the same draws again."""
        self.screened = self.redone = self.audited = 0
        self._nearest_settled, self._drafted, self._cost = math.inf, 0, 0.0
        keys, found = (np.hstack(each) for each in zip(*self._log, self._earlier, strict=True))
        keys, latest = np.unique(keys, return_index=True)
        self._earlier, self._log = (keys, found[:, latest]), []

    def __call__(self, block: Block, draws: Draws) -> tuple[Bools, Floats, Floats]:
        keys, clean = self.site.keys(block, draws), self.clean.margin[block.indices[draws.rows]]
        drafted, size, margin = self._recalled(keys)
        found = _Findings(drafted, size, margin, np.abs(margin - clean), np.zeros(len(keys), bool))
        audit = keys % AUDITED_ONE_IN == 0
        trial, disagreements = np.zeros(len(keys), dtype=bool), self.disagreements
        for part in self._parts(draws.rows):
            new = np.flatnonzero(part & np.isnan(drafted) & self._worth_drafting(draws.rows, clean))
            drafted[new], size[new] = self.drafter(block, draws[new], keep=False)
            wanted = max(_FIRST_COMPARISONS[self.drafter.rounds_only] - self._compared, 0)
            trial[new[np.argsort(keys[new])[:wanted]]] = True
            self._make(block, draws, found, part & trial)
            self._make(block, draws, found, part & ~self._clear(drafted, size))
            audited = part & audit & found.unmade & self._clear(drafted, size)
            self._make(block, draws, found, audited)
            self.disagreements += int(found.flips[audited].sum())
            # Real passes can show larger errors, which widen the band and bring in more draws.
            seen = part | ~np.isnan(drafted)
            while (near := seen & found.unmade & ~self._clear(drafted, size)).any():
                self._make(block, draws, found, near)
            self._judge(draws.rows[new], self._clear(drafted, size)[new])

        self._remember(keys, found)
        self.check(self.disagreements > disagreements)
        distances = self._distance(drafted, size)[found.unmade]
        self._nearest_settled = float(distances.min(initial=self._nearest_settled))
        settled = self._clear(drafted, size) & ~trial & ~found.flips
        self.screened += int((~np.isnan(drafted)).sum())
        self.redone += int((~np.isnan(drafted) & ~settled).sum())
        self.audited += int((settled & audit).sum())
        guess = np.abs(drafted - clean)
        # Each audited draw corrects the drafts' changes for all the draws that it stands for.
        weight = 1 if self.drafter.rounds_only else AUDITED_ONE_IN
        corrected = guess + np.where(audit, weight * (found.change - guess), 0)
        change = np.where(settled, corrected, found.change)
        return found.flips, np.where(found.unmade, drafted, margin), change

    def check(self, disagreed: bool) -> None:
        """`disagreed` says that the audit has just found a flip among the settled draws."""
        if (_SAFETY if disagreed else 1) * self._largest_in_units > self._nearest_settled:
            raise AuditFailed

    def _make(self, block: Block, draws: Draws, found: _Findings, chosen: Bools) -> None:
        """Give the chosen draws a real pass, if they haven't had one."""
        at = np.flatnonzero(chosen & found.unmade)
        if len(at):
            found.flips[at], found.margin[at], found.change[at] = self.real(block, draws[at])
            self._note_errors(found.drafted[at], found.size[at], found.margin[at])
            if (found.margin[found.flips] > 0).any():  # These margins don't tell the flips.
                self._largest_in_units = math.inf
            found.margin[at] = np.nan_to_num(found.margin[at], posinf=np.inf, neginf=-np.inf)

    def _parts(self, rows: Indices) -> list[Bools]:
        """The first draws go alone, so that little is lost on drafts that turn out not to pay."""
        ends = [_DRAFTS_TO_GIVE_UP] * self.drafter.rounds_only + [DRAFTS_TO_JUDGE]
        ends = [end for end in ends if self._drafted < end < len(rows)]
        part = np.searchsorted(np.sort(rows)[ends], rows)
        return [part == each for each in np.unique(part)]

    def _worth_drafting(self, rows: Indices, clean: Floats) -> Bools:
        """Not an example with few draws, or one that is in the band before anything has changed."""
        drafter = self.drafter
        if drafter.pinned or self.dropped:
            return np.full(len(rows), drafter.pinned)
        costs = drafter.cost + (drafter.setup + drafter.visit) / np.bincount(rows)[rows]
        return self._clear(clean, 0 * clean) & (costs < 0.75 * self._real_cost)

    def _judge(self, rows: Indices, settled: Bools) -> None:
        """Stop drafting if that has cost about as much as it saved."""
        drafter, visits = self.drafter, len(np.unique(rows))
        self._drafted += len(rows)
        self._cost += len(rows) * drafter.cost + visits * (drafter.setup + drafter.visit)
        self._cost += self._real_cost * (len(rows) - settled.sum() * (1 - 1 / AUDITED_ONE_IN))
        if self._drafted >= (_DRAFTS_TO_GIVE_UP if drafter.rounds_only else DRAFTS_TO_JUDGE):
            most = _MOST_COST if self._drafted >= DRAFTS_TO_JUDGE else _HOPELESS_COST
            self.dropped |= bool(self._cost > most * self._real_cost * self._drafted)

    def _unit(self, size: Floats) -> Floats:
        if self.drafter.rounds_only:
            return np.ones_like(size)
        return size + _SHARE_OF_USUAL_SIZE * (self._usual_size or 0) + 1e-12

    def _distance(self, drafted: Floats, size: Floats) -> Floats:
        """From a flip, in the errors' unit."""
        # A margin that has moved far is on a steep part of the model, which magnifies rounding too.
        allowance = _ROUNDING_SHARE_OF_CHANGE * size if self.drafter.rounds_only else 0
        return (drafted - allowance) / self._unit(size)

    def _clear(self, drafted: Floats, size: Floats) -> Bools:
        return self._distance(drafted, size) > _SAFETY * self._largest_in_units

    def _note_errors(self, drafted: Floats, size: Floats, real: Floats) -> None:
        known = np.isfinite(drafted - real)
        if known.any():
            errors, size = np.abs(drafted - real)[known], size[known]
            if self._usual_size is None:
                self._usual_size = float(size.mean())
            self._compared += len(errors)
            self.largest_error = max(self.largest_error, float(errors.max()))
            self._largest_in_units = max(self._largest_in_units, (errors / self._unit(size)).max())

    def _recalled(self, keys: Indices) -> Floats:
        """[3, draw]: the drafted margin, its size and the real margin, or NaN."""
        found, (known, values) = np.full((3, len(keys)), np.nan), self._earlier
        if len(known):
            at = np.searchsorted(known, keys).clip(max=len(known) - 1)
            found[:, known[at] == keys] = values[:, at[known[at] == keys]]
        return found

    def _remember(self, keys: Indices, found: _Findings) -> None:
        """A flip is made again, for its answer. So is whatever another screen may have settled."""
        if sum(len(each) for each, _ in self._log) < _MOST_REMEMBERED:
            real = np.where(found.flips | self._nested, np.nan, found.margin)
            self._log.append((keys, np.stack([found.drafted, found.size, real])))

    def audit(self) -> Audit:
        return Audit(
            precision=self.drafter.name,
            screened=self.screened,
            redone=self.redone,
            audited=self.audited,
            disagreements=self.disagreements,
            largest_error=self.largest_error,
        )
