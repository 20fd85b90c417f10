"""Indexes a dataset, infers its settings, and writes a commented study file."""

import io
import os
import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from pydantic import ValidationError
from ruamel.yaml import YAML

from augreg.components.datasets.indexing import DatasetIndex, index_dataset
from augreg.components.datasets.layout_candidates import (
    AmbiguousLayoutError,
    InferredSetting,
    apply_inferred_settings,
    format_yaml_value,
    replace_settings,
)
from augreg.components.datasets.source_resolver import infer_layout_settings
from augreg.pipeline.scaffolding.budget_fitting import propose_study
from augreg.pipeline.storage.remote_inputs import update_source
from augreg.pipeline.storage.workspace import Workspace, WorkspaceLike, to_workspace
from augreg.pipeline.warnings import escape_control_characters
from augreg.schemas.atomic_write import write_atomically
from augreg.schemas.errors import InputError, format_validation_error
from augreg.schemas.records.dataset_summary import DatasetDiagnostic, DatasetSummary
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.study.data_config import BUILT_IN_SOURCES, DataSettings
from augreg.schemas.study_file import load_study, parse_yaml, set_nested_key
from augreg.schemas.urls import get_base_name, is_url, register_url

DEFAULT_STUDY = "study.yaml"
_DIRECTION_WORD = re.compile(r"(left|right)(wards?)?|(anti|counter)?clockwise", re.IGNORECASE)
_LINE_WIDTH = 100
_GROUP_HINT = """\
  # If several images show one patient or object, name a column or a pattern in the files' names:
  # group: '(patient[0-9]+)_'
"""


def init(
    data: str | Path,
    out: str | Path = DEFAULT_STUDY,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    settings: Sequence[str] = (),
    budget: float | None = None,
) -> DatasetSummary:
    """Index a dataset, and write a commented study that suits it and this machine.

    Args:
        data: A directory, an archive, a table or data file, a URL, or a built-in dataset's name.
        out: The study file to write. It must not exist.
        workspace: The workspace, or its directory. It caches the dataset's index.
        settings: `KEY=VALUE` overrides, as for `--set`.
        budget: The seconds that the study may take on a CPU. The default is 10 minutes.

    Returns:
        The dataset's summary. Its `notices` of kind `choice` list the inferred settings.

    Raises:
        InputError: If `out` exists, a setting is invalid, or the data cannot be read or has an
            ambiguous layout.
    """
    out, workspace = Path(out), to_workspace(workspace)
    if out.exists():
        raise InputError(f"{out} exists already. Choose another name with --out.")
    overrides = _parse_overrides(settings)
    data_overrides = {
        key.removeprefix("data."): value
        for key, value in overrides.items()
        if key.startswith("data.")
    }
    data = register_url(str(data)) if is_url(data) else data
    is_path = str(data) not in BUILT_IN_SOURCES and not is_url(data)
    source = os.path.realpath(os.path.expanduser(data)) if is_path else str(data)  # noqa: PTH111
    user_settings = _validate_data_settings(data_overrides | {"source": source})
    workspace.create()
    update_source(source)
    try:
        # An inferred `exclude` extends the user's. Every other setting of the user takes priority.
        inferred = [
            setting
            for setting in infer_layout_settings(user_settings, workspace.cache)
            if setting.key not in data_overrides or setting.key == "exclude"
        ]
        index = _index_with_settings(user_settings, inferred, workspace, skip_unreadable=True)
    except AmbiguousLayoutError as error:
        command = _format_init_command(data, out, workspace, settings, budget)
        raise InputError(error.format_question(command)) from None
    summary = index.summary
    proposal = propose_study(summary, _read_aspect_ratios(index), overrides, budget, out.parent)
    inferred += [
        setting
        for setting in (*proposal.data_settings, *_infer_image_settings(summary))
        if setting.key not in data_overrides
    ]
    text = _format_header(summary, source, out) + _format_data_settings(inferred, data_overrides)
    other_overrides = {
        key: value for key, value in overrides.items() if not key.startswith("data.")
    }
    _write_study(_apply_overrides(f"{text}\n{proposal.sections_yaml}\n", other_overrides), out)
    # Index again at the proposed image size. The run reuses that cached index.
    summary = _index_with_settings(
        user_settings, inferred, workspace, skip_unreadable=_has_unreadable_images(summary)
    ).summary
    messages = [f"{_format_setting(setting)}  # {setting.reason}" for setting in inferred]
    diagnostics = [
        DatasetDiagnostic(kind="choice", text=message) for message in messages + proposal.messages
    ]
    return summary.model_copy(update={"notices": (*summary.notices, *diagnostics)})


def _index_with_settings(
    user_settings: DataSettings,
    inferred: list[InferredSetting],
    workspace: Workspace,
    *,
    skip_unreadable: bool,
) -> DatasetIndex:
    settings = apply_inferred_settings(user_settings, inferred)
    settings = replace_settings(settings, {"skip_unreadable": skip_unreadable})
    return index_dataset(settings, workspace.cache)


def _read_aspect_ratios(index: DatasetIndex) -> list[float]:
    sizes = pd.read_parquet(index.manifest, columns=["height", "width"])
    return list(sizes.width / sizes.height)


def _has_unreadable_images(data: DatasetSummary) -> bool:
    return any(diagnostic.kind == "unreadable" for diagnostic in data.notices)


def _format_init_command(
    data: str | Path, out: Path, workspace: Workspace, settings: Sequence[str], budget: float | None
) -> str:
    """Return the shell command that is equivalent to a call of `init` with these arguments."""
    arguments = ["augreg", "init", str(data)]
    if out != Path(DEFAULT_STUDY):
        arguments += ["--out", str(out)]
    if workspace.root != Path(os.environ.get("AUGREG_WORKSPACE", DEFAULT_WORKSPACE)).resolve():
        arguments += ["--workspace", str(workspace.root)]
    if budget is not None:
        arguments += ["--budget", f"{round(budget, 3):.15g}s"]
    for setting in settings:
        arguments += ["--set", setting]
    return shlex.join(arguments)


def _parse_overrides(settings: Sequence[str]) -> dict[str, object]:
    """Parse `KEY=VALUE` strings into values by dotted key, flattening a `data` mapping."""
    overrides: dict[str, object] = {}
    for setting in settings:
        key, separator, text = setting.partition("=")
        if not separator:
            raise InputError(f"--set takes KEY=VALUE, got '{setting}'.")
        try:
            value = parse_yaml(text, as_text=key.strip() == "name")
        except InputError as error:
            raise InputError(f"--set {key}: {error} Try it in quotes.") from None
        if key.strip() == "data" and isinstance(value, dict):
            overrides |= {f"data.{subkey}": subvalue for subkey, subvalue in value.items()}
        else:
            overrides[key.strip()] = value
    if "data.source" in overrides:
        raise InputError("--set data.source: give the data as init's PATH instead.")
    return overrides


def _validate_data_settings(values: Mapping[str, object]) -> DataSettings:
    try:
        return DataSettings.model_validate(values)
    except ValidationError as error:
        raise InputError(format_validation_error(error, within="data")) from None


def _infer_image_settings(data: DatasetSummary) -> list[InferredSetting]:
    """Infer `mirror` from the class names, and add `skip_unreadable` if an image is unreadable."""
    if sum(map(_is_orientation_sensitive, data.classes)) >= 2:
        reason = (
            "The class names suggest digits, letters or directions, which a mirror would change. "
            "Set it to true if they are only codes."
        )
        settings = [InferredSetting("mirror", False, reason)]
    else:
        reason = "Set it to false if a mirror image could belong to another class, as with text."
        settings = [InferredSetting("mirror", True, reason)]
    if _has_unreadable_images(data):
        reason = "Some images are unreadable. Repair them, or set this to true to skip them."
        settings.append(InferredSetting("skip_unreadable", False, reason))
    return settings


def _is_orientation_sensitive(class_name: str) -> bool:
    """Return whether `class_name` is a character or a number, or has a direction as a word."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", class_name)
    is_symbol = len(class_name) == 1 or class_name.isdecimal()
    return is_symbol or any(map(_DIRECTION_WORD.fullmatch, words))


def _format_header(data: DatasetSummary, source: str, out: Path) -> str:
    """Return the study file's text up to `data.source`, which is made relative to `out`."""
    name = re.sub(r"[@\x00-\x1f]", "-", Path(get_base_name(source)).stem)[:100]
    if source not in BUILT_IN_SOURCES and not is_url(source):
        source = os.path.relpath(source, out.resolve().parent)
        source = f"./{source}" if source in BUILT_IN_SOURCES or source[0] == "~" else source
    height, width = data.original_size
    return (
        f"# {len(data.classes)} classes and {data.train_examples + data.test_examples:,} images, "
        f"typically {height}x{width}.\n"
        "# Look with `augreg preview`, cost it with `augreg plan`, then `augreg run`, each on this "
        f"file.\nname: {format_yaml_value(name)}\n\ndata:\n  source: {format_yaml_value(source)}\n"
    )


def _format_data_settings(
    inferred: Sequence[InferredSetting], data_overrides: Mapping[str, object]
) -> str:
    inferred_keys = {setting.key for setting in inferred}
    lines = [*map(_format_commented_setting, inferred)]
    lines += [
        f"  {key}: {format_yaml_value(value)}\n"
        for key, value in data_overrides.items()
        if key not in inferred_keys
    ]
    has_group = "group" in inferred_keys | data_overrides.keys()
    return "".join(lines) + ("" if has_group else _GROUP_HINT)


def _format_setting(setting: InferredSetting) -> str:
    return f"{setting.key}: {format_yaml_value(setting.value)}"


def _format_commented_setting(setting: InferredSetting) -> str:
    comment = textwrap.indent(
        textwrap.fill(escape_control_characters(setting.reason), _LINE_WIDTH - 4), "  # "
    )
    return f"{comment}\n  {_format_setting(setting)}\n"


def _apply_overrides(text: str, overrides: Mapping[str, object]) -> str:
    """Apply `overrides` to the YAML document `text`, preserving its comments."""
    if not overrides:
        return text
    yaml = YAML()
    yaml.preserve_quotes, yaml.default_flow_style, yaml.width = True, None, 10_000
    study = yaml.load(text)
    for key, value in overrides.items():
        set_nested_key(study, key.split("."), value)
    buffer = io.StringIO()
    yaml.dump(study, buffer)
    return buffer.getvalue()


def _write_study(text: str, path: Path) -> None:
    """Write `text` to `path`. If it is not a valid study, delete it and raise `InputError`."""
    write_atomically(path, text)
    try:
        load_study(path)
    except InputError:
        path.unlink()
        raise
