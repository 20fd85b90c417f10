"""The `augreg init` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from augreg.pipeline import api
from augreg.pipeline.commands import options
from augreg.pipeline.formatting.terminal import print_stdout, print_table
from augreg.pipeline.formatting.units import parse_duration

if TYPE_CHECKING:
    from augreg.schemas.records.dataset_summary import DatasetSummary

_MAX_CLASS_ROWS, _EXTREME_CLASS_COUNT = 40, 5
_ClassRow = tuple[str, int, int]  # the name, and the counts of training and test images


def main(
    path: Annotated[
        str,
        typer.Argument(help="A folder or an archive as it came, a table or data file, or a URL."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study to write.")] = Path(
        "study.yaml"
    ),
    settings: options.Settings = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Size the study to this time, as in 20m.")
    ] = None,
    workspace_directory: options.WorkspaceDirectory = options.DEFAULT_WORKSPACE_DIRECTORY,
) -> None:
    """Look at your images, and write a commented study that suits them and this machine."""
    seconds = None if budget is None else parse_duration(budget)
    summary = api.init(path, out, workspace_directory, settings=settings or (), budget=seconds)
    _print_summary(summary)
    print_stdout(f"\nWrote {out}. Read it, then: augreg run {out}")


def _count_images(row: _ClassRow) -> int:
    return row[1] + row[2]


def _select_extreme_classes(rows: list[_ClassRow]) -> tuple[list[_ClassRow], list[_ClassRow]]:
    """Return the rows to print and those to summarize. Of many, the extreme sizes are printed."""
    if len(rows) <= _MAX_CLASS_ROWS:
        return rows, []
    rows, count = sorted(rows, key=_count_images, reverse=True), _EXTREME_CLASS_COUNT
    return rows[:count] + rows[-count:], rows[count:-count]


def _print_summary(data: "DatasetSummary") -> None:
    """Print the image count of each class, and the inferred settings."""
    from augreg.pipeline.formatting.console import describe_dataset

    rows = list(zip(data.classes, data.train_counts, data.test_counts, strict=True))
    rows, omitted_rows = _select_extreme_classes(rows)
    if data.folds and not data.has_own_test:
        totals = [(name, train_count + test_count) for name, train_count, test_count in rows]
        print_table(["class", "images"], totals, left=1)
    else:
        print_table(["class", "train", "test"], rows, left=1)
    if omitted_rows:
        sizes = list(map(_count_images, omitted_rows))
        print_stdout(
            f"These are the largest and the smallest classes. The other {len(sizes):,} have "
            f"{min(sizes):,} to {max(sizes):,} images each."
        )
    print_stdout(f"\n{describe_dataset(data)}")
    print_stdout(f"The typical original is {data.original_size[0]}x{data.original_size[1]}.")
    print_stdout("\nChosen for the study's data section:")
    for diagnostic in data.notices:
        if diagnostic.kind == "choice":
            print_stdout(f"  {diagnostic.text}")
