"""Inferred settings, layout candidates, and the question that is put to the user about them."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings

_MAX_CANDIDATES_SHOWN = 8


class InferredSetting(NamedTuple):
    """A value of the `data` section that augreg inferred, with the reason for it."""

    key: str  # in the `data` section
    value: object
    reason: str  # a sentence, for the terminal and for a comment in the study


class LayoutCandidate(NamedTuple):
    """One way to read a data set, and the `data` settings that select it."""

    description: str
    settings: Mapping[str, object]


@dataclass(frozen=True)
class Ambiguity:
    """The result of a detector that finds several plausible ways to read a data set.

    Attributes:
        question: What is ambiguous, for the user.
        candidates: The possible answers, most likely first.
        default: The candidate for a study that specifies no layout, if one is by far the most
            likely. `augreg init` asks regardless.
    """

    question: str
    candidates: Sequence[LayoutCandidate]
    default: LayoutCandidate | None = None


class AmbiguousLayoutError(InputError):
    """The user must answer `question` by choosing one of `candidates`."""

    def __init__(self, question: str, candidates: Sequence[LayoutCandidate]) -> None:
        self.question, self.candidates = question, candidates
        super().__init__(self.format_question("add"))

    def format_question(self, command: str) -> str:
        """Format the question, with each candidate as `command` followed by its `--set` options."""
        lines = [
            f"\n  {description}:\n    {command} {format_set_options(settings)}"
            for description, settings in self.candidates[:_MAX_CANDIDATES_SHOWN]
        ]
        return f"{self.question} Choose one.{''.join(lines)}"

    def __reduce__(self) -> tuple[object, ...]:
        return AmbiguousLayoutError, (self.question, self.candidates)


def format_set_options(values: Mapping[str, object]) -> str:
    """Format `values` of the `data` section as shell-quoted `--set` options."""
    pairs = (f"data.{key}={format_yaml_value(value)}" for key, value in values.items())
    return " ".join(f"--set {shlex.quote(pair)}" for pair in pairs)


def format_yaml_value(value: object) -> str:
    """Format `value` as YAML in flow style, quoting strings only where necessary."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_yaml_value, value))}]"
    if isinstance(value, dict):
        pairs = (
            f"{format_yaml_value(key)}: {format_yaml_value(item)}" for key, item in value.items()
        )
        return f"{{{', '.join(pairs)}}}"
    is_plain_scalar = isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w./-]*", value, re.ASCII)
    if is_plain_scalar and str(value).lower() not in ("true", "false", "null"):
        return str(value)
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def replace_settings(settings: DataSettings, values: Mapping[str, object]) -> DataSettings:
    """Return a validated copy of `settings` with `values` replaced."""
    return DataSettings.model_validate(settings.model_dump() | dict(values))


def apply_inferred_settings(
    settings: DataSettings, inferred: Sequence[InferredSetting]
) -> DataSettings:
    """Return a validated copy of `settings` with the `inferred` values."""
    return replace_settings(settings, {setting.key: setting.value for setting in inferred})
