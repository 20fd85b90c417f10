"""Each regularizer's defining property, against a closed form or finite differences."""

import os
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, special

from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.layers import Tap, find_taps
from augreg.models.regularizers.base import TrainStepContext
from augreg.models.rng import RandomStream
from augreg.models.training.learner import Learner
from augreg.models.training.loop import train
from augreg.schemas.errors import InputError
from augreg.schemas.parts.regularizers import REGULARIZERS
from tests.models import model_fixtures

IMAGES = np.float32(model_fixtures.make_image_set(6).take(np.arange(6)).numpy() / 255)
LABELS = np.arange(6) % 3


def make_random_stream(step=0):
    return RandomStream(tf.constant([0, step]))


def make_regularized_learner(kind, data=None, batch_norm=False, **definition):
    grid = {"regularization": kind, "batch_norm": batch_norm}
    return model_fixtures.make_learner(grid, data=data, regularizers={kind: definition})


def build_penalty_function(learner):
    """Return a function from a step index to the penalty and its first kernel's gradient."""

    @tf.function(autograph=False)
    def compute_penalty(step_index):
        step = TrainStepContext(
            learner.network,
            learner.regularizers,
            make_random_stream(),
            images=tf.identity(IMAGES),
            targets=tf.one_hot(LABELS, 3),
            class_weights=tf.ones(3),
            unlabelled=tf.identity(IMAGES[::-1]),
        )
        [regularizer] = learner.regularizers
        value = regularizer.penalty(step, RandomStream(tf.stack([0, step_index])))
        value += regularizer.weight_penalty(step.kernels)
        kernel = find_kernels(learner.network)[0].value
        return value, tf.gradients(value, kernel, unconnected_gradients="zero")[0]

    return lambda step_index=0: [
        tensor.numpy() for tensor in compute_penalty(tf.constant(step_index))
    ]


def compute_log_probabilities(learner, images):
    return special.log_softmax(np.float64(learner.network(np.float32(images))), 1)


def compute_losses(learner, images):
    return -compute_log_probabilities(learner, images)[np.arange(6), LABELS]


def estimate_loss_gradient(learner):
    perturbations = 0.01 * np.eye(36).reshape(36, 6, 6, 1)
    slopes = [
        (compute_losses(learner, IMAGES + delta) - compute_losses(learner, IMAGES - delta)) / 0.02
        for delta in perturbations
    ]
    return np.transpose(slopes).reshape(IMAGES.shape)


def apply_activation_hook(kind, site, shape, depth=1.0, **definition):
    [regularizer] = make_regularized_learner(kind, **definition).regularizers
    return np.asarray(
        regularizer.activations(Tap(site, depth=depth), tf.fill(shape, 2.0), make_random_stream())
    )


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    anchor = model_fixtures.make_learner({"seed": 5})
    path = model_fixtures.export_model(
        anchor.network, anchor.training, tmp_path_factory.mktemp("anchor")
    )
    return str(path), [kernel.numpy() for kernel in find_kernels(anchor.network)]


def test_decay_and_l1_count_kernels_only():
    for kind, term in (("decay", lambda w: w**2 / 2), ("l1", np.abs)):
        learner = make_regularized_learner(kind, batch_norm=True, strength=0.3)
        kernels = [weight for weight in learner.network.get_weights() if weight.ndim > 1]
        expected = 0.3 * sum(term(kernel).sum() for kernel in kernels)
        assert build_penalty_function(learner)()[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_l1_strong_penalty_drives_weights_to_zero(tmp_path):
    def compute_near_zero_fraction(kind):
        learner = model_fixtures.make_learner(
            {"regularization": kind},
            regularizers={"l1": {"strength": 0.02}},
            training={"epochs": 60},
        )
        train(learner, tmp_path / f"{kind}.npz")
        return np.mean(np.abs(find_kernels(learner.network)[-1].numpy()) < 5e-3)

    assert compute_near_zero_fraction("l1") > 0.7 > 0.1 > compute_near_zero_fraction("none")


def test_max_norm_clips_large_norms_and_keeps_small_ones():
    learner = make_regularized_learner("max-norm", strength=2)
    first_kernel = find_kernels(learner.network)[0]
    first_kernel.assign(np.ones(first_kernel.shape) * [0.01, 0.1, 1, 10])
    learner.run_train_steps(0, [np.arange(8)], [0.0])
    norms = np.linalg.norm(first_kernel.numpy().reshape(9, 4), axis=0)
    np.testing.assert_allclose(norms, [0.03, 0.3, 0.5, 0.5], rtol=1e-5)


def test_weight_noise_perturbs_the_pass_but_not_the_weights():
    learner, unregularized_learner = (
        make_regularized_learner("weight-noise", strength=0.2),
        make_regularized_learner("decay", strength=0),
    )
    noisy = learner.regularizers[0].kernel(tf.fill([200, 200], 3.0), make_random_stream())
    assert (np.mean(noisy), np.std(noisy)) == pytest.approx((3, 0.6), rel=0.02)
    assert (
        learner.run_train_steps(0, [np.arange(8)], [0.0])[0]
        != unregularized_learner.run_train_steps(0, [np.arange(8)], [0.0])[0]
    )
    np.testing.assert_array_equal(
        model_fixtures.get_flat_weights(learner),
        model_fixtures.get_flat_weights(unregularized_learner),
    )


@pytest.mark.slow
def test_tied_pulls_towards_the_saved_kernels(saved_model):
    path, anchors = saved_model
    learner = make_regularized_learner("tied", strength=0.5, model=path)
    expected = 0.5 * (find_kernels(learner.network)[0].numpy() - anchors[0])
    np.testing.assert_allclose(build_penalty_function(learner)()[1], expected, atol=1e-6)
    with pytest.raises(InputError, match="kernel shapes"):
        model_fixtures.make_learner(
            {"network": "allcnn-shallower", "regularization": "tied"},
            regularizers={"tied": {"model": path}},
        )


def test_dropout_drops_at_its_rates_and_keeps_the_mean():
    for site, rate in (("dropout", 0.5), ("input", 0.2), ("hidden", 0)):
        values = apply_activation_hook("dropout", site, [300, 300], strength=0.5, input_ratio=0.4)
        assert (np.mean(values == 0), values.mean()) == pytest.approx((rate, 2), abs=0.02)


def test_stochastic_depth_skips_whole_branches_more_often_when_deeper():
    values = apply_activation_hook(
        "stochastic-depth", "branch", [5000, 2, 2, 3], depth=0.5, strength=0.6
    )
    assert set(np.mean(values == 0, (1, 2, 3))) == {0, 1}
    assert (np.mean(values == 0), values.mean()) == pytest.approx((0.3, 2), abs=0.05)


def test_input_noise_adds_and_hidden_noise_multiplies():
    assert apply_activation_hook(
        "input-noise", "input", [300, 300], strength=0.1
    ).std() == pytest.approx(0.1, 0.02)
    assert apply_activation_hook(
        "hidden-noise", "hidden", [300, 300], strength=0.1
    ).std() == pytest.approx(0.2, 0.02)
    assert (
        apply_activation_hook("input-noise", "hidden", [3]).std()
        == apply_activation_hook("hidden-noise", "input", [3]).std()
        == 0
    )


def test_sparse_activations_is_the_mean_absolute_activation():
    learner = make_regularized_learner("sparse-activations", strength=0.3)
    hidden = np.tanh(tf.nn.conv2d(IMAGES, learner.network.get_weights()[0], 1, "SAME"))
    assert build_penalty_function(learner)()[0] == pytest.approx(
        0.3 * np.abs(hidden).mean(), rel=1e-4
    )


def test_label_smoothing_loss_matches_the_textbook_formula():
    learner = make_regularized_learner("label-smoothing", strength=0.2)
    targets = np.where(np.eye(3)[LABELS], 0.8, 0.1)
    expected = -(targets * compute_log_probabilities(learner, IMAGES)).sum()
    data = model_fixtures.make_training_data(train=model_fixtures.make_image_set(6))
    learner = make_regularized_learner("label-smoothing", data, strength=0.2)
    assert learner.run_train_steps(0, [np.arange(6)], [0.0])[0] == pytest.approx(expected, rel=1e-5)


def test_early_stopping_stops_after_patience_epochs_and_keeps_the_best(tmp_path):
    learner = model_fixtures.make_learner(
        {"regularization": "early-stopping"},
        regularizers={"early-stopping": {"patience": 2}},
        training={"epochs": 9, "refresh_batch_norm": False},
    )
    scores, epoch_weights = iter([0.2, 0.9, 0.5, 0.6, 1.0]), []
    learner.compute_validation_score = lambda: (
        epoch_weights.append(model_fixtures.get_flat_weights(learner)) or next(scores)
    )
    assert len(train(learner, tmp_path / "state.npz").epochs) == 4
    np.testing.assert_array_equal(model_fixtures.get_flat_weights(learner), epoch_weights[1])


@pytest.mark.slow
@pytest.mark.parametrize("superclasses", [(), ("x", "y", "y")])
def test_multitask_penalty_is_the_loss_of_a_linear_head(superclasses):
    learner = make_regularized_learner(
        "multitask", model_fixtures.make_training_data(superclass_of=superclasses), strength=0.3
    )
    kernel, _ = learner.regularizers[0].variables
    kernel.assign(20 * np.random.default_rng(0).normal(size=kernel.shape))
    features = keras.Model(learner.network.input, find_taps(learner.network, "features")[0].output)

    def compute_head_loss(images, targets):
        logits = np.mean(features(images.copy()), (1, 2)) @ kernel.numpy()
        return -special.log_softmax(logits, 1)[np.arange(6), targets].mean()

    if superclasses:
        expected = compute_head_loss(IMAGES, np.minimum(LABELS, 1))
    else:
        expected = np.mean(
            [compute_head_loss(np.rot90(IMAGES, turns, (1, 2)), turns) for turns in range(4)]
        )
    compute_penalty = build_penalty_function(learner)
    actual = np.mean([compute_penalty(step_index)[0] for step_index in range(500)])
    assert actual == pytest.approx(0.3 * expected, rel=0.05)
    before = kernel.numpy()
    learner.run_train_steps(0, [np.arange(8)], [0.1])
    assert compute_penalty()[1].any()
    assert (kernel.numpy() != before).all()


def test_adversarial_penalty_is_half_the_loss_increase_under_fgsm():
    learner = make_regularized_learner("adversarial", strength=0.05)
    attacked = np.clip(IMAGES + 0.05 * np.sign(estimate_loss_gradient(learner)), 0, 1)
    loss_increase = compute_losses(learner, attacked) - compute_losses(learner, IMAGES)
    assert (loss_increase > 0).all()
    assert build_penalty_function(learner)()[0] == pytest.approx(loss_increase.mean() / 2, rel=0.01)


def test_virtual_adversarial_lies_between_a_random_and_the_worst_direction():
    learner = make_regularized_learner("virtual-adversarial", radius=0.01)
    probabilities = np.exp(compute_log_probabilities(learner, IMAGES))
    perturbations = 0.01 * np.eye(36).reshape(36, 6, 6, 1)
    changes = [
        compute_log_probabilities(learner, IMAGES + delta)
        - compute_log_probabilities(learner, IMAGES - delta)
        for delta in perturbations
    ]
    slopes = np.array(changes) / 0.02
    curvatures = np.linalg.eigvalsh(np.einsum("anc,nc,bnc->nab", slopes, probabilities, slopes))
    worst, random = (36 * 0.01**2 / 2 * c.mean() for c in (curvatures[:, -1], curvatures))
    assert 8 * random < build_penalty_function(learner)()[0] < 1.05 * worst


def test_double_backprop_is_the_squared_input_gradient():
    learner = make_regularized_learner("double-backprop", strength=0.3)
    expected = 0.3 * np.square(estimate_loss_gradient(learner)).sum((1, 2, 3)).mean()
    assert build_penalty_function(learner)()[0] == pytest.approx(expected, rel=0.01)


def test_double_backprop_gradient_passes_through_batch_norm():
    learner = make_regularized_learner("double-backprop", batch_norm=True, strength=1)
    compute_penalty, kernel = build_penalty_function(learner), find_kernels(learner.network)[0]
    gradient = compute_penalty()[1]
    perturbation = 0.003 * gradient / np.linalg.norm(gradient)
    kernel.assign_add(perturbation)
    upper_penalty = compute_penalty()[0]
    kernel.assign_sub(2 * perturbation)
    assert (upper_penalty - compute_penalty()[0]) / 0.006 == pytest.approx(
        np.linalg.norm(gradient), rel=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tangent-prop", "manifold-tangent"])
def test_tangent_penalties_estimate_the_change_along_their_tangents(kind):
    learner = make_regularized_learner(kind, strength=1)
    tangents = np.swapaxes(learner.regularizers[0].compute_tangents(tf.constant(IMAGES)), 0, 1)
    perturbed = [
        [np.exp(compute_log_probabilities(learner, IMAGES + s * t)) for t in tangents]
        for s in (0.01, -0.01)
    ]
    expected = np.square(np.subtract(*perturbed) / 0.02).sum() / 6
    compute_penalty = build_penalty_function(learner)
    assert np.mean([compute_penalty(step_index)[0] for step_index in range(400)]) == pytest.approx(
        expected, rel=0.1
    )


def test_tangent_prop_tangents_equal_scipy_finite_differences():
    [regularizer] = make_regularized_learner("tangent-prop").regularizers
    tangents = regularizer.compute_tangents(tf.constant(IMAGES))[0, ..., 0]
    image = np.float64(IMAGES[0, ..., 0])
    shifted = [ndimage.shift(image, (0, s), order=1, mode="nearest") for s in (-0.01, 0.01)]
    rotated = [
        ndimage.rotate(image, a, reshape=False, order=1, mode="nearest") for a in (0.1, -0.1)
    ]
    np.testing.assert_allclose(tangents[0], np.subtract(*shifted) / 0.02 * 0.6, atol=1e-3)
    np.testing.assert_allclose(tangents[4], np.subtract(*rotated) / 0.2 * 22.5, atol=5e-3)


def test_manifold_tangents_are_the_encoders_leading_singular_vectors():
    [regularizer] = make_regularized_learner("manifold-tangent", tangents=2).regularizers
    image, perturbations = IMAGES[0].reshape(1, 36), np.float32(0.01 * np.eye(36))
    jacobian = (
        regularizer.encode(image + perturbations) - regularizer.encode(image - perturbations)
    ) / 0.02
    leading = np.linalg.svd(jacobian)[0][:, :2]
    tangents = np.reshape(regularizer.compute_tangents(tf.constant(IMAGES[:1])), (2, 36))
    np.testing.assert_allclose(np.linalg.norm(tangents @ leading, axis=1), 1, atol=0.01)


@pytest.fixture(scope="module")
def unregularized(tmp_path_factory):
    learner = model_fixtures.make_learner()
    train(learner, tmp_path_factory.mktemp("none") / "state.npz")
    return model_fixtures.get_flat_weights(learner)


def train_weights(training, checkpoint_path, on_epoch=lambda _: None):
    learner = Learner(training, model_fixtures.make_training_data(), model_fixtures.CPU)
    train(learner, checkpoint_path, on_epoch)
    return model_fixtures.get_flat_weights(learner)


@pytest.fixture(scope="module", params=REGULARIZERS)
def regularized_run(request, saved_model, tmp_path_factory):
    """Return the kind, the configuration and the final weights of a run with one regularizer."""
    kind = request.param
    options = {
        "tied": {"model": saved_model[0]},
        "early-stopping": {"patience": 2},
        "max-norm": {"strength": 2},
    }
    training = model_fixtures.make_training_config(
        {"regularization": kind}, regularizers={kind: options.get(kind, {})}
    )
    return kind, training, train_weights(training, tmp_path_factory.mktemp("run") / "state.npz")


@pytest.mark.slow
def test_regularizer_positive_strength_changes_the_weights(regularized_run, unregularized):
    *_, weights = regularized_run
    assert np.isfinite(weights).all()
    assert not np.array_equal(weights, unregularized)


@pytest.mark.slow
def test_regularizer_interrupted_run_resumes_exactly(regularized_run, tmp_path):
    _, training, expected = regularized_run
    checkpoint_path = tmp_path / "state.npz"
    with pytest.raises(KeyboardInterrupt):
        train_weights(training, checkpoint_path, lambda _: os.kill(os.getpid(), signal.SIGINT))
    np.testing.assert_array_equal(train_weights(training, checkpoint_path), expected)


@pytest.mark.slow
def test_regularizer_zero_strength_changes_nothing(regularized_run, unregularized, tmp_path):
    kind, training, _ = regularized_run
    # A study drops a regularizer of strength zero; this checks the formula itself.
    training = training.replace_values({kind: 0.0}).model_copy(update={"validation_metric": None})
    actual = train_weights(training, tmp_path / "state.npz")
    np.testing.assert_allclose(actual, unregularized, atol=1e-5)
