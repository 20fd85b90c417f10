"""Loading and validation of a study from a YAML file or a shipped study's name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from augreg.schemas.errors import InputError, format_unknown_name_error, format_validation_error
from augreg.schemas.parts.registry import REGISTRIES
from augreg.schemas.study.config import Study
from augreg.schemas.study.data_config import BUILT_IN_SOURCES, clear_layout_settings
from augreg.schemas.study.grid import list_one_cell_per_configuration
from augreg.schemas.urls import is_url, redact_urls, register_url

SHIPPED_STUDIES_DIRECTORY = Path(__file__).parent / "studies"
MAX_STUDY_BYTES = 1_000_000
# Keys whose values stay strings: YAML would parse a directory name such as 007 as a number.
_TEXT_KEYS = (["name"], ["data", "source"])


class _DatelessConstructor(SafeConstructor):
    """A YAML constructor that keeps timestamps as strings, since no setting is a date."""


_DatelessConstructor.add_constructor(
    "tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str
)


def list_shipped_studies() -> list[str]:
    """Return the sorted names of the studies that ship with augreg."""
    return sorted(path.stem for path in SHIPPED_STUDIES_DIRECTORY.glob("*.yaml"))


def load_study(
    study: str | Path, *, data: str | Path | None = None, settings: Sequence[str] = ()
) -> Study:
    """Read and validate a study.

    Paths in the file are relative to the file. Paths in `data` and `settings` are relative to the
    working directory. A network with an `hf://` source is downloaded if it is not cached.

    Args:
        study: The path of a YAML file, or the name of a shipped study.
        data: Replaces `data.source`.
        settings: `KEY=VALUE` overrides, such as `training.epochs=30`.

    Returns:
        The study, with absolute paths.

    Raises:
        InputError: The file is missing or malformed, or a setting or combination is invalid.
    """
    path = _find_study_file(study)
    try:
        document = parse_yaml(path.read_bytes())
        if not isinstance(document, dict):
            raise InputError("expected 'key: value' lines, such as 'grid:' and 'data:'.")
        document = {"name": path.stem} | {
            key: value for key, value in document.items() if value is not None
        }
        _restore_text_values(document, parse_yaml(path.read_bytes(), as_text=True))
        if path.parent != SHIPPED_STUDIES_DIRECTORY:
            document.setdefault("plugin_folder", ".")
        _resolve_paths(document, path.parent)
        return override_study(document, data=data, settings=settings)
    except InputError as error:
        raise InputError(f"{study}: {error}") from None


def override_study(
    document: dict[str, Any], *, data: str | Path | None, settings: Sequence[str]
) -> Study:
    """Apply `data` and `settings`, as `load_study` takes them, to `document`, and validate it."""
    if data is not None:
        clear_layout_settings(document.get("data"), data)
    for setting in settings:
        key, separator, value = setting.partition("=")
        if not separator:
            raise InputError(f"--set takes KEY=VALUE, got '{redact_urls(setting)}'.")
        keys = key.strip().split(".")
        set_nested_key(document, keys, parse_yaml(value, as_text=keys in _TEXT_KEYS))
    if data is not None:
        set_nested_key(document, ["data", "source"], str(data))
    try:
        _resolve_paths(document, Path.cwd())
        study = Study.model_validate(document)
        list_one_cell_per_configuration(study)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
    return study


def validate_study(document: dict[str, Any], directory: Path) -> Study:
    """Return the study in the parsed YAML `document`, whose paths are relative to `directory`.

    Raises:
        InputError: A key or a value is invalid.
    """
    document = {key: value for key, value in document.items() if value is not None}
    _resolve_paths(document, directory)
    try:
        return Study.model_validate(document)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def _find_study_file(study: str | Path) -> Path:
    path = Path(study)
    if path.is_file():
        if path.stat().st_size > MAX_STUDY_BYTES:
            raise InputError(f"{study}: a study file may hold at most {MAX_STUDY_BYTES:,} bytes.")
        return path
    if str(study) in list_shipped_studies():
        return SHIPPED_STUDIES_DIRECTORY / f"{study}.yaml"
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"{study}: no such study file.")
    raise InputError(format_unknown_name_error("study", study, list_shipped_studies()))


def parse_yaml(text: bytes | str, *, as_text: bool = False) -> Any:
    """Parse YAML 1.2, in which 1e-3 is a number, `no` is a string and a duplicate key is an error.

    Args:
        text: The YAML source.
        as_text: Whether to keep every scalar as a string.

    Raises:
        InputError: `text` is not valid YAML.
    """
    yaml = YAML(typ="base" if as_text else "safe", pure=True)
    if not as_text:
        yaml.Constructor = _DatelessConstructor
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        raise InputError(f"line {error.problem_mark.line + 1}: {error.problem}.") from None
    except YAMLError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"not readable as YAML; save it as UTF-8 text ({reason}).") from None


def _restore_text_values(document: Any, text_document: Any) -> None:
    """Replace the numbers at `_TEXT_KEYS` in `document` with their strings in `text_document`."""
    for *sections, key in _TEXT_KEYS:
        typed_section, text_section = document, text_document
        for section in sections:
            typed_section, text_section = typed_section.get(section), text_section.get(section)
        if isinstance(typed_section, dict) and isinstance(typed_section.get(key), int | float):
            typed_section[key] = text_section.get(key, typed_section[key])


def set_nested_key(document: Any, keys: list[str], value: object) -> None:
    """Set the value at the path `keys`. A list on that path has it set in every element."""
    for section in document if isinstance(document, list) else [document]:
        if not isinstance(section, dict):
            raise InputError(f"--set: '{keys[0]}' is not inside a section.")
        if len(keys) == 1:
            section[keys[0]] = value
        else:
            set_nested_key(section.setdefault(keys[0], {}), keys[1:], value)


def _resolve_paths(document: dict[str, Any], base_directory: Path) -> None:
    """Make every path in the study `document` absolute, in place."""
    _resolve_path(document, "plugin_folder", base_directory)
    data = document.get("data")
    if isinstance(data, dict) and isinstance(source := data.get("source"), str):
        name = source.lower().replace("-", "")  # such as CIFAR-10
        if is_url(source):
            data["source"] = register_url(source)
        elif name in BUILT_IN_SOURCES and (
            name == source or not (base_directory / source).exists()
        ):
            data["source"] = name
        else:
            _resolve_path(data, "source", base_directory)
    for registry in REGISTRIES:
        definitions = document.get(registry.section)
        for name, options in definitions.items() if isinstance(definitions, dict) else ():
            if isinstance(options, dict) and isinstance(kind := options.get("kind") or name, str):
                for key in registry.get_spec(
                    name, kind, str(document.get("plugin_folder", ""))
                ).files:
                    _resolve_path(options, key, base_directory)


def _resolve_path(section: dict[str, Any], key: str, base_directory: Path) -> None:
    if (value := section.get(key)) and isinstance(value, str) and "://" not in value:
        # Path.expanduser raises an error for a user who does not exist.
        section[key] = str((base_directory / os.path.expanduser(value)).resolve())  # noqa: PTH111
