"""Writes the pages in docs/reference from the code: `python -m docs.generate_reference`."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel
from pydantic_core import PydanticUndefined, to_jsonable_python

from augreg.pipeline import cli
from augreg.schemas.parts import specs
from augreg.schemas.parts.registry import REGISTRIES
from augreg.schemas.records.model_evaluation import ModelEvaluation
from augreg.schemas.records.pushed_version import VERSION_RECORD_FILE, VersionRecord
from augreg.schemas.records.results import Result
from augreg.schemas.records.retraining_config import RetrainingConfig
from augreg.schemas.study import config
from augreg.schemas.study.data_config import DataSettings
from augreg.schemas.study.kubeflow_config import KubeflowSettings
from docs.api_reference import iter_api_sections

OUTPUT_DIRECTORY = Path(__file__).with_name("reference")
STUDY_SECTIONS = {
    "data": DataSettings,
    "grid": config.Grid,
    "training": config.TrainingSettings,
    "tuning": config.TuningSettings,
    "evaluation": config.EvaluationSettings,
    "kubeflow": KubeflowSettings,
}
_OUTPUT_RECORDS = {
    "`augreg results --format json` or `csv`": Result,
    "`augreg evaluate --json`": ModelEvaluation,
    f"A pushed version's `{VERSION_RECORD_FILE}`": VersionRecord,
    "`augreg recipe`": RetrainingConfig,
}
_SPEC_TYPES = (
    specs.Spec,
    specs.RegularizerSpec,
    specs.AugmentationSpec,
    specs.NetworkSpec,
    specs.OptimizerSpec,
)


def format_table(column_names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [column_names, ["---"] * len(column_names), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_default(value: object) -> str:
    """Return `value` as it is written in YAML, or an empty string if it is unset or nested."""
    is_nested = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    if is_nested or value in (None, PydanticUndefined, dataclasses.MISSING, (), {}, ""):
        return ""
    if isinstance(value, tuple) and len(value) == 1:
        return format_default(value[0])
    text = json.dumps(to_jsonable_python(value)).replace('"', "")
    return "`" + re.sub(r"\d\.\d{5,}", lambda match: f"{float(match[0]):.3g}", text) + "`"


def format_fields(record_type: Any, *, with_defaults: bool = True) -> str:
    """Return a table of the `Attributes` in the docstring of a pydantic model or a dataclass.

    Raises:
        ValueError: The documented names differ from the fields. A `_tta` variant needs none.
    """
    if issubclass(record_type, BaseModel):
        defaults = {name: field.default for name, field in record_type.model_fields.items()}
    else:
        own_names = inspect.get_annotations(record_type)
        fields = dataclasses.fields(record_type)
        defaults = {field.name: field.default for field in fields if field.name in own_names}
    docstring = re.sub(r"\n {8}", " ", inspect.cleandoc(record_type.__doc__))
    descriptions = dict(re.findall(r"(?m)^ {4}(\w+): (.*)", docstring))
    if mismatched := descriptions.keys() ^ {name.removesuffix("_tta") for name in defaults}:
        raise ValueError(f"the docstring of {record_type.__name__} is wrong about {mismatched}")
    if not with_defaults:
        rows = [(f"`{name}`", text) for name, text in descriptions.items()]
        return format_table(["Field", "Meaning"], rows)
    rows = [(f"`{key}`", text, format_default(defaults[key])) for key, text in descriptions.items()]
    return format_table(["Key", "Meaning", "Default"], rows)


def format_options(spec: specs.Spec) -> str:
    """Return the options of a built-in plugin, each with its default."""
    fields = spec.options.model_fields if spec.options else {}
    defaults = {name: field.default for name, field in fields.items()} | spec.defaults
    return ", ".join(
        f"`{name}` ({text})" if (text := format_default(value)) else f"`{name}`"
        for name, value in defaults.items()
    )


def iter_study_sections() -> Iterator[str]:
    """Yield the Markdown blocks that describe the study file."""
    yield "[Studies](../studies.md) has examples. A single value needs no brackets."
    yield format_fields(config.Study)
    for name, settings_type in STUDY_SECTIONS.items():
        yield from (f"## `{name}`", format_fields(settings_type))
    for registry in REGISTRIES:
        rows = [(f"`{kind}`", format_options(spec)) for kind, spec in registry.built_in.items()]
        yield f"## `{registry.section}`"
        yield format_table(["Kind", "Options, with defaults that a recipe may replace"], rows)


def iter_commands(group: Any, prefix: str = "augreg") -> Iterator[tuple[str, Any]]:
    """Yield the full name and the Click object of every command below `group`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iter_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def iter_command_sections() -> Iterator[str]:
    """Yield the Markdown blocks that describe the commands."""
    yield (
        "Results go to standard output, and progress to standard error. The exit status is 0 on "
        "success, 1 if a cell, a step or a push failed, 2 for invalid input and 130 after Ctrl-C. "
        "`augreg --version` prints the installed version."
    )
    for name, command in iter_commands(typer.main.get_command(cli.app)):
        context = typer.Context(command, info_name=name, terminal_width=100)
        yield from (f"## `{name}`", f"```\n{command.get_help(context)}\n```")


def iter_output_sections() -> Iterator[str]:
    """Yield the Markdown blocks that describe the JSON and CSV output."""
    yield "Scores run from 0 to 1. [Results](../results.md#json) describes `verdict --json`."
    for title, record_type in _OUTPUT_RECORDS.items():
        yield from (f"## {title}", format_fields(record_type, with_defaults=False))


def iter_spec_sections() -> Iterator[str]:
    """Yield the Markdown blocks that describe the specs of plugins."""
    yield "[Extending](../extending.md#specs) has examples. Every spec has the fields of `Spec`."
    for spec_type in _SPEC_TYPES:
        yield from (f"## `{spec_type.__name__}`", format_fields(spec_type))


def build_pages() -> dict[Path, str]:
    """Return the text of each page, by path."""
    pages = {
        "study": ("The study file", iter_study_sections()),
        "commands": ("Commands", iter_command_sections()),
        "outputs": ("Output fields", iter_output_sections()),
        "specs": ("Plugin specs", iter_spec_sections()),
        "api": ("Python API", iter_api_sections()),
    }
    return {
        OUTPUT_DIRECTORY / f"{name}.md": "\n\n".join(
            [f"# {title}", "This page is generated from the code.", *filter(None, blocks)]
        )
        + "\n"
        for name, (title, blocks) in pages.items()
    }


if __name__ == "__main__":
    for path, text in build_pages().items():
        path.write_text(text)
