"""The GPU simulation detects the faults that it is meant to detect."""

import pytest
import tensorflow as tf

from tests.gpu.kernel_registry import find_host_ops
from tests.gpu.simulation import simulate_gpu

PIXELS = tf.TensorSpec([None, 8, 8, 3], tf.uint8)


def find_host_op_types(function, **options):
    traced = tf.function(function, autograph=False, **options).get_concrete_function(PIXELS)
    return {(op.type, op.in_loop) for op in find_host_ops(traced)}


def test_simulate_gpu_int32_variable_fails_under_xla():
    with simulate_gpu():
        counter = tf.Variable(1)
        with pytest.raises(tf.errors.InvalidArgumentError, match="located in device"):
            tf.function(lambda: counter + 1, jit_compile=True, autograph=False)()


def test_find_host_ops_float_arithmetic_is_not_reported():
    assert not find_host_op_types(lambda pixels: tf.nn.relu(tf.cast(pixels, tf.float32) * 2))


def test_find_host_ops_op_without_gpu_kernel_is_reported():
    assert find_host_op_types(tf.fingerprint) == {("Fingerprint", False)}


def test_find_host_ops_op_in_a_loop_is_marked():
    def hash_in_loop(pixels):
        return tf.map_fn(lambda _: tf.cast(tf.fingerprint(pixels), tf.float32), tf.ones(3))

    assert find_host_op_types(hash_in_loop) == {("Fingerprint", True)}


def test_find_host_ops_int32_arithmetic_is_reported_unless_compiled():
    def square_pixels(pixels):
        return tf.cast(pixels, tf.int32) * tf.cast(pixels, tf.int32)

    assert find_host_op_types(square_pixels) == {("Mul", False)}
    assert not find_host_op_types(square_pixels, jit_compile=True)
