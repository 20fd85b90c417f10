"""The signatures of an exported SavedModel."""

import numpy as np
import pytest
import tensorflow as tf

from augreg.models.factory import build_network
from augreg.models.serving.predictor import Predictor
from tests.models import model_fixtures


def get_op_types(signature):
    graph = signature.graph.as_graph_def()
    return {node.op for function in graph.library.function for node in function.node_def}


@pytest.mark.slow
def test_export_cpu_signatures_use_winograd_and_match_portable_ones(tmp_path):
    training = model_fixtures.make_training_config({"network": "allcnn-shallower"})
    network = build_network(training, (9, 14, 3), 3)
    pixels = tf.constant(np.random.default_rng(0).integers(0, 256, (5, 9, 14, 3), np.uint8))
    network(tf.cast(pixels, tf.float32) / 255, training=True)  # sets the running statistics
    model_fixtures.export_model(network, training, tmp_path)

    predictor, model = Predictor(tmp_path), tf.saved_model.load(tmp_path)
    for portable_signature, cpu_signature, actual, extra_inputs in (
        ("serving_default", "cpu", predictor.predict_plain(pixels), {}),
        ("tta", "cpu_tta", predictor.predict_tta(pixels, 3), {"views": tf.constant(3)}),
    ):
        portable_signature, cpu_signature = (
            model.signatures[portable_signature],
            model.signatures[cpu_signature],
        )
        assert "BatchMatMulV2" in get_op_types(cpu_signature) - get_op_types(portable_signature)
        np.testing.assert_array_equal(
            actual, cpu_signature(images=pixels, **extra_inputs)["probabilities"]
        )
        expected = portable_signature(images=pixels, **extra_inputs)["probabilities"]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.slow
def test_export_temperature_rescales_plain_and_tta_probabilities(tmp_path):
    training = model_fixtures.make_training_config()
    network = build_network(training, model_fixtures.SHAPE, 3)
    pixels = model_fixtures.make_image_set(5).take(np.arange(5))
    uncalibrated, calibrated = (
        Predictor(model_fixtures.export_model(network, training, tmp_path / name, (), temperature))
        for name, temperature in (("uncalibrated", 1.0), ("calibrated", 0.5))
    )

    assert calibrated.card.temperature == 0.5
    for actual, original in (
        (calibrated.predict_plain(pixels), uncalibrated.predict_plain(pixels)),
        (calibrated.predict_tta(pixels, 3), uncalibrated.predict_tta(pixels, 3)),
    ):
        expected = original**2 / (original**2).sum(1, keepdims=True)
        np.testing.assert_allclose(actual, expected, atol=1e-6)
