"""The claims. A *lead* is the CNNs' sensitivity ÷ the ViT's."""

from typing import Any

from ..shared.claims import Claim

# With every draw made, the paper's lead of 1.8 took 460 photographs in a pilot: a spread of 4.5.
# Sampling the draws adds to that, and the mean of two CNNs takes a little off. In a ratio of two
# leads the photographs cancel in part, and the sampling counts twice.
_LEAD: dict[str, Any] = {
    "scale": "ratio",
    "null": 1,
    "smallest": 1.5,
    "spread": 5.0,
    "units": "photographs",
}
_NOT_CLAIMED = "Vasudeva et al. didn't test this."

PAPER = Claim(
    key="pretrained",
    claim="A pretrained ViT is less sensitive than pretrained CNNs, under the paper's noise.",
    paper="Vasudeva et al.: ConvNeXt is 1.8 times as sensitive as ViT-L/16, at σ² = 15.",
    quantity="the CNNs' sensitivity ÷ the ViT's",
    **_LEAD,
)
SWAPS = Claim(
    key="swaps",
    claim="It is also less sensitive when a patch is swapped for another photograph's.",
    paper=_NOT_CLAIMED,
    quantity="the CNNs' sensitivity ÷ the ViT's, under swaps,",
    **_LEAD,
)
SCALE = Claim(
    key="scale",
    claim="The ViT's lead depends on σ: it grows as the noise does.",
    paper=_NOT_CLAIMED,
    quantity="the lead under the loudest noise ÷ the lead under the faintest",
    **_LEAD,
)
GRID = Claim(
    key="grid",
    claim="The ViT's lead under the paper's noise depends on the patch being one of its tokens.",
    paper=_NOT_CLAIMED,
    quantity="the lead on the ViT's grid ÷ the lead off it",
    **_LEAD,
)
