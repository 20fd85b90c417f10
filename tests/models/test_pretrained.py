"""Pretrained backbones: their features, their trainable weights and their disabled dropout."""

import keras
import numpy as np
import pytest

from augreg.models.datasets import FeatureSet, TrainingData
from augreg.models.factory import build_network
from augreg.models.feature_extraction import Extractor
from augreg.models.model_io import save_trained_model
from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.layers import find_taps
from augreg.models.networks.pretrained.backbone import build_backbone_features
from augreg.models.serving.export import export_saved_model
from augreg.models.serving.predictor import Predictor
from augreg.models.training.learner_cache import create_learner
from augreg.models.training.loop import train
from augreg.schemas.errors import InputError
from augreg.schemas.parts.pretrained import PUBLISHED_WEIGHTS
from augreg.schemas.parts.weights import fetch_weights, is_downloaded
from augreg.schemas.records.training_config import ExtractionConfig
from tests.models import model_fixtures, tiny_backbones


@pytest.fixture(scope="module")
def dinov2(tmp_path_factory):
    return tiny_backbones.write_dinov2(tmp_path_factory.mktemp("dinov2"))


def make_pretrained_config(directory, freeze, grid=None, **study):
    networks = {"custom": {"kind": "pretrained", "source": str(directory), "freeze": freeze}}
    return model_fixtures.make_training_config(
        {"network": "custom"} | (grid or {}), networks=networks, **study
    )


def compute_features(network, images):
    [tap] = find_taps(network, "features")
    return keras.Model(network.input, tap.output)(images).numpy()


def load_reference_backbone(directory):
    import keras_hub  # deferred: it would add seconds to test collection

    return keras_hub.models.Backbone.from_preset(str(directory))


def normalize_images(gray):
    return (np.repeat(gray, 3, -1) - tiny_backbones.MEAN) / tiny_backbones.STD


@pytest.mark.network
def test_dinov2_real_weights_give_the_features_of_transformers():
    weights = PUBLISHED_WEIGHTS["dinov2-small"]
    was_downloaded = is_downloaded(weights)
    try:
        directory = fetch_weights(weights)
    except InputError as error:
        assert not was_downloaded, error
        pytest.skip(f"needs the network: {error}")
    y, x, channel = np.mgrid[:56, :84, :3]
    image = (np.sin(y / 5 + channel) * np.cos(x / 7) + 1) / 2
    inputs = keras.Input(image.shape)
    [actual] = keras.Model(inputs, build_backbone_features(inputs, directory, "all"))(
        image[None]
    ).numpy()
    # From transformers 5.27, by benchmarks/timm_peers.py.
    expected = [-1.8692, 0.0712, 0.0652, -4.4744, -1.8797, 0.1549, 2.208, -0.7885]
    np.testing.assert_allclose(actual[::96], expected, atol=1e-3)


@pytest.mark.slow
def test_resnet_early_freeze_keeps_features_and_trains_last_two_stages(tmp_path):
    directory = tiny_backbones.write_resnet18(tmp_path)
    network = build_network(make_pretrained_config(directory, "early"), (32, 32, 1), 3)
    gray = np.random.default_rng(0).random((2, 32, 32, 1), np.float32)
    reference = load_reference_backbone(directory)
    expected = np.mean(reference(normalize_images(gray)), (1, 2))
    np.testing.assert_allclose(compute_features(network, gray), expected, rtol=1e-3, atol=1e-4)
    assert [kernel.shape[-1] for kernel in find_kernels(network)] == [256] * 5 + [512] * 5 + [3]
    assert len(find_taps(network, "branch")) == 8
    before = network.get_weights()
    network(gray, training=True)
    changed = {a.size for a, b in zip(before, network.get_weights(), strict=True) if (a != b).any()}
    assert changed == {256, 512, 1}  # the statistics of those stages, and their counts


@pytest.mark.slow
def test_dinov2_in_training_applies_no_dropout(dinov2):
    network = build_network(
        make_pretrained_config(dinov2, "none", {"image_size": 20}), (20, 20, 1), 3
    )
    gray = np.random.default_rng(0).random((4, 20, 20, 1), np.float32)
    reference = load_reference_backbone(dinov2)
    tokens = reference({"images": normalize_images(gray)}).numpy()
    assert (reference.dropout_rate, reference.drop_path_rate) == (0.5, 0.5)
    [tap] = find_taps(network, "features")
    actual = keras.Model(network.input, tap.output)(gray, training=True)
    np.testing.assert_allclose(actual, np.hstack([tokens[:, 0], tokens[:, 1:].mean(1)]), atol=1e-4)


@pytest.mark.slow
def test_tied_keeps_the_backbone_near_its_pretrained_weights(dinov2, tmp_path):
    def compute_squared_distance(regularization):
        grid, recipe = {"regularization": regularization}, {"learning_rate": 0.01}
        learner = create_learner(
            make_pretrained_config(dinov2, "early", grid, training=recipe),
            model_fixtures.make_training_data(),
            model_fixtures.CPU,
        )
        frozen = [weight.numpy() for weight in learner.network.non_trainable_weights]
        initial_kernels = [kernel.numpy() for kernel in find_kernels(learner.network)[:-1]]
        train(learner, tmp_path / f"{regularization}.npz")
        assert all(map(np.array_equal, frozen, learner.network.non_trainable_weights))
        return sum(
            np.sum((a - b) ** 2)
            for a, b in zip(initial_kernels, find_kernels(learner.network), strict=False)
        )

    assert 0 < compute_squared_distance("tied") < 0.5 * compute_squared_distance("none")


@pytest.mark.slow
def test_extractor_features_are_independent_of_batch_and_label(dinov2):
    training = make_pretrained_config(dinov2, "all", {"augmentation": "crop+trivialaugment"})
    extraction = ExtractionConfig(
        network=training.network, image_size=12, augmentation=training.augmentation, views=3
    )
    extractor, images = (
        Extractor(extraction, model_fixtures.SHAPE),
        model_fixtures.make_image_set(20),
    )
    batch_features = np.concatenate(list(extractor.extract_features(images)))
    # Without padding, a batch of one image takes another kernel for its matrix products.
    for rows in ([13], [13, 2]):
        [features] = extractor.extract_features(images.select(np.array(rows), labelled=False))
        np.testing.assert_array_equal(features, batch_features[rows])
    assert len(np.unique(batch_features.reshape(60, -1).round(3), axis=0)) > 55


def test_linear_probe_samples_every_view_and_applies_its_regularizers(dinov2, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    features = rng.normal(np.eye(3, 8)[labels, None], 1, (90, 3, 8)).astype(np.float32)
    data = TrainingData(FeatureSet([features[:, :1], features[:, 1:]], labels), ("a", "b", "c"))

    def train_probe(regularization):
        training = make_pretrained_config(
            dinov2, "all", {"regularization": regularization}, training={"epochs": 20}
        )
        learner = create_learner(training, data, model_fixtures.CPU)
        return learner, train(learner, tmp_path / f"{regularization}.npz").epochs[-1].loss

    (unregularized, loss), (decayed, _), (_, loss_under_dropout) = map(
        train_probe, ("none", "decay", "dropout")
    )
    assert decayed.compute_weight_norm() < 0.95 * unregularized.compute_weight_norm()
    assert loss_under_dropout > loss + 0.01
    sampled_views, _ = unregularized.augment_batch(data.train.take(np.arange(90)), labels, 0)
    matches = (features == sampled_views.numpy()[:, None]).all(-1)
    assert matches.sum(1).tolist() == [1] * 90
    assert matches.sum(0).min() > 15


@pytest.mark.slow
def test_fine_tuning_on_the_gpu_path_exports_the_trained_weights(dinov2, tmp_path):
    grid = {"augmentation": "crop", "regularization": "multitask+stochastic-depth", "image_size": 8}
    recipe = {"precision": "mixed_float16", "learning_rate": 0.01, "batch_size": 10}
    learner = create_learner(
        make_pretrained_config(dinov2, "none", grid, training=recipe),
        model_fixtures.make_training_data(),
        model_fixtures.GPU_PATH,
    )
    first, *_, last = train(learner, tmp_path / "checkpoint.npz").epochs
    assert last.loss < first.loss
    save_trained_model(
        tmp_path / "trained",
        learner.network,
        model_fixtures.make_model_card(learner.training, model_fixtures.SHAPE),
    )
    export_saved_model(tmp_path / "trained", tmp_path / "model")
    pixels = next(learner.data.validation.iter_batches(12))
    expected = keras.ops.softmax(learner.network(pixels.numpy() / 255))
    np.testing.assert_allclose(
        Predictor(tmp_path / "model").predict_plain(pixels), expected, atol=5e-3
    )
