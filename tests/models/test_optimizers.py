"""Optimizers, schedules, decay timescales, checkpoints and in-model resizing."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from augreg.models.datasets import ImageSet
from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.resize import Resize
from augreg.models.regularizers.base import Regularizer
from augreg.models.training.checkpoint import Checkpoint
from augreg.models.training.learning_rate import compute_learning_rates
from augreg.models.training.loop import train
from tests.models import model_fixtures

DIVERSE_RECIPES = [
    {"epochs": 200, "learning_rate": 0.01},
    {"epochs": 500, "learning_rate": 0.03, "schedule": "cosine"},
    {"epochs": 50, "learning_rate": 0.001, "optimizer": "adamw", "schedule": "one-cycle"},
]


class ImmediateStop(Regularizer):
    def should_stop(self, validation_score):
        return True


@pytest.mark.parametrize("decay", [0, 0.7])
def test_adamw_equals_adam_with_decoupled_decay(decay):
    """Algorithm 2 of Loshchilov and Hutter, in NumPy."""
    learner = model_fixtures.make_learner(
        {"batch_norm": False, "optimizer": "adamw", "regularization": "decay"},
        regularizers={"decay": {"strength": decay}},
    )
    reference = model_fixtures.make_learner({"batch_norm": False}).network
    images, labels = learner.data.train.take(np.arange(20)).numpy() / 255, learner.data.train.labels
    moments = [[0, 0] for _ in reference.trainable_weights]
    for step in range(1, 4):
        learner.run_train_steps(step, [np.arange(20)], [0.01])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels, reference(images))
            )
        gradients = tape.gradient(loss, reference.trainable_weights)
        for weight, gradient, moment_pair in zip(
            reference.trainable_weights, gradients, moments, strict=True
        ):
            gradient, values = np.float64(gradient), weight.numpy()
            moment_pair[:] = (
                0.9 * moment_pair[0] + 0.1 * gradient,
                0.999 * moment_pair[1] + 0.001 * gradient**2,
            )
            update = (
                moment_pair[0]
                / (1 - 0.9**step)
                / (np.sqrt(moment_pair[1] / (1 - 0.999**step)) + 1e-8)
            )
            weight.assign(values - 0.01 * (update + decay * values * (values.ndim > 1)))
    for actual, expected in zip(
        learner.network.get_weights(), reference.get_weights(), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=5e-5)


def test_cosine_schedule_equals_keras_cosine_decay():
    recipe = model_fixtures.make_training_config(
        training={"schedule": "cosine", "learning_rate": 0.3}
    ).recipe
    reference = keras.optimizers.schedules.CosineDecay(0.0, 190, warmup_target=0.3, warmup_steps=10)
    expected = [float(reference(step + 0.5)) for step in range(200)]
    np.testing.assert_allclose(compute_learning_rates(recipe, range(200), 200), expected, atol=1e-6)


@pytest.mark.parametrize("settings", DIVERSE_RECIPES)
def test_default_decay_total_shrinkage_is_independent_of_the_recipe(settings, tmp_path):
    timescale = (
        model_fixtures.make_training_config({"regularization": "decay"})
        .regularizers[0]
        .strength.timescale
    )
    np.testing.assert_allclose(
        -np.log(compute_remaining_fraction(settings, tmp_path)), 1 / timescale, rtol=0.25
    )
    assert timescale <= 2


def test_default_decay_very_short_run_does_not_oscillate(tmp_path):
    remaining_fraction = compute_remaining_fraction({"epochs": 20, "learning_rate": 0.1}, tmp_path)
    assert 0.4 < remaining_fraction.min() < 0.9


@pytest.mark.slow
@pytest.mark.parametrize("settings", DIVERSE_RECIPES)
def test_default_l1_any_recipe_zeroes_a_typical_weight(settings, tmp_path):
    before, after = map(np.abs, train_kernel_with_penalty_only("l1", settings, tmp_path))
    np.testing.assert_allclose(after, np.maximum(before - 0.05, 0), atol=0.006)
    assert before.min() < 0.05 < before.max()


def compute_remaining_fraction(settings, tmp_path):
    before, after = train_kernel_with_penalty_only("decay", settings, tmp_path)
    return after / before


def train_kernel_with_penalty_only(kind, settings, tmp_path):
    """Return a kernel before and after a training in which only the penalty gives it gradients."""
    black_images = ImageSet(
        [(np.zeros((2, 6, 6, 1), np.uint8), np.arange(2), np.arange(2))], model_fixtures.SHAPE
    )
    grid = {"regularization": kind, "batch_norm": False}
    learner = model_fixtures.make_learner(
        grid, data=model_fixtures.make_training_data(train=black_images), training=settings
    )
    first_kernel = find_kernels(learner.network)[0]  # black images give it no other gradient
    before = first_kernel.numpy()
    train(learner, tmp_path / "state.npz")
    return before, first_kernel.numpy()


def test_train_plugin_requests_stop_ends_after_one_epoch(tmp_path):
    definition = {"immediate_stop": {"kind": f"{__name__}:ImmediateStop"}}
    learner = model_fixtures.make_learner(
        {"regularization": "immediate_stop"}, regularizers=definition
    )
    assert learner.training.get_regularizers_requiring("validation")
    assert len(train(learner, tmp_path / "state.npz").epochs) == 1


def test_checkpoint_truncated_file_restores_nothing(tmp_path):
    variable, path = keras.Variable(np.arange(1000.0)), tmp_path / "state.npz"
    Checkpoint(path, [variable]).save("text")
    content = path.read_bytes()
    variable.assign(np.zeros(1000))
    for size in (0, 3, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        assert Checkpoint(path, [variable]).restore() is None
        assert not variable.numpy().any()


def test_resize_smaller_image_size_equals_pillow_bilinear():
    image = np.random.default_rng(0).random((12, 20), np.float32)
    expected = Image.fromarray(image).resize((8, 5), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(
        Resize((5, 8))(image[None, ..., None])[0, ..., 0], expected, atol=1e-5
    )
    assert model_fixtures.make_learner({"image_size": 3}).network.layers[2].output.shape == (
        None,
        3,
        3,
        1,
    )
