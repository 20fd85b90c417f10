"""Inference on a simulated GPU gives the CPU's results, with no host op in a loop."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from augreg.components import production
from augreg.components.evaluation.inference import predict_views
from augreg.models.device import Device, get_training_device
from augreg.models.feature_extraction import Extractor
from augreg.models.inference import BatchPadder, get_inference_batch_size
from augreg.models.serving.predictor import Predictor
from augreg.models.training.learner_cache import create_learner
from augreg.models.training.loop import train
from augreg.pipeline import api
from augreg.schemas.parts.augmentations import AUGMENTATIONS
from augreg.schemas.records.cell import EvaluationConfig
from augreg.schemas.records.retraining_config import RetrainingConfig
from augreg.schemas.records.training_config import ExtractionConfig
from tests.gpu.simulation import GPU, simulate_gpu
from tests.helpers import save_image
from tests.models import model_fixtures

# Its inference batch size for the tests' images is 4.
SMALL_GPU = GPU._replace(memory_bytes=2 * 2**20)
MIXING_AUGMENTATIONS = {"mixup", "cutmix"}


def create_training(backbones, network, grid=None, **settings):
    networks = {
        "wrn": {"depth": 10, "width": 0.1},
        "quick": {"width": 0.1},
        "allcnn": {"width": 0.1},
        "resnet": {"kind": "pretrained", "source": str(backbones["resnet18"]), "freeze": "early"},
        "vit": {"kind": "pretrained", "source": str(backbones["dinov2"]), "freeze": "none"},
        "frozen": {"kind": "pretrained", "source": str(backbones["dinov2"])},
    }
    return model_fixtures.make_training_config(
        {"network": network} | (grid or {}),
        networks={network: networks[network]},
        training={"epochs": 2, "learning_rate": 0.003} | settings,
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    learner = model_fixtures.make_learner({"regularization": "dropout"})
    train(learner, directory / "state.npz")
    return model_fixtures.export_model(
        learner.network,
        learner.training,
        directory,
        learner.batch_norm_recalibrator.training_statistics,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "precision"),
    [
        ("allcnn", "tensorfloat32"),
        ("wrn", "mixed_float16"),
        ("quick", "mixed_bfloat16"),
        ("resnet", "mixed_bfloat16"),
        ("vit", "float32"),
    ],
)
def test_network_family_trains_and_evaluates_on_the_device(backbones, tmp_path, network, precision):
    grid = {"augmentation": "light", "regularization": "decay+dropout"}
    training = create_training(backbones, network, grid, precision=precision)
    data, settings = (
        model_fixtures.make_training_data(train=model_fixtures.make_image_set(16)),
        EvaluationConfig(tta_views=2),
    )
    with simulate_gpu() as recorder:
        learner = create_learner(training, data, get_training_device())
        assert not train(learner, tmp_path / "state.npz").diverged
        assert not recorder.find_host_ops()
        model_fixtures.export_model(learner.network, learner.training, tmp_path)
        actual = predict_views(tmp_path, data.validation, settings)
    assert not recorder.find_host_ops(in_loop=True)
    expected = predict_views(tmp_path, data.validation, settings)
    for eval_mode, probabilities in expected.items():
        tolerance = 2e-2 if precision.startswith("mixed") else 1e-5
        np.testing.assert_allclose(actual[eval_mode], probabilities, atol=tolerance)


@pytest.mark.slow
def test_predict_views_device_changes_no_probability(model):
    images, settings = (
        model_fixtures.make_image_set(13),
        EvaluationConfig(tta_views=3, extra_views={"fgsm": 0.1}),
    )
    expected = predict_views(model, images, settings)
    with simulate_gpu() as recorder:
        actual = predict_views(model, images, settings)
    assert not recorder.find_host_ops(in_loop=True)
    for eval_mode in ("plain", "tta", "fgsm"):
        np.testing.assert_allclose(actual[eval_mode], expected[eval_mode], atol=1e-5)


@pytest.mark.slow
def test_predict_views_gpu_memory_changes_no_probability(model):
    settings = EvaluationConfig(tta_views=3, extra_views={"noise": 0.1, "mc_dropout": 2})
    predictions, batch_sizes = [], []
    for gpu in (GPU, SMALL_GPU):
        with simulate_gpu(gpu) as recorder:
            batch_sizes.append(Predictor(model).batch_size)
            predictions.append(predict_views(model, model_fixtures.make_image_set(13), settings))
        assert not recorder.find_host_ops(in_loop=True)
    assert batch_sizes == [1024, 4]
    for eval_mode in ("plain", "tta", "noise", "mc_dropout"):
        np.testing.assert_allclose(predictions[0][eval_mode], predictions[1][eval_mode], atol=1e-5)


@pytest.mark.slow
def test_predict_exported_directory_gives_the_labels_of_the_cpu(model, tmp_path):
    pixels = model_fixtures.make_image_set(6).take(np.arange(6)).numpy()[..., 0]
    files = [save_image(image, tmp_path / f"{index}.png") for index, image in enumerate(pixels)]
    expected = api.predict(model, files, tta=True)
    with simulate_gpu(SMALL_GPU) as recorder:
        actual = api.predict(model, files, tta=True)
    assert not recorder.find_host_ops(in_loop=True)
    assert [row.label for row in actual] == [row.label for row in expected]
    np.testing.assert_allclose([row[2] for row in actual], [row[2] for row in expected], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("augmentation", sorted(AUGMENTATIONS.keys() - MIXING_AUGMENTATIONS))
def test_extractor_gives_the_features_of_the_cpu(backbones, augmentation):
    training = create_training(backbones, "frozen", {"augmentation": augmentation})
    extraction = ExtractionConfig(
        network=training.network, image_size=12, augmentation=training.augmentation, views=2
    )

    def extract_features():
        return np.concatenate(
            list(
                Extractor(extraction, model_fixtures.SHAPE).extract_features(
                    model_fixtures.make_image_set(11)
                )
            )
        )

    expected = extract_features()
    with simulate_gpu() as recorder:
        actual = extract_features()
    assert not recorder.find_host_ops(in_loop=True)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["allcnn", "frozen"])
def test_production_run_fn_trains_on_the_device(backbones, tmp_path, network):
    images = model_fixtures.make_image_set(16)
    with tf.io.TFRecordWriter(str(tmp_path / "train")) as writer:
        for pixels, label in zip(images.take(np.arange(16)).numpy(), images.labels, strict=True):
            Image.fromarray(pixels[..., 0]).save(file := io.BytesIO(), "PNG")
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(file.getvalue())
            example.features.feature["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())
    training = create_training(backbones, network, {"augmentation": "light"})
    preparation = model_fixtures.make_model_card(training, model_fixtures.SHAPE).preparation
    job = RetrainingConfig(
        training=training, preparation=preparation, image_key="image", label_key="label"
    )
    arguments = SimpleNamespace(
        custom_config=job.model_dump(mode="json"),
        train_files=[str(tmp_path / "train")],
        serving_model_dir=str(tmp_path / "model"),
        model_run_dir=str(tmp_path / "run"),
    )
    with simulate_gpu() as recorder:
        production.run_fn(arguments)
    # The files are decoded once, before the training, and no GPU kernel does that.
    recorder.functions = {
        k: v for k, v in recorder.functions.items() if b"preprocess_files" not in k
    }
    assert not recorder.find_host_ops(in_loop=True)
    assert np.isfinite(Predictor(tmp_path / "model").predict_plain(images.take(np.arange(4)))).all()


@pytest.mark.parametrize(
    ("memory_gib", "stored_size", "image_size", "expected"),
    [(80, 32, None, 1024), (80, 288, 224, 64), (16, 224, None, 32), (16, 64, 224, 32)],
)
def test_get_inference_batch_size_follows_gpu_memory(memory_gib, stored_size, image_size, expected):
    device = Device("GPU", compile_step=True, memory_bytes=memory_gib * 2**30)
    assert get_inference_batch_size(device, (stored_size, stored_size, 3), image_size) == expected


def test_batch_padder_uneven_batches_have_one_shape():
    padder, shapes = BatchPadder(model_fixtures.GPU_PATH), set()

    def double_batch(batch):
        shapes.add(tuple(batch.shape))
        return 2 * batch

    for row_count in (7, 8, 3):
        rows = np.arange(row_count)
        np.testing.assert_array_equal(padder.call(double_batch, rows), 2 * rows)
    assert shapes == {(8,)}
