"""Given two rules that both fit, does attention learn the less sensitive? (Vasudeva et al., 2025)

The shifted test set takes its sparse symbols from the wrong label, so accuracy there is 0 for the
sparse rule and 1 for the frequent one.
"""
