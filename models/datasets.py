"""Labelled datasets with random access: uint8 images, or their precomputed features."""

import copy
import math
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

MEMORY_LIMIT_BYTES = 768 * 2**20

Pixels = NDArray[np.uint8]
Integers = NDArray[np.int64]
Floats = NDArray[np.float32]


def scale_pixels(pixels: tf.Tensor | Pixels) -> tf.Tensor:
    """Convert uint8 pixels to float32 in [0, 1], the input of every network and augmentation."""
    return tf.cast(pixels, tf.float32) * (1 / 255)


class Dataset(Protocol):
    """Examples of one shape and dtype, and their class ids. Only batches are copied to a GPU."""

    dtype: tf.DType
    labels: Integers

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example."""

    def __len__(self) -> int: ...

    def select(self, indices: Integers, *, labelled: bool = True) -> Self:
        """Return a subset that shares this storage. Without `labelled`, its class ids are -1."""

    def take(self, indices: Integers) -> tf.Tensor:
        """Return the examples at `indices`, with shape (len(indices), *shape)."""

    def iter_batches(self, batch_size: int) -> Iterator[tf.Tensor]:
        """Yield all examples in order. The last batch may be smaller than `batch_size`."""


class _IndexedDataset(ABC):
    """The methods of `Dataset` that do not depend on how the examples are stored."""

    def __init__(self, rows: Integers, labels: Integers) -> None:
        self.rows = rows  # each example's row in the storage
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, indices: Integers, *, labelled: bool = True) -> Self:
        subset = copy.copy(self)
        labels = self.labels[indices] if labelled else np.full(len(indices), -1)
        _IndexedDataset.__init__(subset, self.rows[indices], labels)
        return subset

    @abstractmethod
    def take(self, indices: Integers) -> tf.Tensor: ...

    def iter_batches(self, batch_size: int) -> Iterator[tf.Tensor]:
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))))


class ImageSet(_IndexedDataset):
    """A `Dataset` of uint8 images, ordered by a sort key and not by their order of arrival.

    Args:
        chunks: Tuples of pixels (N, H, W, C), class ids (N,) and sort keys (N,).
        shape: The height, width and channel count of every image.
        scratch: The directory of the temporary file that holds a large set.
        memory_limit: The size in bytes above which the pixels stay in that file.
    """

    dtype = tf.uint8

    def __init__(
        self,
        chunks: Iterable[tuple[Pixels, Integers, Integers]],
        shape: tuple[int, int, int],
        *,
        scratch: Path | None = None,
        memory_limit: int = MEMORY_LIMIT_BYTES,
    ) -> None:
        self.shape = shape
        directory = str(scratch) if scratch else None
        self._file = tempfile.SpooledTemporaryFile(memory_limit, dir=directory)  # noqa: SIM115
        labels, keys = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for pixels, chunk_labels, chunk_keys in chunks:
            self._file.write(pixels.tobytes())
            labels.append(chunk_labels)
            keys.append(chunk_keys)
        rows = np.argsort(np.concatenate(keys), kind="stable")
        super().__init__(rows, np.concatenate(labels)[rows])
        self._in_memory = None
        if self._file.tell() <= memory_limit:
            self._file.seek(0)
            self._in_memory = np.frombuffer(self._file.read(), np.uint8).reshape(-1, *shape)
            self._file.close()
        else:
            self._file.flush()

    def take(self, indices: Integers) -> tf.Tensor:
        rows = self.rows[indices]
        if self._in_memory is not None:
            return tf.constant(self._in_memory[rows])
        size = math.prod(self.shape)
        content = b"".join(os.pread(self._file.fileno(), size, row * size) for row in rows)
        return tf.constant(np.frombuffer(content, np.uint8).reshape(-1, *self.shape))


class FeatureSet(_IndexedDataset):
    """A `Dataset` of float32 features (views, D) per image. View 0 is the unaugmented image.

    Args:
        arrays: Arrays (N, views, D), possibly memory-mapped, to concatenate along the view axis.
        labels: The class ids (N,).
    """

    dtype = tf.float32

    def __init__(self, arrays: Sequence[Floats], labels: Integers) -> None:
        super().__init__(np.arange(len(labels)), labels)
        self.arrays = arrays
        self.shape = (sum(array.shape[1] for array in arrays), arrays[0].shape[2])

    def take(self, indices: Integers) -> tf.Tensor:
        rows = self.rows[indices]
        return tf.constant(np.concatenate([array[rows] for array in self.arrays], 1))


@dataclass(frozen=True)
class TrainingData:
    """The data that a training may use, which never includes its test images.

    Attributes:
        train: The labelled training examples.
        classes: The class names, in the order of their ids.
        superclass_of: The superclass of each class, if the data has superclasses.
        validation: The examples that are held out for tuning or early stopping.
        unlabelled: The examples for semi-supervised regularizers.
    """

    train: Dataset
    classes: tuple[str, ...]
    superclass_of: tuple[str, ...] = ()
    validation: Dataset | None = None
    unlabelled: Dataset | None = None
