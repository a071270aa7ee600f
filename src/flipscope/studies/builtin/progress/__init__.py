"""Whether early sensitivity predicts when a run leaves its plateau."""
