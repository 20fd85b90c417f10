"""A tiny, smooth network and tiny data, for tests of the training step."""

import tempfile
from pathlib import Path

import keras
import numpy as np

from augreg.models.datasets import ImageSet, TrainingData
from augreg.models.device import Device
from augreg.models.model_io import save_trained_model
from augreg.models.networks.layers import BatchNorm, Conv, Tap
from augreg.models.serving.export import export_saved_model
from augreg.models.training.learner import Learner
from augreg.schemas.records.model_card import ModelCard
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid

SHAPE = (6, 6, 1)
NETWORKS = {"tiny": {"kind": f"{__name__}:build_tiny_network"}}
CPU = Device("CPU")
GPU_PATH = Device("GPU code path", compile_step=True, steps_per_call=2)


def build_tiny_network(images, class_count, *, batch_norm, width):
    x = Conv(4, 3)(images)
    x = Tap("hidden")(keras.layers.Activation("tanh")(BatchNorm()(x) if batch_norm else x))
    x = x + Tap("branch", depth=0.5)(Conv(4, 1)(Tap("dropout")(x)))
    return keras.layers.Dense(class_count)(keras.layers.Flatten()(Tap("features")(x)))


def make_image_set(image_count, seed=0, **options):
    """Return random images in which class k has a bright band in rows 2k and 2k + 1."""
    labels = np.arange(image_count) % 3
    pixels = np.random.default_rng(seed).integers(20, 150, (image_count, *SHAPE), np.uint8)
    pixels[np.arange(6) // 2 == labels[:, None]] += 60
    return ImageSet([(pixels, labels, np.arange(image_count))], SHAPE, **options)


def make_training_data(**overrides):
    defaults = {
        "train": make_image_set(20),
        "validation": make_image_set(12, 1),
        "unlabelled": make_image_set(9, 2),
    }
    return TrainingData(classes=("a", "b", "c"), **defaults | overrides)


def make_training_config(grid=None, **study):
    study = {
        "name": "tiny",
        "data": {"source": "tiny"},
        "networks": NETWORKS,
        "grid": {"network": "tiny", "train_percent": 50} | (grid or {}),
        "training": {"epochs": 4, "batch_size": 8, "learning_rate": 0.1}
        | study.pop("training", {}),
    } | study
    [cell] = expand_grid(Study.model_validate(study))
    return cell.training


def make_learner(grid=None, *, data=None, device=CPU, **study):
    return Learner(make_training_config(grid, **study), data or make_training_data(), device)


def get_flat_weights(learner):
    return np.concatenate([np.ravel(weight) for weight in learner.network.get_weights()])


def compute_validation_accuracy(learner):
    images = learner.data.validation
    predicted = np.argmax(learner.network(images.take(np.arange(len(images))).numpy() / 255), 1)
    return (predicted == images.labels).mean()


def make_model_card(training, shape):
    height, width, channels = shape
    preprocessing = PreprocessingConfig(
        height=height, width=width, channels=channels, fit="pad", value_range=(0, 1)
    )
    return ModelCard(classes=tuple("abc"), preparation=preprocessing, training=training)


def export_model(network, training, directory, running_statistics=(), temperature=1.0):
    with tempfile.TemporaryDirectory() as trained_directory:
        card = make_model_card(training, network.input.shape[1:])
        save_trained_model(Path(trained_directory), network, card, running_statistics)
        export_saved_model(Path(trained_directory), directory, temperature)
    return directory
