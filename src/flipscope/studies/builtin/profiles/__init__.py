"""Whether K_0 predicts a function's volume and learning beyond its average sensitivity."""
