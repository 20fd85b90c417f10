"""Reads and writes the weights and the model card of a trained network."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from augreg.models.networks.kernels import is_kernel_name
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.model_card import MODEL_CARD_FILE, ModelCard

WEIGHTS_FILE = "weights.npz"
# The batch normalization statistics from training, in a model whose statistics were recalibrated.
RUNNING_STATISTICS_FILE = "assets.extra/running_statistics.npz"
# The attributes of an exported SavedModel's root object that list its variables.
WEIGHTS_ATTRIBUTE = "network_weights"
KERNELS_ATTRIBUTE = "network_kernels"

Floats = NDArray[np.float32]


def save_trained_model(
    directory: Path,
    network: keras.Model,
    card: ModelCard,
    running_statistics: Sequence[Floats] = (),
) -> None:
    """Write the network's weights and its model card to `directory`.

    Args:
        directory: The output directory, which is created if necessary.
        network: The trained network.
        card: The model card.
        running_statistics: The batch normalization statistics from before recalibration. They are
            written only if the card's training has `refresh_batch_norm`.
    """
    write_model_card(directory, card)
    np.savez(directory / WEIGHTS_FILE, *network.get_weights())
    if card.training.refresh_batch_norm:
        np.savez(directory / RUNNING_STATISTICS_FILE, *running_statistics)


def save_trained_head(directory: Path, weights: Sequence[np.ndarray], card: ModelCard) -> None:
    """Write the weights of a head of `grid.head`, and its model card, to `directory`."""
    write_model_card(directory, card)
    np.savez(directory / WEIGHTS_FILE, *weights)


def write_model_card(directory: Path, card: ModelCard) -> None:
    """Write `card` into the model in `directory`, which is created if necessary."""
    (directory / MODEL_CARD_FILE).parent.mkdir(parents=True, exist_ok=True)
    (directory / MODEL_CARD_FILE).write_bytes(card.model_dump_json(indent=1).encode())


def read_arrays(path: Path) -> list[Floats]:
    """Return the arrays of an .npz file, in the order in which they were written."""
    with np.load(path) as archive:
        return list(archive.values())


def read_exported_weights(model_directory: Path) -> list[np.ndarray]:
    """Return all weights of an exported SavedModel, in the network's order."""
    return [
        variable.numpy()
        for variable in getattr(tf.saved_model.load(model_directory), WEIGHTS_ATTRIBUTE)
    ]


def read_exported_kernels(model_directory: Path) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Return the kernels in the network's order, and the classes that they were trained for."""
    # Exports of release 0.2 list position embeddings among the kernels.
    variables = getattr(tf.saved_model.load(model_directory), KERNELS_ATTRIBUTE)
    kernels = [
        variable.numpy()
        for variable in variables
        if is_kernel_name(variable.name.rpartition("/")[2])
    ]
    return kernels, read_model_card(model_directory).classes
