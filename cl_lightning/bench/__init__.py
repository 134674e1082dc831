"""The benchmark, and the baseline that it is measured against."""
