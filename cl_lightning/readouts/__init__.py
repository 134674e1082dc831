"""Classifiers that are fitted on features, and need no further pass of the backbone."""
