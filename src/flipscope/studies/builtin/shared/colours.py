"""One colour for each kind of model and each Boolean function, in every study's figure."""

# Indices into the reports' palette. Variants of a model differ in their line's style.
COLOUR = {
    "transformer": 0,
    "cnn": 1,
    "convmixer": 2,
    "mlp": 3,
    "lstm": 4,
    "bag of words": 5,
    "random": 6,
    "frozen lstm": 7,
    "parity": 8,
    "first": 9,
    "majority": 10,
}
