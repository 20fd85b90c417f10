"""The training step and loop: exact updates, checkpoints, divergence and the GPU code path."""

import os
import signal

import numpy as np
import pytest
import tensorflow as tf

from augreg.models.datasets import ImageSet
from augreg.models.networks.kernels import find_kernels
from augreg.models.training import checkpoint
from augreg.models.training.batching import make_epoch_batches
from augreg.models.training.learning_rate import compute_learning_rates
from augreg.models.training.loop import train
from tests.models import model_fixtures

REGULARIZED_GRID = {"augmentation": "heavier", "regularization": "decay+dropout"}


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    learner = model_fixtures.make_learner(REGULARIZED_GRID)
    history = train(learner, tmp_path_factory.mktemp("uninterrupted") / "state.npz")
    return model_fixtures.get_flat_weights(learner), history


def test_make_epoch_batches_has_every_index_once_in_a_new_order():
    batches = make_epoch_batches(257, 128, seed=0, epoch=0)
    assert list(map(len, batches)) == [86, 86, 85]
    assert sorted(np.concatenate(batches)) == list(range(257))
    assert list(batches[0]) != list(make_epoch_batches(257, 128, seed=0, epoch=1)[0])


@pytest.mark.parametrize("steps_per_epoch", [4, 391])
def test_step_schedule_drops_at_the_epochs_of_the_paper(steps_per_epoch):
    recipe = model_fixtures.make_training_config(
        training={"epochs": 350, "learning_rate": 0.01}
    ).recipe
    steps = [epoch * steps_per_epoch + offset for epoch in (200, 250, 300) for offset in (-1, 0)]
    rates = [compute_learning_rates(recipe, [step], 350 * steps_per_epoch)[0] for step in steps]
    np.testing.assert_allclose(rates, [1e-2, 1e-3, 1e-3, 1e-4, 1e-4, 1e-5])


@pytest.mark.parametrize(("regularization", "expected"), [("decay", 0.9999), ("none", 1.0)])
def test_decay_step_is_strength_times_weight_times_rate(regularization, expected):
    black_images = ImageSet(
        [(np.zeros((2, 6, 6, 1), np.uint8), np.arange(2), np.arange(2))], model_fixtures.SHAPE
    )
    learner = model_fixtures.make_learner(
        {"regularization": regularization, "batch_norm": False},
        data=model_fixtures.make_training_data(train=black_images),
        regularizers={"decay": {"strength": 0.001}},
    )
    first_kernel = find_kernels(learner.network)[0]  # black images give it no other gradient
    first_kernel.assign(np.ones(first_kernel.shape))
    learner.run_train_steps(0, [np.arange(2)], [0.1])
    np.testing.assert_allclose(first_kernel.numpy(), expected, rtol=2e-7)


@pytest.mark.parametrize("class_weights", [False, True])
def test_learner_without_regularizers_equals_momentum_sgd(class_weights):
    learner = model_fixtures.make_learner(
        {"batch_norm": False}, training={"class_weights": class_weights}
    )
    reference = model_fixtures.make_learner({"batch_norm": False}).network
    images, labels = learner.data.train.take(np.arange(20)).numpy() / 255, learner.data.train.labels
    weights = (20 / 3 / np.bincount(labels))[labels] if class_weights else np.ones(20)
    velocities = [0] * len(reference.trainable_weights)
    for step in range(3):
        learner.run_train_steps(step, [np.arange(20)], [0.1])
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, reference(images))
            loss = tf.reduce_mean(losses * weights)
        gradients = tape.gradient(loss, reference.trainable_weights)
        velocities = [0.9 * v - 0.1 * g for v, g in zip(velocities, gradients, strict=True)]
        for weight, velocity in zip(reference.trainable_weights, velocities, strict=True):
            weight.assign_add(velocity)
    for actual, expected in zip(
        learner.network.get_weights(), reference.get_weights(), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_train_interrupted_run_resumes_with_identical_weights(uninterrupted_run, tmp_path):
    def interrupt(history):
        if len(history.epochs) == 2:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train(model_fixtures.make_learner(REGULARIZED_GRID), tmp_path / "state.npz", interrupt)
    resumed = model_fixtures.make_learner(REGULARIZED_GRID)
    assert train(resumed, tmp_path / "state.npz").resumed_at == [6]
    np.testing.assert_array_equal(model_fixtures.get_flat_weights(resumed), uninterrupted_run[0])


def test_train_full_disk_keeps_the_previous_checkpoint(uninterrupted_run, tmp_path, monkeypatch):
    savez, writes = np.savez, []

    def fail_eighth_write(file, *arrays, **named_arrays):
        writes.append(1)
        if len(writes) == 8:  # in the middle of epoch 3
            file.write_bytes(b"truncated checkpoint")
            raise OSError(28, "No space left on device")
        savez(file, *arrays, **named_arrays)

    monkeypatch.setattr(np, "savez", fail_eighth_write)
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda _: True)
    with pytest.raises(OSError, match="No space"):
        train(model_fixtures.make_learner(REGULARIZED_GRID), tmp_path / "state.npz")
    resumed = model_fixtures.make_learner(REGULARIZED_GRID)
    history = train(resumed, tmp_path / "state.npz")
    assert (history.resumed_at, history.epochs) == ([7], uninterrupted_run[1].epochs)
    np.testing.assert_array_equal(model_fixtures.get_flat_weights(resumed), uninterrupted_run[0])


def test_train_images_on_disk_give_the_same_weights(uninterrupted_run, tmp_path):
    streamed = model_fixtures.make_image_set(20, memory_limit=100, scratch=tmp_path)
    learner = model_fixtures.make_learner(
        REGULARIZED_GRID, data=model_fixtures.make_training_data(train=streamed)
    )
    train(learner, tmp_path / "state.npz")
    np.testing.assert_array_equal(model_fixtures.get_flat_weights(learner), uninterrupted_run[0])


def test_train_diverging_run_stops_early(tmp_path):
    learner = model_fixtures.make_learner(
        {"batch_norm": False}, training={"learning_rate": 1e30, "epochs": 50}
    )
    history = train(learner, tmp_path / "state.npz")
    assert history.diverged
    assert history.step < 10


@pytest.mark.slow
def test_train_gpu_path_matches_the_cpu_and_checkpoint_is_portable(tmp_path):
    cpu_learner, compiled_learner = (
        model_fixtures.make_learner({"regularization": "decay"}, device=device)
        for device in (model_fixtures.CPU, model_fixtures.GPU_PATH)
    )
    for learner in (cpu_learner, compiled_learner):
        train(learner, tmp_path / "unused.npz")
    np.testing.assert_allclose(
        model_fixtures.get_flat_weights(compiled_learner),
        model_fixtures.get_flat_weights(cpu_learner),
        atol=1e-4,
    )
    checkpoint.Checkpoint(tmp_path / "moved.npz", compiled_learner.variables).save("")
    checkpoint.Checkpoint(tmp_path / "moved.npz", cpu_learner.variables).restore()
    np.testing.assert_array_equal(
        model_fixtures.get_flat_weights(cpu_learner),
        model_fixtures.get_flat_weights(compiled_learner),
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_train_gpu_path_learns_in_mixed_precision(precision, tmp_path):
    grid = {"augmentation": "light", "regularization": "decay+dropout"}
    learner = model_fixtures.make_learner(
        grid,
        device=model_fixtures.GPU_PATH,
        training={"precision": precision, "epochs": 30},
        # A shift by a whole pixel would move the band that determines the class.
        augmentations={"light": {"interpolation": "bilinear"}},
        regularizers={"decay": {"strength": 5e-4}},
    )
    assert learner.network.layers[2].compute_dtype == precision.removeprefix("mixed_")
    history = train(learner, tmp_path / "state.npz")
    assert not history.diverged
    assert model_fixtures.compute_validation_accuracy(learner) > 0.9
