"""Pretrained models on photographs: a ViT against ResNets, under several changes to a patch."""
