"""The budget for someone who has named none."""

import flipscope as fs
from flipscope.sensitivity import IndexedData, _budget, affordable


def test_shots_that_are_computed_once_dont_shrink_the_budget(saved_models, monkeypatch):
    monkeypatch.setattr(_budget, "_FLOPS", 1e8)
    monkeypatch.setattr(_budget, "_FEWEST_PASSES", 1)

    def passes(shots, change):
        shown = [("dull", "bad"), ("good", "good")] * shots
        model = fs.load_model(saved_models / "gpt2", template="{} :", shots=shown, device="cpu")
        choices, data = (
            fs.Choices(["good", "bad"]),
            IndexedData(["a good film", "the plot was dull"] * 9000),
        )
        return affordable([model], data, change, None, choices, None).max_passes

    assert passes(2, fs.Typo()) > 0.7 * passes(0, fs.Typo())
    assert passes(2, fs.Reorder("shots")) < 0.5 * passes(2, fs.Typo())
