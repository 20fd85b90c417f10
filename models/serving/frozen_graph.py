"""Rebuilds a SavedModel's `serving_default` as a float32 graph that the converters accept.

The source is the SavedModel, not the Keras network, so a pushed model of any release converts
without its plugins or pretrained weights. TensorFlow's own freezing runs Grappler several times,
which takes longer than the rest of a push.
"""

import graphlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

from augreg.models.serving.einsum import lower_einsum
from augreg.models.serving.predictor import PLAIN_SIGNATURE
from augreg.models.serving.session import ServingSession
from augreg.schemas.records.model_card import IMAGES_INPUT, PROBABILITIES_OUTPUT

_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
# In inference, output i of each of these is its input i.
_IDENTITY_OPS = ("Identity", "IdentityN", "EnsureShape", "StopGradient", "ReadVariableOp")
_HALF_TYPES = (tf.float16.as_datatype_enum, tf.bfloat16.as_datatype_enum)


class _TensorId(NamedTuple):
    node_name: str
    output_index: int


class _InlinedGraph:
    """The data flow of a GraphDef, without function calls, identities and control edges."""

    def __init__(self, graph_def: tf.compat.v1.GraphDef) -> None:
        self.nodes: dict[str, tf.compat.v1.NodeDef] = {}
        self._functions = {item.signature.name: item for item in graph_def.library.function}
        self._inputs: dict[str, list[_TensorId]] = {}
        self._aliases: dict[_TensorId, _TensorId] = {}
        self._add_nodes(graph_def, "")

    def resolve_tensor(self, tensor: _TensorId) -> _TensorId:
        """Return the tensor of which `tensor` is an alias. Calls are inlined on demand."""
        while True:
            node = self.nodes[tensor.node_name]
            if tensor in self._aliases:
                tensor = self._aliases[tensor]
            elif node.op in _IDENTITY_OPS:
                tensor = self._inputs[tensor.node_name][tensor.output_index]
            elif node.op in _CALL_OPS:
                self._inline_call(tensor.node_name)
            else:
                return tensor

    def sort_dependencies(self, output: _TensorId) -> dict[str, list[_TensorId]]:
        """Return the inputs of each node that `output` depends on, in topological order."""
        inputs: dict[str, list[_TensorId]] = {}
        pending = [output.node_name]
        while pending:
            if (name := pending.pop()) not in inputs:
                input_count = 1 if _get_static_reshape(self.nodes[name]) else None
                inputs[name] = list(map(self.resolve_tensor, self._inputs[name][:input_count]))
                pending += [tensor.node_name for tensor in inputs[name]]
        producers = {name: [tensor.node_name for tensor in inputs[name]] for name in inputs}
        return {name: inputs[name] for name in graphlib.TopologicalSorter(producers).static_order()}

    def _add_nodes(self, graph_def: tf.compat.v1.GraphDef, prefix: str) -> None:
        for node in graph_def.node:
            self.nodes[prefix + node.name] = node
            self._inputs[prefix + node.name] = [
                _parse_tensor_name(prefix + name) for name in node.input if name[0] != "^"
            ]

    def _inline_call(self, name: str) -> None:
        function, prefix = self._functions[self.nodes[name].attr["f"].func.name], f"{name}>"
        graph_def, tensor_names = function_def_to_graph_def(function)
        self._add_nodes(graph_def, prefix)
        for argument, tensor in zip(function.signature.input_arg, self._inputs[name], strict=True):
            self._aliases[_TensorId(prefix + argument.name, 0)] = tensor
        for index, result in enumerate(function.signature.output_arg):
            tensor_name = prefix + tensor_names[function.ret[result.name]]
            self._aliases[_TensorId(name, index)] = _parse_tensor_name(tensor_name)


class FrozenGraph:
    """The ops from uint8 images to probabilities, without assertions and string outputs.

    Attributes:
        input_spec: The shape, dtype and name of the images.
        weights: The value of each variable that the ops read, by its name.
    """

    def __init__(self, model: ServingSession) -> None:
        signature = model.meta_graph.signature_def[PLAIN_SIGNATURE]
        images, output = signature.inputs[IMAGES_INPUT], signature.outputs[PROBABILITIES_OUTPUT]
        self.input_spec = tf.TensorSpec(tf.TensorShape(images.tensor_shape), tf.uint8, IMAGES_INPUT)
        graph = _InlinedGraph(model.meta_graph.graph_def)
        self._nodes, self._input = graph.nodes, _parse_tensor_name(images.name)
        with model.session.graph.as_default():  # inlining looks up nested functions there
            self._output = graph.resolve_tensor(_parse_tensor_name(output.name))
            self._dependencies = graph.sort_dependencies(self._output)
            reads = {
                name: tf.raw_ops.ReadVariableOp(
                    resource=model.session.graph.get_tensor_by_name(f"{name}:0"),
                    dtype=self._nodes[name].attr["dtype"].type,
                )
                for name in self._dependencies
                if self._nodes[name].op == "VarHandleOp"
            }
        self.weights: dict[str, NDArray[Any]] = model.session.run(reads)

    def build_ops(self, pixels: tf.Tensor, weights: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Add the ops to the default graph, and return the probabilities (N, classes).

        Args:
            pixels: A tensor that matches `input_spec`.
            weights: A constant or a placeholder for each entry of `self.weights`.
        """
        outputs = {name: [tensor] for name, tensor in weights.items()}
        outputs[self._input.node_name] = [pixels]
        for name, tensors in self._dependencies.items():
            if name not in outputs:
                inputs = [outputs[producer][index] for producer, index in tensors]
                outputs[name] = _rebuild_node(self._nodes[name], inputs)
        return outputs[self._output.node_name][self._output.output_index]


def _parse_tensor_name(name: str) -> _TensorId:
    node_name, _, index = name.partition(":")
    return _TensorId(node_name, int(index or 0))


def _get_static_reshape(node: tf.compat.v1.NodeDef) -> list[int] | None:
    """Return the output shape of a Reshape if at most one size is unknown, which is then -1."""
    if node.op != "Reshape" or "_output_shapes" not in node.attr:
        return None
    shape = [dimension.size for dimension in node.attr["_output_shapes"].list.shape[0].dim]
    return shape if shape and shape.count(-1) <= 1 else None


def _rebuild_node(node: tf.compat.v1.NodeDef, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Add the float32 equivalent of `node` to the current graph, and return its outputs."""
    if node.op == "Const":
        values, dtype = tf.make_ndarray(node.attr["value"].tensor), node.attr["dtype"].type
        return [tf.constant(values.astype(np.float32) if dtype in _HALF_TYPES else values)]
    if shape := _get_static_reshape(node):
        return [tf.reshape(inputs[0], shape)]
    if node.op == "Einsum" and len(inputs) == 2:
        product = lower_einsum(node.attr["equation"].s.decode(), *inputs)
        if product is not None:
            return [product]
    float32 = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
    attributes = {
        name: float32 if value.type in _HALF_TYPES else value
        for name, value in node.attr.items()
        if not name.startswith("_")
    }
    if node.op == "Cast" and attributes["SrcT"] == attributes["DstT"]:
        return inputs
    graph = tf.compat.v1.get_default_graph()
    return list(graph.create_op(node.op, inputs, attrs=attributes).outputs)
