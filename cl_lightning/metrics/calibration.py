"""How well confidences match accuracy, in 15 bins of equal width (Guo et al., ICML 2017)."""

import numpy as np

_BINS = 15


def reliability(confidences: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean confidence, the accuracy and the share of all answers in each filled bin."""
    bins = np.clip(np.ceil(confidences * _BINS).astype(int) - 1, 0, _BINS - 1)
    counts = np.bincount(bins)
    means = (np.bincount(bins, x)[counts > 0] / counts[counts > 0] for x in (confidences, right))
    return *means, counts[counts > 0] / len(bins)


def expected_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Return the ECE: the mean distance between a bin's confidence and its accuracy."""
    confidence, accuracy, shares = reliability(confidences, right)
    return float(abs(confidence - accuracy) @ shares)
