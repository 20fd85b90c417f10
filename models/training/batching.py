"""Splits each epoch into shuffled batches."""

import math

import numpy as np

from augreg.models.datasets import Integers


def make_epoch_batches(image_count: int, batch_size: int, seed: int, epoch: int) -> list[Integers]:
    """Return shuffled indices, in ceil(image_count / batch_size) batches of nearly equal size.

    The sizes are balanced because a last batch of a few images would get a full optimizer step and
    distort the running statistics.
    """
    order = np.random.default_rng([seed, epoch]).permutation(image_count)
    return np.array_split(order, math.ceil(image_count / batch_size))
