"""How well confidences match accuracy, in 15 bins of equal width (Guo et al., ICML 2017)."""

import numpy as np

_BINS = 15


def reliability(confidences: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the mean confidence, the accuracy and the share of all answers in each filled bin."""
    bins = np.clip(np.ceil(confidences * _BINS).astype(int) - 1, 0, _BINS - 1)
    counts = np.bincount(bins)
    filled = counts > 0
    confidence = np.bincount(bins, weights=confidences)[filled] / counts[filled]
    accuracy = np.bincount(bins, weights=right)[filled] / counts[filled]
    return confidence, accuracy, counts[filled] / len(bins)


def expected_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Return the ECE: the mean distance between a bin's confidence and its accuracy.

    torchmetrics gives another number where a confidence is exactly 1, which it puts in a 16th bin.
    """
    confidence, accuracy, shares = reliability(confidences, right)
    return float(abs(confidence - accuracy) @ shares)
