"""Training on a simulated GPU. The `gpu` fixture also fails a test for a host op in a loop."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from augreg.models import hardware
from augreg.models.datasets import FeatureSet, TrainingData
from augreg.models.device import get_training_device
from augreg.models.regularizers.base import Regularizer
from augreg.models.training.checkpoint import Checkpoint
from augreg.models.training.learner_cache import create_learner, get_or_create_learner
from augreg.models.training.loop import train
from augreg.models.training.tuning import CellTuner
from augreg.schemas.errors import InputError
from augreg.schemas.parts.augmentations import AUGMENTATIONS
from augreg.schemas.parts.regularizers import REGULARIZERS
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import load_study
from tests.gpu.kernel_registry import find_host_ops
from tests.gpu.simulation import simulate_gpu
from tests.models import model_fixtures


class StepCounter(Regularizer):
    def prepare(self, network, data, draws):
        self._step_count = tf.Variable(0, name="step_count")

    def penalty(self, step, draws):
        return 0 * tf.cast(self._step_count.assign_add(1), tf.float32)


def run_one_step(learner, batch_size=8):
    return learner.run_train_steps(0, [np.arange(batch_size)], [0.01])


def test_learner_first_demo_cell_takes_a_step(gpu):
    learner = create_learner(
        expand_grid(load_study("demo"))[0].training,
        model_fixtures.make_training_data(),
        get_training_device(),
    )
    before = model_fixtures.get_flat_weights(learner)
    assert np.isfinite(run_one_step(learner)).all()
    assert not np.array_equal(model_fixtures.get_flat_weights(learner), before)


@pytest.mark.slow
def test_learner_augmentation_draws_match_the_cpu():
    def augment(device):
        learner = model_fixtures.make_learner(
            {"augmentation": "heavier", "seed": 2**31 - 1}, device=device
        )
        rows = np.arange(8)
        return learner.augment_batch(learner.data.train.take(rows), rows % 3, 5)[0].numpy()

    expected = augment(model_fixtures.CPU)
    with simulate_gpu():
        np.testing.assert_array_equal(augment(get_training_device()), expected)


def test_learner_int32_plugin_variable_is_named_in_the_error(gpu):
    regularizers = {"counter": {"kind": f"{__name__}:StepCounter", "strength": 1}}
    grid = {"regularization": "counter"}
    with pytest.raises(InputError, match="'step_count' has dtype int32"):
        model_fixtures.make_learner(grid, device=get_training_device(), regularizers=regularizers)


def create_learner_with_every_plugin(directory, **settings):
    anchor = model_fixtures.make_learner()
    model = model_fixtures.export_model(anchor.network, anchor.training, directory / "anchor")
    return model_fixtures.make_learner(
        {"augmentation": "+".join(AUGMENTATIONS), "regularization": "+".join(REGULARIZERS)},
        data=model_fixtures.make_training_data(train=model_fixtures.make_image_set(16)),
        device=get_training_device(),
        training=settings,
        regularizers={"tied": {"model": str(model)}},
    )


@pytest.mark.slow
def test_train_every_augmentation_and_regularizer_stays_on_the_device(gpu, tmp_path):
    # Loss scaling skips the first steps, until the scale has adapted.
    settings = {"precision": "mixed_float16", "optimizer": "adamw", "epochs": 8}
    learner = create_learner_with_every_plugin(tmp_path, **settings)
    gpu.functions.clear()  # Loading the anchor reads files, on the host.
    before = model_fixtures.get_flat_weights(learner)
    assert not train(learner, tmp_path / "state.npz").diverged
    assert not np.array_equal(model_fixtures.get_flat_weights(learner)[:36], before[:36])
    assert not gpu.find_host_ops()


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["tensorfloat32", "mixed_bfloat16"])
def test_learner_every_plugin_has_a_gpu_kernel_in_each_precision(gpu, tmp_path, precision):
    learner = create_learner_with_every_plugin(tmp_path, precision=precision, optimizer="sgd")
    assert not find_host_ops(learner._steps_function.get_concrete_function())


@pytest.mark.slow
def test_checkpoint_restored_learner_continues_with_the_same_numbers(gpu, tmp_path):
    training = model_fixtures.make_training_config(
        {"regularization": "dropout"}, training={"optimizer": "adamw"}
    )
    original, restored = (
        create_learner(training, model_fixtures.make_training_data(), get_training_device())
        for _ in range(2)
    )
    run_one_step(original)
    Checkpoint(tmp_path / "state.npz", original.variables).save("")
    Checkpoint(tmp_path / "state.npz", restored.variables).restore()
    assert run_one_step(restored) == run_one_step(original)
    np.testing.assert_array_equal(
        model_fixtures.get_flat_weights(restored), model_fixtures.get_flat_weights(original)
    )


@pytest.mark.slow
def test_train_linear_probe_learns_from_stored_features(gpu, backbones, tmp_path):
    labels = np.arange(64) % 3
    features = np.random.default_rng(0).normal(np.eye(3, 8)[labels, None], 0.2, (64, 2, 8))
    data = TrainingData(FeatureSet([features.astype(np.float32)], labels), ("a", "b", "c"))
    training = model_fixtures.make_training_config(
        {"network": "frozen", "regularization": "decay+dropout"},
        networks={"frozen": {"kind": "pretrained", "source": str(backbones["dinov2"])}},
    )
    learner = create_learner(training, data, get_training_device())
    train(learner, tmp_path / "state.npz")
    assert learner.compute_metrics(data.train)["accuracy"] > 0.9
    assert not gpu.find_host_ops()


@pytest.mark.slow
def test_tuner_trials_share_one_trace(gpu, tmp_path):
    training = model_fixtures.make_training_config(
        {"network": "allcnn-shallower", "regularization": "decay"},
        training={"width": 0.05, "epochs": 1, "learning_rate": {"min": 0.01, "max": 0.1}},
        regularizers={"decay": {"strength": {"min": 1e-4, "max": 1e-2}}},
        tuning={"trials": 3},
    )
    data = model_fixtures.make_training_data(train=model_fixtures.make_image_set(16))
    tuner = CellTuner(
        training, data, get_training_device(), state=tmp_path, scratch=tmp_path / "scratch"
    )
    tuner.search()
    assert len(tuner.oracle.trials) == 3
    assert sum(b"run_steps" in name for name in gpu.functions) == 1


def create_wide_network(images, class_count, *, batch_norm, width):
    """Return the logits of a network with 25 million weights, as many as ResNet-50 has."""
    hidden = keras.layers.Flatten()(images)
    for _ in range(2):
        hidden = keras.layers.Dense(5000, kernel_initializer="zeros")(hidden)
    return keras.layers.Dense(class_count)(hidden)


@pytest.mark.slow
def test_get_or_create_learner_large_network_is_reused_across_seeds_and_folds(gpu):
    def get_learner(seed, image_count):
        training = model_fixtures.make_training_config(
            {"network": "wide", "regularization": "decay", "seed": seed},
            networks={"wide": {"kind": f"{__name__}:create_wide_network"}},
            training={"epochs": 100},
        )
        data = model_fixtures.make_training_data(train=model_fixtures.make_image_set(image_count))
        learner = get_or_create_learner(
            training.model_copy(update={"shares_graph": True}), data, get_training_device()
        )
        return learner, learner.training.regularizers[0].strength

    (first, first_strength), (second, second_strength) = get_learner(0, 16), get_learner(1, 17)
    assert second is first
    assert second_strength != first_strength


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "expected"), [("float32", "HIGHEST"), ("tensorfloat32", "DEFAULT")]
)
def test_learner_precision_determines_the_compiled_convolutions(gpu, precision, expected):
    learner = model_fixtures.make_learner(
        device=get_training_device(), training={"precision": precision}
    )
    pixels, labels = learner.data.train.take(np.arange(8)), tf.zeros(8, tf.int64)
    arguments = pixels, labels, pixels, tf.constant(0, tf.int64), tf.constant(0.1)
    program = learner._step_function.experimental_get_compiler_ir(*arguments)("stablehlo")
    convolutions = [line for line in program.splitlines() if "stablehlo.convolution" in line]
    assert convolutions
    assert all(f"precision {expected}" in line for line in convolutions)


@pytest.mark.parametrize("capability", [(7, 0), (10, 0), (12, 0)])
def test_get_training_device_unsupported_compute_capability_raises(capability):
    expected = rf"compute capability {capability[0]}\.{capability[1]}"
    with (
        simulate_gpu(hardware.Gpu("GPU", capability, 2**34)),
        pytest.raises(InputError, match=expected),
    ):
        get_training_device()
