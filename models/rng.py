"""Random numbers as a pure function of the seed and the step, so resuming needs no RNG state."""

import zlib
from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from augreg.models import philox

Shape: TypeAlias = Sequence[int | tf.Tensor] | tf.Tensor


class RandomStream:
    """A stream of independent draws for one purpose in one step."""

    def __init__(self, key: tf.Tensor) -> None:
        """Create a stream from `key`: two int32 values, such as the seed and the step."""
        self._key = key
        self._draw_count = 0

    def stream(self, purpose: str) -> "RandomStream":
        """Return the substream named `purpose`. Drawing from it changes no other stream."""
        return type(self)(self._fold_in(zlib.crc32(purpose.encode()) >> 1))

    def seed(self) -> tf.Tensor:
        """Return a new seed for a `tf.random.stateless_*` function."""
        self._draw_count += 1
        return self._fold_in(-self._draw_count)

    def uniform(self, shape: Shape) -> tf.Tensor:
        """Return float32 values that are uniformly distributed in [0, 1)."""
        return tf.random.stateless_uniform(shape, self.seed())

    def normal(self, shape: Shape) -> tf.Tensor:
        """Return float32 values from the standard normal distribution."""
        return tf.random.stateless_normal(shape, self.seed())

    def _fold_in(self, data: int) -> tf.Tensor:
        return tf.random.fold_in(self._key, data)


class PortableRandomStream(RandomStream):
    """Has the seeds and uniform values of an uncompiled `RandomStream`, even under XLA."""

    def uniform(self, shape: Shape) -> tf.Tensor:
        seeds = tf.cast(self.seed(), tf.int64)[None]
        return tf.reshape(philox.generate_uniform(seeds, tf.reduce_prod(shape)), shape)

    def _fold_in(self, data: int) -> tf.Tensor:
        return tf.cast(philox.fold_in(tf.cast(self._key, tf.int64)[None], data)[0], tf.int32)
