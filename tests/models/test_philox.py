"""The Philox generator, against TensorFlow's own uncompiled kernels."""

import numpy as np
import pytest
import tensorflow as tf

from augreg.models import philox
from augreg.models.rng import PortableRandomStream, RandomStream

EXTREME_SEEDS = [[0, 0], [-1, -1], [2**31 - 1, -(2**31)]]
SEEDS = np.vstack([EXTREME_SEEDS, np.random.default_rng(0).integers(-(2**31), 2**31, (50, 2))])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_generate_uniform_equals_stateless_uniform(jit_compile):
    generate = tf.function(philox.generate_uniform, autograph=False, jit_compile=jit_compile)
    expected = [tf.random.stateless_uniform([9], seed.astype(np.int32)) for seed in SEEDS]
    np.testing.assert_array_equal(generate(SEEDS, 9), expected)


def test_fold_in_equals_tensorflow_fold_in():
    expected = [tf.random.fold_in(seed.astype(np.int32), -3) for seed in SEEDS]
    np.testing.assert_array_equal(philox.fold_in(tf.constant(SEEDS), -3), expected)


def test_portable_random_stream_under_xla_equals_uncompiled_stream():
    def draw_uniform(stream_type, key):
        stream = stream_type(key).stream("purpose")
        return stream.uniform([2, 3]), stream.uniform([2, 3])

    key = tf.constant([7, -5])
    actual = tf.function(draw_uniform, autograph=False, jit_compile=True)(PortableRandomStream, key)
    np.testing.assert_array_equal(actual, draw_uniform(RandomStream, key))
