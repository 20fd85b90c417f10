"""Converts a frozen graph to ONNX with tf2onnx."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from tf2onnx import tfonnx
from tf2onnx.handler import tf_op

from augreg.models.serving.frozen_graph import FrozenGraph
from augreg.schemas.records.model_card import IMAGES_INPUT, PROBABILITIES_OUTPUT

_OPSET = 17


@tf_op("Erfc")
class _Erfc:
    """Converts the op behind the exact GELU, for which tf2onnx has no handler, to 1 - erf(x)."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def write_onnx(frozen: FrozenGraph, metadata: Mapping[str, str], path: Path) -> None:
    """Write `frozen` to `path` as an ONNX model of standard ops, with `metadata` as properties."""
    model = _convert_graph(frozen)
    # The basic level folds constants and removes transposes, and is independent of the hardware.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.add_session_config_entry("session.disable_prepacking", "1")
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    model = onnx.load_model_from_string(path.read_bytes())
    # ONNX Runtime declares all its operator sets, which another runtime may reject.
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", _OPSET))
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "N"
    onnx.helper.set_model_props(model, dict(metadata))
    path.write_bytes(model.SerializeToString())


def _convert_graph(frozen: FrozenGraph) -> onnx.ModelProto:
    """Convert with the weights as inputs, then bind them: tf2onnx copies constants in each pass."""
    with tf.Graph().as_default() as graph:
        pixels = tf.compat.v1.placeholder(tf.uint8, frozen.input_spec.shape)
        weights = {
            name: tf.compat.v1.placeholder(values.dtype, values.shape, "weight")
            for name, values in frozen.weights.items()
        }
        probabilities = tf.identity(frozen.build_ops(pixels, weights))
    model: onnx.ModelProto = tfonnx.process_tf_graph(
        graph,
        opset=_OPSET,
        input_names=[tensor.name for tensor in (pixels, *weights.values())],
        output_names=[probabilities.name],
        tensors_to_rename={pixels.name: IMAGES_INPUT, probabilities.name: PROBABILITIES_OUTPUT},
    ).make_model("")
    del model.graph.input[1:]
    for name, tensor in weights.items():
        initializer = onnx.numpy_helper.from_array(np.asarray(frozen.weights[name]), tensor.name)
        model.graph.initializer.append(initializer)
    return model
