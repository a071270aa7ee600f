"""What the summary of `normalisation` calls its models, changes and data."""

from flipscope.studies.builtin.shared.real_data import SYNTHETIC, TITLES

from .analysis import Condition, Readings

MODELS = {
    "vit+norms": "ViT",
    "vit": "ViT",
    "cnn": "CNN",
    "convmixer": "ConvMixer",
    "mlp": "MLP",
    "encoder": "encoder",
    "lstm": "LSTM",
    "frozen-lstm": "frozen LSTM",
    "bag": "bag of words",
}
CHANGES = {
    "noise": "noise",
    "clipped": "clipped noise",
    "swap": "swaps",
    "resample": "resampled tokens",
    "typo": "typos",
    "delete": "deleted words",
}


def label(condition: Condition) -> str:
    """
    >>> label(Condition("cnn", True)), label(Condition("vit", False))
    ('CNN, normed', 'ViT, no norm')
    """
    if condition == ("vit", True):
        return "ViT, normed, no inner norms"
    return f"{MODELS[condition.architecture]}, {'normed' if condition.normed else 'no norm'}"


def title(readings: Readings) -> str:
    data = readings.task.data
    generated = "generated text" if readings.is_text else "generated images"
    return generated if data == SYNTHETIC else TITLES.get(data, data)
