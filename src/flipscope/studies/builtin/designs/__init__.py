"""Each design is a small post-norm transformer with its own activation, positions and depth. The
designs were ranked by PARITY's volume at 5 bits, and that order was committed before the training
runs. Training and its test on held-out strings are those of the study "learnability". A longer
length is tried only while some seed learns, and a run that fails counts at its budget. The first
two in the ranking and the standard design then learn MAJORITY, FIRST and a text task, on the same
seeds. Last, a standard transformer gets larger batches, a lower rate and up to ten million strings,
which is Hahn and Rofin's number.
"""
