"""The `quick` network: its whitening layer, its recipe, and every plugin applied to it."""

import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from augreg.models.datasets import ImageSet, TrainingData
from augreg.models.factory import initialize_network
from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.whitening import Whitening
from augreg.models.training.learning_rate import compute_learning_rates
from augreg.models.training.loop import train
from augreg.schemas.parts.augmentations import AUGMENTATIONS
from augreg.schemas.parts.regularizers import REGULARIZERS
from tests.models import model_fixtures

NARROW_SETTINGS = {"width": 0.1, "epochs": 20, "refresh_batch_norm": False}


def make_quick_learner(grid=None, **options):
    return model_fixtures.make_learner(
        {"network": "quick"} | (grid or {}), training=NARROW_SETTINGS, **options
    )


def make_adapted_whitening(pixels):
    layer = Whitening()
    layer.build(pixels.shape)
    layer.adapt(pixels / 255)
    return layer


@pytest.mark.parametrize("channels", [1, 3])
def test_whitening_equals_scikit_learn_pca_of_the_patches(channels):
    noise = np.random.default_rng(0).integers(0, 40, (50, 6, 7, channels))
    pixels = (noise.cumsum(1) // 2 + noise.cumsum(2) // 3).astype(np.uint8)
    padded = np.pad(pixels / 255, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge")
    corners = [padded[:, y : y + 6, x : x + 7] for y in (0, 1) for x in (0, 1)]
    patches = np.concatenate(corners, -1).reshape(-1, 4 * channels)
    pca = PCA().fit(patches)
    variances = pca.explained_variance_
    expected = pca.transform(patches) / np.sqrt(variances + 5e-4 * variances.sum())

    actual = make_adapted_whitening(pixels)(pixels / 255).numpy().reshape(-1, 2, 4 * channels)
    np.testing.assert_allclose(np.abs(actual[:, 0, ::-1]), np.abs(expected), atol=5e-3)
    np.testing.assert_allclose(actual[:, 1], -actual[:, 0], atol=1e-6)


def test_whitening_constant_images_give_finite_outputs():
    pixels = np.full((3, 1, 2, 3), 7, np.uint8)
    assert np.isfinite(make_adapted_whitening(pixels)(np.ones(pixels.shape))).all()


@pytest.mark.slow
def test_whitening_depends_only_on_training_images_and_is_not_trained():
    def get_whitening_kernel(learner):
        [layer] = [layer for layer in learner.network.layers if isinstance(layer, Whitening)]
        return layer.kernel.numpy()

    trained = make_quick_learner({"regularization": "decay+max-norm"})
    trained.run_train_steps(0, [np.arange(8)], [0.1])
    other_splits = {
        "validation": model_fixtures.make_image_set(12, 8),
        "unlabelled": model_fixtures.make_image_set(12, 9),
    }
    np.testing.assert_array_equal(
        get_whitening_kernel(trained),
        get_whitening_kernel(
            make_quick_learner(data=model_fixtures.make_training_data(**other_splits))
        ),
    )
    changed = make_quick_learner(
        data=model_fixtures.make_training_data(train=model_fixtures.make_image_set(20, 9))
    )
    assert not np.allclose(get_whitening_kernel(trained), get_whitening_kernel(changed))


def test_quick_learning_rate_rises_for_a_fifth_of_the_run_then_falls():
    recipe = model_fixtures.make_training_config({"network": "quick", "learning_rate": 0.25}).recipe
    rates = compute_learning_rates(recipe, range(50), 50)
    np.testing.assert_allclose(rates, np.interp(np.arange(50) + 0.5, [0, 10, 50], [0, 0.25, 0]))


@pytest.mark.slow
def test_weight_averaging_resumed_run_gives_the_mean_of_the_last_epochs(tmp_path):
    epoch_weights, unaveraged = (
        [],
        model_fixtures.make_learner(
            {"network": "quick"}, training=NARROW_SETTINGS | {"weight_averaging": 0}
        ),
    )
    train(
        unaveraged,
        tmp_path / "a.npz",
        lambda _: epoch_weights.append(model_fixtures.get_flat_weights(unaveraged)),
    )

    def interrupt(history):
        if len(history.epochs) == 19:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(make_quick_learner(), tmp_path / "b.npz", interrupt)
    resumed = make_quick_learner()
    assert train(resumed, tmp_path / "b.npz").resumed_at == [57]
    np.testing.assert_allclose(
        model_fixtures.get_flat_weights(resumed),
        np.mean(epoch_weights[-2:], 0),
        rtol=1e-6,
        atol=1e-7,
    )
    assert not np.allclose(epoch_weights[-1], epoch_weights[-2], rtol=1e-5, atol=1e-6)


def train_two_steps(learner):
    for step in range(2):
        learner.run_train_steps(step, [np.arange(8)], [0.1])
    return model_fixtures.get_flat_weights(learner)


@pytest.fixture(scope="module")
def baseline_weights():
    return train_two_steps(make_quick_learner())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("axis", "name"),
    [("augmentation", name) for name in AUGMENTATIONS]
    # Excluded: early stopping acts between epochs, and tying needs a second model.
    + [("regularization", name) for name in REGULARIZERS if name not in ("early-stopping", "tied")],
)
def test_quick_every_plugin_changes_the_weights(axis, name, baseline_weights):
    changed = train_two_steps(make_quick_learner({axis: name}))
    assert np.isfinite(changed).all()
    assert np.abs(changed - baseline_weights).max() > 1e-7


@pytest.mark.slow
def test_quick_without_regularizers_equals_keras_nesterov_sgd():
    learner, reference = make_quick_learner(), make_quick_learner().network
    reference.compile(
        keras.optimizers.SGD(0.1, 0.9, nesterov=True),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    images = learner.data.train.take(np.arange(8)).numpy() / 255
    for _ in range(2):
        reference.train_on_batch(images, learner.data.train.labels[:8])
    expected = np.concatenate([np.ravel(weight) for weight in reference.get_weights()])
    np.testing.assert_allclose(train_two_steps(learner), expected, atol=2e-6, rtol=1e-5)


@pytest.mark.slow
def test_quick_gpu_path_matches_the_cpu_steps(baseline_weights):
    np.testing.assert_allclose(
        train_two_steps(make_quick_learner(device=model_fixtures.GPU_PATH)),
        baseline_weights,
        atol=1e-4,
    )


@pytest.mark.slow
def test_quick_second_order_gradients_compile_in_mixed_precision():
    learner = model_fixtures.make_learner(
        {"network": "quick", "regularization": "double-backprop+tangent-prop"},
        device=model_fixtures.GPU_PATH,
        training=NARROW_SETTINGS | {"precision": "mixed_float16"},
    )
    losses = [learner.run_train_steps(step, [np.arange(8)], [0.05])[0] for step in range(30)]
    assert losses[-1] < losses[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_quick_constant_backgrounds_initial_gradient_is_below_weight_norm(seed):
    digits = load_digits()
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None]
    rows = np.random.default_rng(seed).permutation(len(pixels))[:360]
    images = ImageSet([(pixels[rows], digits.target[rows], np.arange(360))], (8, 8, 1))
    training = model_fixtures.make_training_config(
        {"network": "quick", "seed": seed}, training={"width": 0.25}
    )
    network = initialize_network(training, TrainingData(images, tuple("0123456789")))
    kernels = [kernel.value for kernel in find_kernels(network)]
    for batch in np.split(np.arange(360), 6):
        with tf.GradientTape() as tape:
            logits = network(images.take(batch).numpy() / 255, training=True)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(images.labels[batch], logits)
            loss = tf.reduce_mean(losses)
        assert tf.linalg.global_norm(tape.gradient(loss, kernels)) < tf.linalg.global_norm(kernels)
