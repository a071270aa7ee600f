"""The spectral-bias study, at a tiny size."""

import pytest


def test_the_bounds_hold_in_order_and_the_spectra_are_normalised(run_study):
    summary = run_study("spectral-bias", kernel_models=2).summary
    assert summary.values["functions"] >= 16
    assert summary.values["violations"] == 0
    assert [f.verdict for f in summary.findings] in (["reproduced"], ["undecided"])
    average, maximum = (series.y for series in summary.panels[3].series)
    assert all(1 - 1e-4 <= a <= m for a, m in zip(average, maximum, strict=True))
    # A random function's weight on each set is 2⁻ⁿ on average, so its chance has a closed form.
    row = next(row for row in summary.tables[2].rows if row[0] == "random functions")
    assert float(row[5]) == pytest.approx((1 - 0.95**6) / 2, abs=0.01)
    for series in summary.panels[0].series:
        assert series.y[0] == 1 > series.y[2] > series.y[4] > 0
