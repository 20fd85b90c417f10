"""Estimates, confidence intervals and model selection, in NumPy and SciPy only.

An arm is one model configuration with all its seeds. A group is a set of test images that are
sampled together, such as near-duplicates. Scores are fractions from 0 to 1.
"""
