"""The claims of `normalisation`, as they were fixed before its full run.

They are judged at the paper's noise, on training data, with seeds paired across arms. In the
paper's set-up the transformer has a norm after the noise, and its rivals have none: the CNN, the
ConvMixer and the MLP on images, and the frozen LSTM on text.

A claim against several rivals holds only if it holds against each, so the weakest comparison is the
one reported. A model whose held-out accuracy isn't clearly above that of always giving the
commonest answer takes part in no comparison.
"""

from flipscope.studies.builtin.shared.claims import Claim

# The spread of a log ratio between seeds. It is wide where noise reaches a model at its full size.
_RAW, _BOUNDED = 0.24, 0.14
_OURS = "Vasudeva et al. make no such claim, and don't vary the norm."

IMAGES = Claim(
    key="images",
    claim="Under the paper's set-up, a transformer is less sensitive than other models on images.",
    paper="Vasudeva et al.: on Fashion-MNIST at variance 5, a ViT has 0.0098, a CNN 0.045, and "
    "MLPs 0.051 and 0.056.",
    quantity="the closest rival's sensitivity ÷ the ViT's",
    scale="ratio",
    null=1,
    smallest=1.5,
    spread=_RAW,
)
TEXT = Claim(
    key="text",
    claim="Under the paper's set-up, a transformer is less sensitive than an LSTM on text.",
    paper="Vasudeva et al.: at variance 15, RoBERTa has 0.002 on MRPC and 0.03 on QQP, and an LSTM "
    "0.15 and 0.09.",
    quantity="the frozen LSTM's sensitivity ÷ the encoder's",
    scale="ratio",
    null=1,
    smallest=1.5,
    spread=_RAW,
)
NORM = Claim(
    key="norm",
    claim="One layer norm on the token explains much of the gap between architectures on images.",
    paper=_OURS,
    quantity="the share of the rivals' mean log gap to the ViT that the norm closes",
    smallest=0.33,
    spread=0.15,
)
ATTENTION = Claim(
    key="attention",
    claim="The ViT is still the less sensitive once its rivals have the same norm on the token.",
    paper="Vasudeva et al. credit the gap to the architecture, and don't vary the norm.",
    quantity="the normed rivals' geometric mean sensitivity ÷ the ViT's",
    scale="ratio",
    null=1,
    smallest=1.25,
    spread=_BOUNDED,
)
OTHER_PERTURBATIONS = Claim(
    key="other-perturbations",
    claim="The paper's ranking survives swapped patches, typos and deleted words.",
    paper="Vasudeva et al. measure real data under Gaussian noise alone.",
    quantity="the weakest comparison's ratio, rival ÷ transformer,",
    scale="ratio",
    null=1,
    smallest=1.25,
    spread=_BOUNDED,
)
CLAIMS = (IMAGES, TEXT, NORM, ATTENTION, OTHER_PERTURBATIONS)
