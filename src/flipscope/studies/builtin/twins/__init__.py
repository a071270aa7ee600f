"""A twin of a function is that function with some input bits negated: the first half, every second
one, or a random half. It has the same sensitivity profile, but no longer treats all positions
alike. BAND asks whether the number of ones is within 0.674 standard deviations of half. Like
MAJORITY it is symmetric, and it is about 1.6 times as sensitive. Volumes are measured as in the
study "volume", and count only if they converge. Training and its test on held-out strings are those
of "learnability". A run that fails counts at its budget, and a length counts only where at least
half of the seeds learn one of the two functions compared.
"""
