"""Normalizes backbone features and reduces them to their principal components. It uses no label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from augreg.models.heads.forward import normalize_features
from augreg.schemas.records.training_config import Head

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]

MAX_COMPONENT_COUNT = 512
_MAX_SAMPLE_SIZE = 4096
_CHUNK_SIZE = 256
_MIN_RELATIVE_VARIANCE = 1e-6  # smaller eigenvalues are float32 rounding errors


@dataclass(frozen=True)
class Projection:
    """A map from features (D,) to principal components (R,), in order of decreasing variance."""

    mean: Floats
    scale: Floats
    components: Floats  # (D, R), rounded to float16 so that it can be stored in half the space

    @classmethod
    def fit(cls, features: Floats, rows: Integers, embedding_size: int | None = None) -> Self:
        """Fit by a randomized SVD (Halko, Martinsson and Tropp, 2011).

        It starts from sampled images, so it is exact for up to `MAX_COMPONENT_COUNT` of them.

        Args:
            features: The backbone's features (images, views, D). Only view 0 is read.
            rows: The indices of the training images.
            embedding_size: The number of leading features that are the backbone's embedding, or
                None for all. They get at least half of the total variance: the earlier depths
                outnumber them, and would otherwise hide what kind of object an image shows.
        """
        sample = features[np.random.default_rng(0).permutation(rows)[:_MAX_SAMPLE_SIZE], 0]
        mean = sample.mean(0, dtype=np.float64).astype(np.float32)
        variance = np.square(sample - mean).mean(0)
        # The added term keeps a nearly constant feature from dominating predictions on new images.
        scale = (variance + 0.01 * variance.mean() + 1e-12) ** -0.5
        if embedding_size:
            scale[:embedding_size] *= max(1, len(scale) / embedding_size - 1) ** 0.5
        sample = normalize_features(sample, mean, scale)
        basis = linalg.qr(sample @ sample[:MAX_COMPONENT_COUNT].T, mode="economic")[0]
        reduced = basis.T @ sample
        values, vectors = np.linalg.eigh((reduced @ reduced.T).astype(np.float64))
        values, vectors = np.maximum(values[::-1], 1e-12), vectors[:, ::-1]
        rank = np.count_nonzero(values >= _MIN_RELATIVE_VARIANCE * values[0])
        components = reduced.T @ (vectors[:, :rank] / np.sqrt(values[:rank])).astype(np.float32)
        return cls(mean, scale, components.astype(np.float16).astype(np.float32))

    def apply(self, features: Floats, rows: Integers) -> Floats:
        """Return the components (len(rows), views, R) of `features` (images, views, D)."""
        chunks = []
        for start in range(0, len(rows), _CHUNK_SIZE):
            chunk = features[rows[start : start + _CHUNK_SIZE]].reshape(-1, features.shape[-1])
            chunks.append(normalize_features(chunk, self.mean, self.scale) @ self.components)
        return np.concatenate(chunks).reshape(len(rows), features.shape[1], -1)

    def prepend_to(self, head: Head, layers: list[Floats]) -> list[NDArray[np.floating]]:
        """Return the weights for `compute_logits`, from `layers` that take the components."""
        if head == "kernel":
            return [self.mean, self.scale, self.components.astype(np.float16), *layers]
        return [self.mean, self.scale, self.components @ layers[0], *layers[1:]]
