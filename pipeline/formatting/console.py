"""Prints results, verdicts, mistakes and lineage, and describes a dataset and a plan."""

import shutil
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.formatting.comparisons import describe_evidence, describe_question
from augreg.pipeline.formatting.configurations import (
    describe_factors,
    describe_metric,
    format_score,
    format_train_image_count,
)
from augreg.pipeline.formatting.shell_commands import format_command
from augreg.pipeline.formatting.terminal import print_stdout, print_table
from augreg.pipeline.formatting.units import (
    format_bytes,
    format_count,
    format_duration,
    format_percent,
)
from augreg.pipeline.formatting.values import describe_node, format_axis_value
from augreg.pipeline.formatting.verdict import Verdict, compute_verdict
from augreg.pipeline.storage.lineage import LineageNode
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.results import METRIC_NAMES

_MAX_COMPARISON_COUNT = 24
_MAX_CLASS_COUNT = 12
_MAX_LINE_WIDTH = 100
_COLUMN_NAMES = {"batch_norm": "BN", "train_percent": "data %"}


class _CellPlan(Protocol):
    @property
    def state(self) -> str: ...


class _Plan(Protocol):
    """The fields of `planning.plan.Plan` that are described here. That layer is above this one."""

    @property
    def study(self) -> str: ...
    @property
    def cells(self) -> Sequence[_CellPlan]: ...
    @property
    def seconds(self) -> float: ...
    @property
    def bytes(self) -> int: ...
    @property
    def calibrated(self) -> bool: ...


def print_results(results: StudyResults) -> None:
    """Print a table with one row for each cell, and the reason of each unfinished cell."""
    rows, first_row = results.rows, results.rows[0]
    axes_by_cell = {planned.cell.id: planned.cell.axes for planned in results.record.cells}
    varied_axes = _print_title(results, list(axes_by_cell.values()))
    has_paper = any(row.paper_accuracy for row in rows)
    tested = "each fold's" if first_row.fold is not None else f"{first_row.test_examples:,}"
    print_stdout(
        f"Test {METRIC_NAMES[first_row.metric]} in percent on {tested} images; the majority class "
        f"scores {format_percent(first_row.baseline)}.\n"
    )
    header = ["cell", *_get_column_names(varied_axes), "images", "plain", "TTA"]
    print_table(
        [*header, *(["paper"] if has_paper else []), "weight norm", "training"],
        (
            [
                row.cell.rpartition("_")[2],
                *(format_axis_value(axes_by_cell[row.cell][axis]) for axis in varied_axes),
                f"{row.train_examples:,}" if row.train_examples else "",
                format_percent(row.get_score("plain")) or row.status,
                format_percent(row.get_score("tta")),
                *([format_percent(row.paper_accuracy)] if has_paper else []),
                "" if row.weight_norm is None else f"{row.weight_norm:.1f}",
                format_duration(row.train_seconds),
            ]
            for row in rows
        ),
        left=1 + len(varied_axes),
    )
    for row in rows:
        if row.reason:
            print_stdout(f"{row.cell} {row.status}: {row.reason}")


def print_run_summary(results: StudyResults) -> None:
    """Print the summary of a run: one row for each configuration, any failures, and the verdict."""
    verdict = compute_verdict(StudyAnalysis(results))
    _print_configurations(verdict)
    failures = defaultdict(list)
    for row in results.rows:
        if row.reason:
            failures[row.status, row.reason].append(row.cell)
    for (status, reason), cells in failures.items():
        print_stdout(f"{format_truncated_list(cells, 1)} {status}: {reason}")
    print_stdout()
    _print_verdict(verdict)


def print_verdict(analysis: StudyAnalysis) -> None:
    """Compute and print the verdict of a study."""
    _print_verdict(compute_verdict(analysis))


def print_mistakes(rows: Sequence[dict[str, Any]]) -> None:
    """Print a table of `rows`, which hold the fields of `Mistake` by name."""
    values = ([*(row | {"probability": f"{row['probability']:.3f}"}).values()] for row in rows)
    print_table(list(rows[0]), values, left=3)


def print_lineage(nodes: list[LineageNode]) -> None:
    """Print each node with its parents, settings, metrics and outputs."""
    for node in nodes:
        code = f", code {node.code}" if node.code else ""
        reused = ", reused" if node.reused else ""
        execution = f" (execution {node.execution}{code}{reused})" if node.execution else ""
        print_stdout(node.node + execution)
        for name, value in {"from": ", ".join(node.parents), **describe_node(node)}.items():
            if value:
                print_stdout(f"  {name}: {value}")
        if node.component == "SubsetSampler":
            print_stdout("  images: add --images to this command for the whole list")


def describe_dataset(data: DatasetSummary) -> str:
    """Describe a dataset's layout, size, classes and diagnostics, on several lines."""
    height, width, channel_count = data.preparation.shape
    images = f"{data.train_examples:,} training and {data.test_examples:,} test images"
    if data.folds and data.has_own_test:
        images += f" (the training images in {data.folds} folds)"
    elif data.folds:
        images = f"{data.train_examples + data.test_examples:,} images in {data.folds} folds"
    counts = zip(data.classes, data.train_counts, data.test_counts, strict=True)
    classes = [f"{name} ({train + test:,})" for name, train, test in counts]
    return "\n".join(
        [
            f"{data.layout}: {len(data.classes)} classes, {images}, {height}x{width} "
            f"{'grey' if channel_count == 1 else 'colour'}.",
            f"Classes: {format_truncated_list(classes, _MAX_CLASS_COUNT)}.",
            *(diagnostic.text for diagnostic in data.notices if diagnostic.kind != "choice"),
        ]
    )


def describe_plan(plan: _Plan) -> str:
    """Describe the states of a plan's cells, and the time and disk space that they need."""
    counts = Counter(cell.state for cell in plan.cells)
    states = ", ".join(f"{counts[state]} {state}" for state in ("done", "partial", "new"))
    summary = f"{plan.study}: {format_count(len(plan.cells), 'cell')} ({states})."
    if counts["done"] == len(plan.cells):
        return summary
    basis = "at the pace of finished cells" if plan.calibrated else "as a guess for this CPU"
    duration, size = format_duration(plan.seconds), format_bytes(plan.bytes)
    return f"{summary} About {duration} {basis}, and {size}."


def _print_configurations(verdict: Verdict) -> None:
    analysis = verdict.analysis
    varied_axes = _print_title(analysis.results, [item.axes for item in analysis.rows])
    print_stdout(
        f"Mean {describe_metric(analysis)} in percent, ± half the 95% interval, over n seeds.\n"
    )
    has_paper = any(row.paper_accuracy for row in analysis.results.rows)
    recommended = verdict.recommended and verdict.recommended.configuration
    header = ["", *_get_column_names(varied_axes), "images", "training score", "held out"]
    print_table(
        [*header, "paper (TTA)"] if has_paper else header,
        (
            [
                "use" if configuration == recommended else "",
                *(format_axis_value(configuration.axes.get(axis)) for axis in varied_axes),
                format_train_image_count(rows),
                format_percent(analysis.get_train_score(configuration)),
                format_score(analysis, configuration),
                *([format_percent(rows[0].paper_accuracy)] if has_paper else []),
            ]
            for configuration, rows in analysis.rows.items()
        ),
        left=1 + len(varied_axes),
    )


def _print_verdict(verdict: Verdict) -> None:
    """Print the evidence first and the decision last, so that the decision stays on the screen."""
    factors = None
    for comparison in verdict.primary[:_MAX_COMPARISON_COUNT]:
        if comparison.treatment.factors != factors:
            factors = comparison.treatment.factors
            print_stdout(describe_factors(factors))
        print_stdout(f"  {describe_question(verdict.analysis, comparison)}: {comparison.outcome}")
        print_stdout(f"    {describe_evidence(verdict.analysis, comparison)}")
    if omitted := verdict.primary[_MAX_COMPARISON_COUNT:]:
        command = format_command(verdict.analysis.results, "view")
        print_stdout(f"  and {len(omitted)} more in the report: {command}")
    if verdict.primary:
        _print_wrapped(verdict.method)
        print_stdout()
    for sentence in (*(finding.text for finding in verdict.findings), *verdict.remarks):
        _print_wrapped(sentence)
    for advice in verdict.advice:
        _print_wrapped(advice.text)
        if advice.command:
            print_stdout(f"  {advice.command}")
    print_stdout()
    _print_wrapped(" ".join(verdict.decision))
    if verdict.push_command:
        print_stdout(f"  {verdict.push_command}")
    if verdict.next_step:
        print_stdout()
        _print_wrapped(verdict.next_step.text)
        print_stdout(f"  {verdict.next_step.command}")


def _print_title(results: StudyResults, points: Sequence[dict[str, Any]]) -> list[str]:
    """Print the study's name with the axes that are constant in `points`; return the other axes."""
    axes = dict.fromkeys(axis for point in points for axis in point if point[axis] is not None)
    varied = [axis for axis in axes if len({point.get(axis) for point in points}) > 1]
    fixed = [f"{axis} {format_axis_value(points[0][axis])}" for axis in axes if axis not in varied]
    title = f"{results.version.name} on {results.rows[0].data}"
    print_stdout(f"{title}: {', '.join(fixed)}" if fixed else title)
    return varied


def _get_column_names(axes: Sequence[str]) -> list[str]:
    return [_COLUMN_NAMES.get(axis, axis) for axis in axes]


def _print_wrapped(text: str) -> None:
    """Wrap `text` in a terminal. In a pipe it stays on one line, so that grep can match it."""
    if sys.stdout.isatty():
        width = min(_MAX_LINE_WIDTH, shutil.get_terminal_size().columns)
        text = textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
    print_stdout(text)
