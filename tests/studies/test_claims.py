"""The rules and their power, against simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from flipscope.studies.builtin.shared.claims import Claim
from flipscope.studies.builtin.shared.correlations import rank_correlation
from flipscope.studies.builtin.shared.estimates import UNKNOWN, Estimate, across

GAIN = Claim(key="gain", claim="It helps.", paper="It does.", quantity="the gain", smallest=1.0)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("ends", "effect", "bound"),
    [
        ((1.5, 2.0), "holds", "doesn't hold"),
        ((0.5, 2.0), "holds", "unresolved"),
        ((0.2, 0.8), "doesn't hold", "holds"),
        ((-2.0, -1.0), "doesn't hold", "holds"),
        ((-0.5, 1.5), "unresolved", "unresolved"),
    ],
)
def test_each_rule_can_come_out_either_way(sign, ends, effect, bound):
    estimate = Estimate(sign * np.mean(ends), tuple(sorted(sign * end for end in ends)))
    claim = replace(GAIN, smallest=sign)
    assert claim.finding(estimate, 10).answer == effect
    assert replace(claim, bound=True).finding(estimate, 10).answer == bound


def test_no_estimate_is_unresolved():
    found = GAIN.finding(UNKNOWN, 0)
    assert (found.answer, found.value, found.power) == ("unresolved", None, 0)


def test_the_planned_power_is_the_share_of_simulated_studies_that_decide():
    seeds, random = GAIN.needed(), np.random.default_rng(0)
    assert GAIN.power(seeds - 1) < 0.8 <= GAIN.power(seeds)
    for truth, right in ((1.0, "reproduced"), (0.0, "contradicted")):
        verdicts = [GAIN.verdict(across(run)) for run in random.normal(truth, 1, (1000, seeds))]
        assert verdicts.count(right) / 1000 == pytest.approx(GAIN.power(seeds), abs=0.05)


def test_a_correlation_needs_the_textbook_number_of_models():
    assert replace(GAIN, scale="correlation", smallest=0.4).needed() == 47


def test_a_partial_correlation_follows_its_recursion_and_covers_zero():
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        cause = random.normal(size=40)
        x, y = cause + random.normal(size=(2, 40))
        found = rank_correlation(x, y, given=[cause])
        covered += found.side(0) == 0
    (_, xy, xc), (_, _, yc), _ = stats.spearmanr(np.c_[x, y, cause]).statistic
    assert found.value == pytest.approx((xy - xc * yc) / np.sqrt((1 - xc**2) * (1 - yc**2)))
    assert covered >= 0.92 * 300
