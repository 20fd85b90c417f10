"""The built-in architectures and layers, against published counts and Keras's layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from augreg.models.factory import build_network
from augreg.models.networks import winograd
from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.layers import BatchNorm, Conv, find_taps
from tests.models import model_fixtures


def build_named_network(name, class_count=10, shape=(32, 32, 3), batch_norm=True, **settings):
    training = model_fixtures.make_training_config(
        {"network": name, "batch_norm": batch_norm}, training=settings
    )
    return build_network(training, shape, class_count)


@pytest.mark.parametrize(
    ("name", "class_count", "batch_norm", "parameter_count"),
    [
        # The paper's counts, less one bias for each channel that BN normalizes.
        ("allcnn", 10, True, 1_372_254 - 1258),
        ("allcnn", 100, True, 1_389_804 - 1348),
        ("allcnn", 10, False, 1_369_738),
        ("allcnn-shallower", 10, True, 375_198 - 682),
        ("allcnn-shallower", 100, True, 392_748 - 772),
        ("allcnn-shallower", 10, False, 373_834),
        ("allcnn-deeper", 10, True, 2_369_310 - 1834),
        ("allcnn-deeper", 100, True, 2_386_860 - 1924),
        ("allcnn-deeper", 10, False, 2_365_642),
        ("wrn", 10, True, 36_479_194),
        ("wrn", 100, True, 36_536_884),
        ("quick", 10, True, 1_122_890),
    ],
)
def test_build_network_parameter_count_matches_the_reference(
    name, class_count, batch_norm, parameter_count
):
    network = build_named_network(name, class_count, batch_norm=batch_norm)
    assert sum(np.prod(weight.shape) for weight in network.trainable_weights) == parameter_count


@pytest.mark.parametrize(
    ("name", "dropout_count"),
    [("allcnn-shallower", 1), ("allcnn", 2), ("allcnn-deeper", 2), ("wrn", 12), ("quick", 4)],
)
def test_build_network_gray_non_square_input_has_logits_and_dropout_taps(name, dropout_count):
    network = build_named_network(name, 3, (13, 21, 1), width=0.05)
    assert network(np.ones((2, 13, 21, 1))).shape == (2, 3)
    assert len(find_taps(network, "dropout")) == dropout_count


def test_wrn_without_batch_norm_keeps_the_last_one_and_gains_biases():
    network = build_named_network("wrn", batch_norm=False, width=0.05)
    assert sum(isinstance(layer, BatchNorm) for layer in network.layers) == 1
    assert all(layer.use_bias for layer in network.layers if isinstance(layer, Conv))


def test_build_network_initializer_is_xavier_for_allcnn_and_he_for_wrn():
    xavier, he = (
        find_kernels(build_named_network(name, width=0.5))[2].numpy() for name in ("allcnn", "wrn")
    )
    assert np.abs(xavier).max() == pytest.approx(np.sqrt(6 / (9 * 48 + 9 * 48)), rel=0.01)
    assert he.std() == pytest.approx(np.sqrt(2 / (9 * 80)), rel=0.03)


def compute_outputs_and_gradients(layer, images, **options):
    with tf.GradientTape() as tape:
        tape.watch(images)
        outputs = layer(images, **options)
        loss = tf.reduce_sum(tf.sin(outputs))
    return [outputs, *tape.gradient(loss, [images, *layer.trainable_weights])]


@pytest.mark.parametrize("shape", [(3, 9, 14, 96), (1, 8, 8, 128), (5, 23, 11, 100)])
def test_winograd_equals_conv2d_in_values_and_gradients(shape, monkeypatch):
    calls = []
    convolve = winograd.convolve
    monkeypatch.setattr(
        winograd, "convolve", lambda *arguments: calls.append(1) or convolve(*arguments)
    )
    images = tf.random.stateless_normal(shape, [1, 2])
    layer, reference = Conv(101, 3, bias_initializer="ones"), keras.layers.Conv2D(101, 3, 1, "same")
    layer.build(shape)
    reference.build(shape)
    reference.set_weights(layer.get_weights())
    actual_tensors = compute_outputs_and_gradients(layer, images, training=True)
    assert calls
    for actual, expected in zip(
        actual_tensors, compute_outputs_and_gradients(reference, images), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
def test_conv_few_channels_equals_float64_convolution(size, stride):
    """float32 goes through oneDNN, whose kernels differ by channel count; float64 does not."""
    rng = np.random.default_rng(0)
    for channels, filters, image_size in [(8, 16, 32), *rng.integers(1, 34, (25, 3)).tolist()]:
        images = tf.constant(rng.normal(size=(31, image_size, image_size, channels)), tf.float32)
        layer = Conv(filters, size, strides=stride)
        reference = keras.layers.Conv2D(filters, size, stride, "same", dtype="float64")
        layer.build(images.shape)
        reference.build(images.shape)
        reference.set_weights(layer.get_weights())
        actual_tensors = tf.function(compute_outputs_and_gradients, autograph=False)(
            layer, images, training=True
        )
        expected_tensors = compute_outputs_and_gradients(reference, tf.cast(images, tf.float64))
        for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


def test_batch_norm_equals_keras_in_training():
    images = tf.random.stateless_normal((4, 3, 3, 5), [1, 2], 3, 2)
    actual_tensors = compute_outputs_and_gradients(BatchNorm(), images, training=True)
    reference = keras.layers.BatchNormalization(epsilon=1.001e-5)
    for actual, expected in zip(
        actual_tensors, compute_outputs_and_gradients(reference, images, training=True), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_batch_norm_statistics_are_exact_after_one_step_and_reach_momentum():
    layer, images = BatchNorm(), tf.random.stateless_normal((64, 8, 8, 2), [1, 2], 30, 5)
    training_outputs = layer(images, training=True)
    np.testing.assert_allclose(layer(images, training=False), training_outputs, atol=1e-3)
    layer.updates.assign(2000)
    before = layer.mean.numpy()
    layer(images + 100, training=True)
    np.testing.assert_allclose(layer.mean.numpy() - before, 1, atol=1e-3)
