"""Finds the ops of a traced graph that TensorFlow cannot run on a GPU. It needs no GPU."""

import functools
import math
from typing import NamedTuple

from tensorflow.python.framework import kernels, op_def_registry

GPU, XLA_GPU = ("GPU", "DEFAULT"), ("XLA_GPU_JIT",)
# These ops compute nothing. Their subgraphs and consumers are checked.
STRUCTURAL_OPS = {"Const", "Identity", "IdentityN", "NoOp", "Placeholder", "PlaceholderWithDefault"}
# Shapes, indices and seeds are int32 tensors that belong on the host, and none is larger than this.
MAX_METADATA_ELEMENTS = 16


class HostOp(NamedTuple):
    type: str
    name: str
    in_loop: bool


@functools.cache
def get_kernels(op_type):
    return list(kernels.get_registered_kernels_for_op(op_type).kernel)


def find_kernel(op_type, dtypes_by_attribute, device_types=GPU):
    """Return a kernel that accepts the dtypes (lists of enum values, by attribute), or None."""
    for kernel in get_kernels(op_type):
        if kernel.device_type in device_types and all(
            set(dtypes_by_attribute.get(constraint.name, ()))
            <= set(constraint.allowed_values.list.type)
            for constraint in kernel.constraint
        ):
            return kernel
    return None


def find_host_ops(concrete_function):
    """Return each op that has no GPU kernel for its dtype, or computes its data in host memory."""
    graph = concrete_function.graph.as_graph_def(add_shapes=True)
    functions = {function.signature.name: function for function in graph.library.function}

    def visit_nodes(nodes, is_compiled, in_loop):
        for node in nodes:
            callees = [functions[name] for name in get_callee_names(node)]
            for callee in callees:
                yield from visit_nodes(
                    callee.node_def,
                    is_compiled or requires_compilation(node) or requires_compilation(callee),
                    in_loop or node.op.endswith("While"),
                )
            if not callees and node.op not in STRUCTURAL_OPS and is_on_host(node, is_compiled):
                # XLA fails on such an op, wherever it is.
                yield HostOp(node.op, node.name, in_loop or is_compiled)

    return set(visit_nodes(graph.node, requires_compilation(concrete_function.function_def), False))


def get_callee_names(node):
    functions = [
        function for value in node.attr.values() for function in (value.func, *value.list.func)
    ]
    return [function.name for function in functions if function.name]


def requires_compilation(node_or_function):
    return "_XlaMustCompile" in node_or_function.attr and node_or_function.attr["_XlaMustCompile"].b


def is_on_host(node, is_compiled):
    dtypes = {
        name: [*filter(None, [value.type]), *value.list.type] for name, value in node.attr.items()
    }
    kernel = find_kernel(node.op, dtypes, XLA_GPU if is_compiled else GPU)
    if not kernel or is_compiled:
        return not kernel
    outputs = {output.name for output in op_def_registry.get(node.op).output_arg}
    shapes = node.attr["_output_shapes"].list.shape
    return outputs <= set(kernel.host_memory_arg) and not all(map(is_metadata, shapes))


def is_metadata(shape):
    sizes = [dimension.size for dimension in shape.dim]
    return min(sizes, default=0) >= 0 and math.prod(sizes) <= MAX_METADATA_ELEMENTS
