"""Resolves the CELL argument of a command: a cell id, or `best`."""

from dataclasses import dataclass

from augreg.pipeline.analysis.recommendation import BEST, Recommendation, require_recommendation
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.results import StudyResults, find_done_cell, read_results, read_version
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.records.results import CellNodeIds, Result


@dataclass(frozen=True)
class CellSelection:
    """One cell, or the finished cells of the recommended configuration."""

    results: StudyResults
    rows: list[Result]  # in ascending order of seeds
    recommendation: Recommendation | None = None  # None for a cell that was selected by id

    @property
    def cells(self) -> list[CellNodeIds]:
        """The node ids of the cells of `rows`, in the study's order."""
        cell_ids = {row.cell for row in self.rows}
        return [planned for planned in self.results.record.cells if planned.cell.id in cell_ids]

    @property
    def first_cell(self) -> CellNodeIds:
        """The node ids of the cell of the first row."""
        return next(planned for planned in self.cells if planned.cell.id == self.rows[0].cell)

    @property
    def final_model(self) -> CellNodeIds | None:
        """The node ids of the recommendation's final model, trained or not.

        It is None for a cell that was selected by id, and in a study without final models.
        """
        if not self.recommendation:
            return None
        return self.results.record.find_final_model(self.first_cell.cell)


def select_cells(
    cell: str, workspace: WorkspaceLike, study: str | None, *, allow_unfinished: bool = False
) -> CellSelection:
    """Select the cells that `cell` refers to. Train nothing.

    Args:
        cell: A cell's id or an abbreviation of it, or `best` for the recommended configuration.
        workspace: Where the study ran.
        study: The study to search. By default `best` is of the latest study, and an id is
            searched in all studies.
        allow_unfinished: Whether a cell that is selected by id may have any status.

    Raises:
        InputError: If no single cell matches, if it is not done, or if nothing is recommended.
    """
    if cell == BEST:
        results = read_results(study, workspace)
        recommendation = require_recommendation(results)
        return CellSelection(results, recommendation.cells, recommendation)
    if allow_unfinished:
        store = study_versions.open_store(workspace)
        version, planned = study_versions.find_cell(store, cell, study)
        results = read_version(store, version)
        index = results.record.cells.index(planned)
    else:
        results, index = find_done_cell(cell, workspace, study)
    return CellSelection(results, [results.rows[index]])
