"""Conversion of a SavedModel to ONNX and TFLite."""

import json

import numpy as np
import onnx
import pytest
import tensorflow as tf
from sklearn.datasets import load_sample_images
from tensorflow.lite.tools import flatbuffer_utils

from augreg.components.datasets.preprocessing import preprocess_pixels
from augreg.models.factory import build_backbone, build_network, get_training_mode
from augreg.models.model_io import WEIGHTS_FILE, write_model_card
from augreg.models.serving.conversion import METADATA_KEY, convert_model, verify_probabilities
from augreg.models.serving.description import describe_model
from augreg.models.serving.einsum import lower_einsum
from augreg.models.serving.export import export_saved_model
from augreg.models.serving.onnx_predictor import OnnxPredictor
from augreg.models.serving.session import ServingSession
from augreg.models.serving.tflite_conversion import TflitePredictor
from augreg.schemas.migrations import read_model_card
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from tests.models import model_fixtures, tiny_backbones
from tests.models.test_pretrained import make_pretrained_config

SHAPE = (18, 26, 3)
# The weights of each head between its first kernel and its last bias.
HEAD_SHAPES = {"linear": (), "mlp": ((3,), (3, 3)), "kernel": ((3, 5), (5,), (5, 3))}


def export_random_model(directory, training, noise_std=0.03):
    """Export a calibrated network whose weights have noise added, since some start at zero."""
    network, rng = build_network(training, SHAPE, 3), np.random.default_rng(0)
    weights = [weight.numpy() for weight in get_training_mode(training).get_stored_weights(network)]
    noise_scales = [
        noise_std if weight.ndim < 4 else 0.1 * weight.std() + 0.003 for weight in weights
    ]
    noisy_weights = [
        np.float32(weight + rng.normal(0, scale, weight.shape))
        for weight, scale in zip(weights, noise_scales, strict=True)
    ]
    write_model_card(directory / "trained", model_fixtures.make_model_card(training, SHAPE))
    np.savez(directory / "trained" / WEIGHTS_FILE, *noisy_weights)
    export_saved_model(directory / "trained", directory / "model", temperature=0.7)
    return directory / "model"


def assert_formats_match_saved_model(model_directory, tolerance=1e-5):
    card = read_model_card(model_directory)
    photos = [preprocess_pixels(photo, card.preparation) for photo in load_sample_images().images]
    pixels = np.stack([*photos, photos[0][::-1], 255 - photos[1], np.zeros_like(photos[0])])
    with ServingSession(model_directory) as model:
        expected = model.run_signature("serving_default", {"images": pixels})["probabilities"]
        assert np.ptp(expected, axis=0).max() > 5 * tolerance
        for name, load_predictor in (("a.onnx", OnnxPredictor), ("a.tflite", TflitePredictor)):
            convert_model(model, card, model_directory / name)
            actual = load_predictor(model_directory / name).predict_plain(pixels)
            np.testing.assert_allclose(actual, expected, atol=tolerance)
    onnx.checker.check_model(model_directory / "a.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("network", ["quick", "allcnn-shallower", "wrn"])
def test_convert_model_scratch_network_matches_saved_model(tmp_path, network):
    training = model_fixtures.make_training_config({"network": network}, training={"width": 0.1})
    assert_formats_match_saved_model(export_random_model(tmp_path, training))


@pytest.mark.slow
def test_convert_model_fine_tuned_resnet18_matches_saved_model(tmp_path):
    training = make_pretrained_config(tiny_backbones.write_resnet18(tmp_path / "weights"), "early")
    assert_formats_match_saved_model(export_random_model(tmp_path, training), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("head", HEAD_SHAPES)
def test_convert_model_head_on_dinov2_matches_saved_model(tmp_path, head):
    source = str(tiny_backbones.write_dinov2(tmp_path / "weights"))
    study = {
        "name": "heads",
        "data": {"source": "tiny"},
        "networks": {"custom": {"kind": "pretrained", "source": source}},
        "grid": {"network": "custom", "head": head},
    }
    training = expand_grid(Study.model_validate(study))[0].training
    backbone = build_backbone(training.network, training.image_size, SHAPE)
    feature_count = backbone.output.shape[-1]
    shapes = (feature_count,), (feature_count,), (feature_count, 3), *HEAD_SHAPES[head], (3,)
    training = training.model_copy(update={"head_shapes": shapes})
    assert_formats_match_saved_model(export_random_model(tmp_path, training, 0.5), 1e-4)


@pytest.mark.slow
def test_convert_model_mixed_precision_gives_float32_files_with_metadata(tmp_path):
    training = model_fixtures.make_training_config(training={"precision": "mixed_float16"})
    directory = export_random_model(tmp_path, training)
    assert_formats_match_saved_model(directory, 1e-2)

    expected = describe_model(read_model_card(directory))
    [entry] = onnx.load(directory / "a.onnx").metadata_props
    assert (entry.key, json.loads(entry.value)) == (METADATA_KEY, expected)
    model = flatbuffer_utils.read_model(str(directory / "a.tflite"))
    [entry] = [entry for entry in model.metadata if entry.name.decode() == METADATA_KEY]
    assert json.loads(bytes(model.buffers[entry.buffer].data)) == expected


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([0.502, 0.498], [0.5, 0.5]), ([np.nan, 0.5], [0.5, 0.5]), ([1, 1e-8], [1, 1e-12])],
)
def test_verify_probabilities_mismatch_is_refused(actual, expected):
    verify_probabilities(np.float32(expected), np.float32(expected), is_mixed_precision=False)
    with pytest.raises(ValueError, match="differ"):
        verify_probabilities(np.float32(actual), np.float32(expected), is_mixed_precision=False)


def make_operands(equation):
    rng, sizes = np.random.default_rng(0), dict(zip("nabcd", range(2, 7), strict=True))
    operand_axes = equation.partition("->")[0].split(",")
    return [np.float32(rng.normal(size=[sizes[axis] for axis in axes])) for axes in operand_axes]


@pytest.mark.parametrize(
    "equation",
    ["nab,bcd->nacd", "nabc,ndbc->nbad", "nabc,bcd->nad", "da,nabc->ndbc", "na,b->nab", "na,na->n"],
)
def test_lower_einsum_unknown_batch_size_matches_numpy(equation):
    operands = make_operands(equation)
    specs = [
        tf.TensorSpec([None if size == 2 else size for size in operand.shape])
        for operand in operands
    ]
    function = tf.function(lambda *inputs: lower_einsum(equation, *inputs), specs, autograph=False)
    np.testing.assert_allclose(function(*operands), np.einsum(equation, *operands), atol=1e-5)


@pytest.mark.parametrize("equation", ["naa,ab->nb", "nac,ab->nb"])
def test_lower_einsum_diagonal_or_one_sided_sum_returns_none(equation):
    assert lower_einsum(equation, *map(tf.constant, make_operands(equation))) is None
