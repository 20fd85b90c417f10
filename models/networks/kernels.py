"""Distinguishes the kernels of convolutions and dense layers from a network's other weights."""

import re
from collections import defaultdict
from collections.abc import Iterator

import keras

_OTHER_WEIGHT_NAME = re.compile(
    r"embed|position|token|bias|gamma|beta|(^|_)(pos|cls)(_|$)", re.IGNORECASE
)


def find_kernels(network: keras.Model) -> list[keras.Variable]:
    """Return the trainable weights of rank 2 or more, except those named as something else.

    Rank alone would include position embeddings, class tokens and the biases of attention. A weight
    has two names, of which either counts: its own, and that of the layer's attribute that holds it.
    A matrix with any other name is a kernel, so that decay never silently skips a plug-in's layer.
    """
    names: dict[int, str] = defaultdict(str)
    for attribute, variable in _iter_variable_attributes(network, set()):
        names[id(variable)] += f"_{attribute}"

    return [
        weight
        for weight in network.trainable_weights
        if len(weight.shape) > 1 and is_kernel_name(weight.name + names[id(weight)])
    ]


def is_kernel_name(name: str) -> bool:
    """Return whether a matrix with this name counts as a kernel."""
    return "kernel" in name or not _OTHER_WEIGHT_NAME.search(name)


def _iter_variable_attributes(
    layer: keras.Layer, visited: set[int]
) -> Iterator[tuple[str, keras.Variable]]:
    """Yield each variable of `layer` and its sublayers, with the name of its attribute."""
    visited.add(id(layer))
    for attribute, value in vars(layer).items():
        members = value.values() if isinstance(value, dict) else value
        for member in members if isinstance(value, dict | list | tuple) else [value]:
            if isinstance(member, keras.Variable):
                yield attribute, member
            elif isinstance(member, keras.Layer) and id(member) not in visited:
                yield from _iter_variable_attributes(member, visited)
