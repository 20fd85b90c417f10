"""Predicts with an exported model."""

import hashlib
from functools import partial
from pathlib import Path

import tensorflow as tf

from augreg.models.device import Device, get_visible_device, set_matmul_precision
from augreg.models.graph_cache import GraphCache
from augreg.models.inference import BatchPadder, get_inference_batch_size
from augreg.models.model_io import Floats
from augreg.models.serving.tta import compute_image_seeds
from augreg.schemas.migrations import read_model_card

PLAIN_SIGNATURE = "serving_default"
TTA_SIGNATURE = "tta"
# The equivalent signatures with Winograd convolutions, in models for which those are faster.
CPU_SIGNATURES = {PLAIN_SIGNATURE: "cpu", TTA_SIGNATURE: "cpu_tta"}
# The attributes that hold those two signatures' numerical parts, which XLA can compile.
PLAIN_FUNCTION = "predict_plain"
TTA_FUNCTION = "predict_tta"
GRAPH_FILE = "saved_model.pb"
VARIABLES = "variables/variables"

_graphs = GraphCache["_LoadedGraph"](4)


class Predictor:
    """Computes class probabilities with the graph of an exported SavedModel.

    With `shares_graph`, a model whose graph is already loaded only reads its variables into that
    graph. Such a predictor is valid until the next one is created.
    """

    def __init__(self, model_directory: Path, *, shares_graph: bool = False) -> None:
        self.card = read_model_card(model_directory)
        training, device = self.card.training, get_visible_device()
        set_matmul_precision(training.precision)
        shape = self.card.preparation.shape
        self.batch_size = get_inference_batch_size(device, shape, training.image_size)
        if not shares_graph:
            self._graph = _LoadedGraph(model_directory, device)
            return
        key = (
            hashlib.sha256((model_directory / GRAPH_FILE).read_bytes()).digest(),
            training.precision,
            device,
        )
        if graph := _graphs.get(key):
            graph.read_variables(model_directory)
        else:
            graph = _LoadedGraph(model_directory, device)
            _graphs.put(key, graph)
        self._graph = graph

    def predict_plain(self, pixels: tf.Tensor) -> Floats:
        """Return the probabilities (N, classes) of uint8 images (N, H, W, C), without TTA."""
        return self._graph.padder.call(self._graph.predict_plain, pixels)

    def predict_tta(self, pixels: tf.Tensor, view_count: int) -> Floats:
        """Return the probabilities (N, classes), averaged over `view_count` augmented views."""
        return self._graph.padder.call(
            partial(self._graph.predict_tta, tf.constant(view_count)), pixels
        )


class _LoadedGraph:
    """A loaded SavedModel, with its functions compiled on a GPU."""

    def __init__(self, model_directory: Path, device: Device) -> None:
        self._root, self._device = tf.saved_model.load(model_directory), device
        self.padder = BatchPadder(device)
        # Models of releases 0.1 and 0.2 have only their signatures.
        self._compiled = {
            name: tf.function(getattr(self._root, name).__call__, autograph=False, jit_compile=True)
            for name in (PLAIN_FUNCTION, TTA_FUNCTION)
            if device.compile_step and hasattr(self._root, name)
        }

    def read_variables(self, model_directory: Path) -> None:
        tf.train.Checkpoint(self._root).read(
            str(model_directory / VARIABLES)
        ).assert_nontrivial_match()

    def predict_plain(self, pixels: tf.Tensor) -> tf.Tensor:
        if self._compiled:
            return self._compiled[PLAIN_FUNCTION](pixels)
        return self._call_signature(PLAIN_SIGNATURE, images=pixels)

    def predict_tta(self, view_count: tf.Tensor, pixels: tf.Tensor) -> tf.Tensor:
        if self._compiled:
            return self._compiled[TTA_FUNCTION](pixels, compute_image_seeds(pixels), view_count)
        return self._call_signature(TTA_SIGNATURE, images=pixels, views=view_count)

    def _call_signature(self, name: str, **inputs: tf.Tensor) -> tf.Tensor:
        signatures = self._root.signatures
        if CPU_SIGNATURES[name] in signatures and not self._device.compile_step:
            name = CPU_SIGNATURES[name]
        return signatures[name](**inputs)["probabilities"]
