"""The regulariser of Vasudeva et al., against augmentation and against smaller logits alone."""
