"""Sensitivity against robustness and flatness, over models with randomised training settings."""
