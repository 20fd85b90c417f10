"""Converts a frozen graph with TensorFlow's TFLite converter, and runs the result."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from augreg.models.serving.frozen_graph import FrozenGraph
from augreg.schemas.records.model_card import IMAGES_INPUT, PROBABILITIES_OUTPUT


def write_tflite(frozen: FrozenGraph, metadata: Mapping[str, str], path: Path) -> None:
    """Write `frozen` to `path` as a TFLite model of built-in ops, with `metadata` entries."""

    def predict(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        weights = {name: tf.constant(values) for name, values in frozen.weights.items()}
        return {PROBABILITIES_OUTPUT: frozen.build_ops(pixels, weights)}

    function = tf.function(predict, autograph=False).get_concrete_function(frozen.input_spec)
    # With an object to attach the function to, the converter keeps the input and output names.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    model = flatbuffer_utils.convert_bytearray_to_object(converter.convert())
    for name, value in metadata.items():
        entry, buffer = schema.MetadataT(), schema.BufferT()
        entry.name, entry.buffer = name, len(model.buffers)
        buffer.data = np.frombuffer(value.encode(), np.uint8)
        model.metadata.append(entry)
        model.buffers.append(buffer)
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))


class TflitePredictor:
    """Computes class probabilities with a TFLite file."""

    def __init__(self, path: Path) -> None:
        # TensorFlow recommends the separate LiteRT package, which has the same interpreter.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self._runner = tf.lite.Interpreter(str(path)).get_signature_runner()

    def predict_plain(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the probabilities (N, classes) of uint8 images (N, H, W, C)."""
        return np.asarray(self._runner(**{IMAGES_INPUT: pixels})[PROBABILITIES_OUTPUT])
