"""Resolving a cell id or `best` to cells."""

import pytest

from augreg.pipeline.analysis.selector import select_cells
from augreg.pipeline.storage.results import read_results
from augreg.schemas.errors import InputError
from tests.fake_results import make_pending_results


@pytest.fixture(scope="module")
def pending_results(tmp_path_factory):
    return make_pending_results(tmp_path_factory.mktemp("pending"))


def test_select_cells_best_returns_all_seeds_and_final_model(completed_project):
    selection = select_cells("best", completed_project.workspace, None)
    axes = selection.recommendation.axes
    assert [planned.cell.seed for planned in selection.cells] == [0, 1]
    assert selection.final_model in selection.results.record.finals
    for planned in (*selection.cells, selection.final_model):
        assert planned.cell.augmentation == axes["augmentation"]
        assert planned.cell.regularization == axes["regularization"]


def test_select_cells_id_returns_only_that_cell(completed_project):
    row = read_results(workspace=completed_project.workspace).rows[-1]
    selection = select_cells(row.cell, completed_project.workspace, None)
    assert [planned.cell.id for planned in selection.cells] == [row.cell]
    assert selection.recommendation is None
    assert selection.final_model is None


def test_select_cells_pending_cell_needs_allow_unfinished(pending_results):
    row, workspace = pending_results.rows[1], pending_results.store.workspace
    with pytest.raises(InputError, match="pending"):
        select_cells(row.cell, workspace, None)
    assert select_cells(row.cell, workspace, None, allow_unfinished=True).rows == [row]


def test_select_cells_best_of_pending_study_raises(pending_results):
    with pytest.raises(InputError, match="recommends nothing"):
        select_cells("best", pending_results.store.workspace, None, allow_unfinished=True)
