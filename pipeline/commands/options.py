"""Defines the arguments and options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE

DEFAULT_WORKSPACE_DIRECTORY = Path(DEFAULT_WORKSPACE)


class ListFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


StudyFile = Annotated[
    str, Argument(metavar="STUDY", help="A study file, or a shipped study such as demo or paper.")
]
StudyFileOrVersion = Annotated[
    str,
    Argument(
        metavar="STUDY",
        help="A study file, a shipped study such as demo, or NAME@VERSION of an earlier run.",
    ),
]
Studies = Annotated[
    list[str] | None,
    Argument(metavar="[STUDY]...", help="Names, NAME@VERSION or files. Default: the latest run."),
]
Cell = Annotated[str, Argument(metavar="CELL", help="A cell's id, or a part that only it has.")]
StudyFilter = Annotated[str | None, Option("--study", help="Look for the cell in this study only.")]
Data = Annotated[str | None, Option(metavar="PATH", help="Replaces data.source: a path or a URL.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Overrides a setting, as in training.epochs=30."),
]
WorkspaceDirectory = Annotated[
    Path,
    Option("--workspace", metavar="DIR", envvar="AUGREG_WORKSPACE", help="Where work is kept."),
]
Metadata = Annotated[
    str | None,
    Option(
        metavar="URL",
        envvar="AUGREG_METADATA",
        help="postgresql://USER@HOST/DATABASE in place of SQLite. Set PGPASSWORD too.",
    ),
]
Jobs = Annotated[
    int | None,
    Option(
        min=1,
        max=256,
        metavar="N",
        envvar="AUGREG_JOBS",
        help="Workers. Default: one per GPU or core.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
OutputFormat = Annotated[ListFormat, Option("--format")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask.")]
