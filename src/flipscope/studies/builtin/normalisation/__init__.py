"""In the authors' code, a layer norm follows the noise in the transformers and not in their rivals.
Here every architecture is read both ways. On images, the token norm is a layer norm on each raw
patch. The standard ViT has norms only inside its layers, and the authors' has both kinds. A patch
off the grid covers a part each of four tokens. On CIFAR-10 every model has the same FLOPs to spend,
and is read once at 50% training accuracy and once at the end. On text, noise goes on a word piece's
normed embedding, and the token norm then normalises it again. The frozen LSTM keeps its random
embeddings and classifier, as the authors' does. A seed gives every model the same examples and
draws. A model that doesn't clearly beat the commonest answer takes part in no comparison.
"""
