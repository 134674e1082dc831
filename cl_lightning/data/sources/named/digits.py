"""The 8 × 8 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, 1998)."""

import numpy as np

from cl_lightning.data.catalog import Catalog, Sample


def read_digits() -> Catalog:
    """List the 1,797 digits. Every fifth image, starting with the first, is a test image."""
    from sklearn.datasets import load_digits  # Slow to import, and needed only here.

    digits = load_digits()
    pixels = (digits.images * (255 / 16)).round().astype(np.uint8)
    samples = [
        Sample(f"digits/{index}", pixels[index], str(label))
        for index, label in enumerate(digits.target)
    ]
    train = [sample for index, sample in enumerate(samples) if index % 5]
    return Catalog([str(digit) for digit in range(10)], train, samples[::5])
