"""The baseline and the test of success are those of the study "learnability". Each remedy changes
one thing, on the same seeds. The curriculum raises the chance of a 1 from 1/N to 1/2 over half of
the budget. The scratchpad is a causal transformer that writes the function's value on each prefix,
and its control is that model answering at once: both get the steps that fit in the baseline's
FLOPs. A speed-up is the control's training cost ÷ the remedy's, and a run that fails counts at its
budget.
"""
