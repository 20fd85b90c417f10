"""Read the handwritten digits that scikit-learn bundles (Alpaydin and Kaynak, UCI, 1998)."""

from collections.abc import Iterator

import numpy as np

from augreg.components.datasets.readers.base import Item, Source

_MAX_PIXEL_VALUE = 16


def read() -> Source:
    """Open the digits as a single shard."""
    return Source("scikit-learn's digits", [], [_iter_items])


def _iter_items() -> Iterator[Item]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * 255 / _MAX_PIXEL_VALUE).round().astype(np.uint8)
    for index, (image, label) in enumerate(zip(images, digits.target, strict=True)):
        yield Item(f"digits#{index}", str(label), image)
