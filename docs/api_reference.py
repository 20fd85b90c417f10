"""Builds the API reference from the signatures and docstrings of augreg's public names."""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from augreg.pipeline import api

PUBLIC_NAMES = {
    "augreg.pipeline.api": api.__all__,
    "augreg.pipeline.graph": ["create_pipeline"],
    "augreg.components.production": ["run_fn"],
    "augreg.kubeflow.compiler": ["compile_study"],
    "augreg.kubeflow.submit": ["submit"],
    "augreg.models.regularizers.base": ["Regularizer"],
    "augreg.models.networks.layers": ["Adaptive", "BatchNorm", "Conv", "Tap"],
}


def format_signature(function: Any) -> str:
    """Return the parameters of `function` without annotations or callable defaults."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"=<function .*? at 0x\w+>", "=...", text)


def format_docstring(member: Any) -> str:
    """Return the docstring as Markdown, with a list for each section such as `Args:`."""
    text = re.sub(r"\n {8}", " ", inspect.cleandoc(member.__doc__ or ""))
    text = re.sub(r"(?m)^(Args|Returns|Raises|Yields|Attributes):$", r"**\1**\n", text)
    return re.sub(r"(?m)^ {4}", "", re.sub(r"(?m)^ {4}(\*?\w+): ", r"- `\1`: ", text))


def iter_sections(name: str, member: Any) -> Iterator[str]:
    """Yield the heading and the text of a function, or of a class and its documented methods."""
    function = vars(member).get("__init__") if inspect.isclass(member) else member
    yield f"### `{name}{format_signature(function) if function else ''}`"
    yield format_docstring(member)
    for method_name, method in vars(member).items() if inspect.isclass(member) else ():
        if inspect.isfunction(method) and method.__doc__ and not method_name.startswith("_"):
            yield f"#### `{method_name}{format_signature(method)}`"
            yield format_docstring(method)


def iter_api_sections() -> Iterator[str]:
    """Yield the Markdown blocks of the page."""
    yield "[Results](../results.md) and [Extending](../extending.md) have examples."
    for module_name, names in PUBLIC_NAMES.items():
        yield f"## `{module_name}`"
        for name in names:
            yield from iter_sections(name, getattr(importlib.import_module(module_name), name))
