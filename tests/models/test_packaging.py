"""What `push` adds to a model, and whether TensorFlow Serving could run the result."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from augreg.models.factory import build_network
from augreg.models.serving.packaging import NotServableError, package_model
from augreg.models.serving.session import ServingSession
from augreg.models.serving.warmup import WARMUP_FILE, generate_images
from augreg.schemas.records.model_card import ONNX_FILE
from tests.models import model_fixtures

pytestmark = pytest.mark.slow


def build_grouped_network(images, class_count, **_):
    x = keras.layers.Conv2D(4, 3, groups=2)(keras.layers.Conv2D(4, 1)(images))
    return keras.layers.Dense(class_count)(keras.layers.Flatten()(x))


def build_batch_reducing_network(images, class_count, **_):
    logits = keras.layers.Dense(class_count)(keras.layers.Flatten()(images))
    return keras.ops.mean(logits, 0, keepdims=True)


def export_plugin(directory, builder_name):
    networks = {"tiny": {"kind": f"{__name__}:{builder_name}"}}
    training = model_fixtures.make_training_config(networks=networks)
    network = build_network(training, model_fixtures.SHAPE, 3)
    return model_fixtures.export_model(network, training, directory)


def read_warmup_requests(model_directory):
    records = tf.data.TFRecordDataset(str(model_directory / WARMUP_FILE)).as_numpy_iterator()
    logs = map(prediction_log_pb2.PredictionLog.FromString, records)
    return {
        log.predict_log.request.model_spec.signature_name: log.predict_log.request for log in logs
    }


@pytest.fixture(scope="module")
def exported_directory(tmp_path_factory):
    return export_plugin(tmp_path_factory.mktemp("exported"), "build_grouped_network")


@pytest.fixture(scope="module")
def packaged_directory(exported_directory, tmp_path_factory):
    directory = shutil.copytree(exported_directory, tmp_path_factory.mktemp("packaged") / "1")
    assert package_model(directory) is None
    return directory


def test_package_model_grouped_convolution_needs_no_xla(exported_directory, packaged_directory):
    assert b"_XlaMustCompile" in (exported_directory / "saved_model.pb").read_bytes()
    assert b"_XlaMustCompile" not in (packaged_directory / "saved_model.pb").read_bytes()
    pixels = tf.constant(generate_images(model_fixtures.SHAPE, 3))
    models = [tf.saved_model.load(path) for path in (packaged_directory, exported_directory)]
    actual, expected = (model.signatures["serving_default"](pixels) for model in models)
    np.testing.assert_allclose(actual["probabilities"], expected["probabilities"], atol=1e-6)


def test_warmup_requests_concatenated_run_on_every_signature(packaged_directory):
    requests = read_warmup_requests(packaged_directory)
    with ServingSession(packaged_directory) as model:
        assert {*requests, "__saved_model_init_op"} == set(model.meta_graph.signature_def)
        for name, request in requests.items():
            inputs = {
                key: np.concatenate(2 * [tf.make_ndarray(tensor)])
                for key, tensor in request.inputs.items()
            }
            assert set(map(len, model.run_signature(name, inputs).values())) == {2}


def test_tta_batch_with_different_views_equals_separate_requests(packaged_directory):
    pixels, view_counts = generate_images(model_fixtures.SHAPE, 3), np.int32([4, 1, 2])
    with ServingSession(packaged_directory) as model:

        def predict(images, views):
            return model.run_signature("tta", {"images": images, "views": views})["probabilities"]

        expected = [
            predict(image[None], views)[0] for image, views in zip(pixels, view_counts, strict=True)
        ]
        np.testing.assert_allclose(predict(pixels, view_counts), expected, atol=1e-6)
        for invalid_counts in ([1, 0, 1], [1, 2]):
            with pytest.raises(tf.errors.InvalidArgumentError):
                predict(pixels, invalid_counts)


def test_package_model_without_warmup_requests_adds_them(exported_directory, tmp_path):
    directory = shutil.copytree(exported_directory, tmp_path / "1")
    (directory / WARMUP_FILE).unlink()
    package_model(directory)
    assert list(read_warmup_requests(directory)) == ["serving_default"]
    assert (directory / ONNX_FILE).exists()


def test_package_model_output_without_batch_axis_is_refused(tmp_path):
    with pytest.raises(NotServableError, match=r"\(1,"):
        package_model(export_plugin(tmp_path, "build_batch_reducing_network"))
    assert not (tmp_path / ONNX_FILE).exists()
