"""Recalibration of batch normalization's running statistics after training with dropout."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from augreg.models.networks.layers import BatchNorm, Tap
from augreg.models.serving.robustness import build_robustness_modes
from augreg.models.training.batch_norm_recalibration import (
    BatchNormRecalibrator,
    find_running_statistics,
)
from augreg.models.training.loop import train
from tests.models import model_fixtures


def build_dropout_batch_norm_network(images, class_count, *, batch_norm, width):
    return keras.layers.Dense(class_count)(
        keras.layers.Flatten()(BatchNorm()(Tap("dropout")(images)))
    )


def train_learner(directory, **settings):
    learner = model_fixtures.make_learner(
        {"network": "shifted", "regularization": "dropout"},
        networks={"shifted": {"kind": f"{__name__}:build_dropout_batch_norm_network"}},
        regularizers={"dropout": {"strength": 0.5}},
        training={"batch_size": 10} | settings,
    )
    train(learner, directory / "state.npz")
    return learner


@pytest.fixture(scope="module")
def recalibrated(tmp_path_factory):
    return train_learner(tmp_path_factory.mktemp("refreshed"))


@pytest.fixture(scope="module")
def not_recalibrated(tmp_path_factory):
    return train_learner(tmp_path_factory.mktemp("paper"), refresh_batch_norm=False)


def test_recalibration_by_default_gives_statistics_without_dropout(recalibrated, not_recalibrated):
    pixels = recalibrated.data.train.take(np.arange(20)).numpy() / 255
    mean, variance = (
        float(statistic[0]) for statistic in find_running_statistics(recalibrated.network)
    )
    assert mean == pytest.approx(pixels.mean(), rel=1e-5)
    assert variance == pytest.approx(pixels.var(), rel=0.02)
    shifted = float(find_running_statistics(not_recalibrated.network)[1][0])
    assert shifted == pytest.approx(pixels.var() + np.mean(pixels**2), rel=0.1)


def test_recalibration_changes_no_trainable_weight(recalibrated, not_recalibrated):
    weights = (learner.network.trainable_weights for learner in (recalibrated, not_recalibrated))
    for actual, expected in zip(*weights, strict=True):
        np.testing.assert_array_equal(actual.numpy(), expected.numpy())


def test_recalibration_nested_layer_is_updated():
    inner, images = BatchNorm(), keras.Input((2, 2, 1))
    network = keras.Model(images, keras.Sequential([inner])(images))
    inner.updates.assign(5000)
    BatchNormRecalibrator(network).recalibrate(
        [tf.fill((3, 2, 2, 1), value) for value in (1.0, 2.0, 6.0)]
    )
    assert float(inner.mean[0]) == pytest.approx(3)


@pytest.mark.slow
def test_mc_dropout_recalibrated_model_uses_the_training_statistics(
    recalibrated, not_recalibrated, tmp_path
):
    pixels, predictions = recalibrated.data.validation.take(np.arange(12)), []
    for name, learner in (("refreshed", recalibrated), ("paper", not_recalibrated)):
        model_fixtures.export_model(
            learner.network,
            learner.training,
            tmp_path / name,
            learner.batch_norm_recalibrator.training_statistics,
        )
        predict = build_robustness_modes(tmp_path / name, {"mc_dropout": 4})["mc_dropout"]
        predictions.append(predict(pixels, np.zeros(12, np.int64)))
    np.testing.assert_array_equal(*predictions)
