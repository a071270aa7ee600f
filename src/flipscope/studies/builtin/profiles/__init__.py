"""Functions are picked at random in sets that share an average sensitivity and a balance, and
differ in K_0. None is another with its bits reordered or negated. Each gets its volume, as in the
study "volume", and the steps that full-batch Adam takes from a draw of the same prior until every
string is right. Correlations are of ranks, within the sets. A volume that didn't converge is put at
each end of its interval in turn, and the correlation's interval covers both results.
"""
