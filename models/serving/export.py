"""Writes a trained network as a SavedModel."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from augreg.models.factory import build_network, get_training_mode
from augreg.models.graph_cache import GraphCache
from augreg.models.model_io import (
    KERNELS_ATTRIBUTE,
    WEIGHTS_ATTRIBUTE,
    WEIGHTS_FILE,
    Floats,
    read_arrays,
    write_model_card,
)
from augreg.models.networks.kernels import find_kernels
from augreg.models.serving import predictor
from augreg.models.serving.signatures import trace_functions
from augreg.models.serving.warmup import write_warmup_requests
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.model_card import MODEL_CARD_FILE, ModelCard

_graphs = GraphCache["_ServingGraph"](4)


def export_saved_model(
    trained_directory: Path, model_directory: Path, temperature: float = 1.0
) -> None:
    """Convert a trained model into a SavedModel.

    Args:
        trained_directory: A directory written by `save_trained_model`.
        model_directory: The output directory.
        temperature: Calibrates the probabilities of every signature. It changes no predicted class.
    """
    card = read_model_card(trained_directory).model_copy(update={"temperature": temperature})
    graph = _graphs.get_or_create((card.graph_key, temperature), lambda: _ServingGraph(card))
    graph.write(read_arrays(trained_directory / WEIGHTS_FILE), model_directory)
    shutil.copytree(
        (trained_directory / MODEL_CARD_FILE).parent,
        (model_directory / MODEL_CARD_FILE).parent,
        dirs_exist_ok=True,
    )
    write_model_card(model_directory, card)
    write_warmup_requests(model_directory, card, graph.signature_names)


class _ServingGraph:
    """The graph of all models that differ only in their weights. It is traced only once."""

    def __init__(self, card: ModelCard) -> None:
        self._network = build_network(card.training, card.preparation.shape, len(card.classes))
        self._stored_weights = get_training_mode(card.training).get_stored_weights(self._network)
        self._signatures, numerical_functions = trace_functions(self._network, card)
        self.signature_names = tuple(self._signatures)
        self._root = tf.Module()
        for name, function in numerical_functions.items():
            setattr(self._root, name, function)
        for name, variables in (
            (WEIGHTS_ATTRIBUTE, self._network.weights),
            (KERNELS_ATTRIBUTE, find_kernels(self._network)),
            ("all_variables", self._network.variables),
        ):
            setattr(self._root, name, [variable.value for variable in variables])
        self._serialized_graph = b""

    def write(self, weights: Sequence[Floats], model_directory: Path) -> None:
        """Write a SavedModel with these weights to `model_directory`."""
        for variable, values in zip(self._stored_weights, weights, strict=True):
            variable.value.assign(values)
        if self._serialized_graph:
            tf.train.Checkpoint(self._root).write(str(model_directory / predictor.VARIABLES))
            (model_directory / predictor.GRAPH_FILE).write_bytes(self._serialized_graph)
        else:
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(self._root, str(model_directory), self._signatures, options)
            self._serialized_graph = (model_directory / predictor.GRAPH_FILE).read_bytes()
