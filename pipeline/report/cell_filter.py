"""The terms by which the cell table's filter finds a cell."""

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.formatting.configurations import (
    describe_augmentation,
    describe_factors,
    describe_regularization,
)
from augreg.pipeline.formatting.values import format_axis_value
from augreg.schemas.records.results import Result


def list_filter_terms(analysis: StudyAnalysis, row: Result) -> list[str]:
    """List the cell's id and status, its axis values, and the phrases that pages use for those."""
    cell = analysis.cells[row.cell].cell
    configuration = Configuration.from_cell(cell)
    terms = [
        row.cell,
        row.cell.rpartition("_")[2],
        row.status,
        describe_augmentation(configuration),
        describe_regularization(configuration),
        *describe_factors(configuration.factors).split(", "),
    ]
    for axis, value in cell.axes.items():
        text = format_axis_value(value)
        if text and not isinstance(value, bool):
            terms += [text, *text.split("+"), f"{axis.replace('_', ' ')} {text}"]
    return list(dict.fromkeys(terms))
