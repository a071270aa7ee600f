import pytest

from flipscope.studies.builtin.normalisation.claims import CLAIMS
from flipscope.studies.builtin.normalisation.config import PRESETS


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.key)
def test_the_full_preset_has_the_planned_seeds(claim):
    full = PRESETS["full"]
    assert min(full.fashion_mnist.seeds, full.sst2.seeds) >= claim.needed()
