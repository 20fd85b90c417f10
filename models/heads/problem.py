"""The training examples of a head, and the interface of the solvers that fit it."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from augreg.models.heads.projection import Floats, Integers
from augreg.schemas.records.history import Epoch


def compute_sample_weights(labels: Integers, *, is_balanced: bool) -> NDArray[np.float64]:
    """Return weights that sum to 1, and are equal per class if `is_balanced`, else per image."""
    weights = 1 / np.bincount(labels)[labels] if is_balanced else np.ones(len(labels))
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True)
class Problem:
    """A head's training examples. All views of an image have the same weight in the loss."""

    inputs: Floats  # (images, views, R); view 0 is the unaugmented image
    labels: Integers
    class_count: int
    is_balanced: bool  # whether every class has the same total weight
    seed: int

    @property
    def sample_weights(self) -> NDArray[np.float64]:
        """The weight of each image in the loss."""
        return compute_sample_weights(self.labels, is_balanced=self.is_balanced)

    def compute_hash(self) -> bytes:
        """Return a hash of all fields."""
        settings = self.inputs.shape, self.class_count, self.is_balanced, self.seed
        digest = hashlib.sha256(repr(settings).encode())
        for array in (self.inputs, self.labels):
            digest.update(np.ascontiguousarray(array).data)
        return digest.digest()

    def select(self, mask: NDArray[np.bool_]) -> Self:
        """Return the problem of the images in `mask`."""
        return replace(self, inputs=self.inputs[mask], labels=self.labels[mask])


class Solution(NamedTuple):
    """The weights for `apply_layers`, and the learning curve."""

    layers: list[Floats]
    epochs: list[Epoch]


class Solver(Protocol):
    """Fits one kind of head to one `Problem`."""

    def solve(self, *, decay: float = 0.0, dropout: float = 0.0) -> Solution:
        """Minimize the mean loss under `dropout`, plus `decay` / 2 times the squared norm."""
