"""One random patch of each photograph gets Gaussian noise, on pixels from −1 to 1. The model then
runs freely, or with a part held at its value for the clean photograph: the attention weights, the
scale by which each norm before attention divides, or both. A part shields the model if holding it
makes the logits move further. Flips are too rare to count, so the measure is the logits' root mean
square change. Ratios are geometric means, paired by photograph.
"""
