"""Selects the model that a command names, and trains it if it is a final model."""

from dataclasses import dataclass, replace
from pathlib import Path

from augreg.pipeline.analysis.recommendation import Recommendation
from augreg.pipeline.analysis.selector import select_cells
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.executor import Executor
from augreg.pipeline.execution.pool import Listener
from augreg.pipeline.execution.run import Session, generate_run_id
from augreg.pipeline.fingerprint.calibration_keys import CalibrationNodes, resolve_calibration
from augreg.pipeline.storage.results import SERVING_DIRECTORY, StudyResults
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.errors import InputError, RunError
from augreg.schemas.records.results import CellNodeIds


@dataclass(frozen=True)
class SelectedModel:
    """A cell's model, or the final model of a configuration, which trains on all the images.

    Attributes:
        results: The results of its study.
        cell_nodes: The ids of the nodes that build it.
        study_cells: The finished cells that estimate its score: itself, or those of its
            configuration.
        recommendation: The recommendation that selected it, or None if it was selected by id.
    """

    results: StudyResults
    cell_nodes: CellNodeIds
    study_cells: list[CellNodeIds]
    recommendation: Recommendation | None = None

    @property
    def calibration(self) -> CalibrationNodes | None:
        """The nodes that calibrate a final model. A cell's model stays as it was evaluated."""
        if not self.recommendation:
            return None
        return resolve_calibration(self.cell_nodes, self.study_cells, self.results.view)

    @property
    def exporter_id(self) -> str:
        """The id of the node that writes its SavedModel."""
        return (self.calibration or self.cell_nodes).exporter

    @property
    def is_built(self) -> bool:
        """Whether all its nodes, including the export, are finished."""
        return self.results.finished.keys() >= {*self.cell_nodes.in_order, self.exporter_id}

    @property
    def scoring_cells(self) -> list[CellNodeIds]:
        """The cells whose test predictions score it: itself, once it has been tested."""
        is_evaluated = self.cell_nodes.evaluator in self.results.finished
        return [self.cell_nodes] if is_evaluated else self.study_cells

    @property
    def path(self) -> Path:
        """The directory of its SavedModel. It requires `is_built`."""
        return self.results.finished[self.exporter_id]["model"].path / SERVING_DIRECTORY


def select_model(cell: str, workspace: WorkspaceLike, study: str | None) -> SelectedModel:
    """Select a cell's model, or for `best` the recommendation's final model, without training.

    Raises:
        InputError: If `cell` has no usable model, or the study has no recommendation.
    """
    selection = select_cells(cell, workspace, study)
    results, cells = selection.results, selection.cells
    if not selection.recommendation:
        return SelectedModel(results, cells[0], cells)
    if not (final := selection.final_model):
        raise InputError(
            f"{results.version.name} has no final models, as an earlier augreg ran it. Run the "
            f"study again, or name a cell of the recommended configuration: {cells[0].cell.id}."
        )
    return SelectedModel(results, final, cells, selection.recommendation)


def create_model_executor(model: SelectedModel, listener: Listener) -> Executor:
    """Return an executor that can build and push `model`. Its worker starts with the first task."""
    session = Session(model.results.record, model.results.store, generate_run_id())
    return session.create_pool(listener=listener, trains=_needs_study_code(model))


def _needs_study_code(model: SelectedModel) -> bool:
    """Return whether the build runs nodes of the study. A calibration has its own keys."""
    is_trained = model.results.finished.keys() >= {*model.cell_nodes.in_order}
    return not (model.is_built or (model.calibration and is_trained))


def build_model(model: SelectedModel, executor: Executor) -> SelectedModel:
    """Train and calibrate a final model, and export it or a head, unless `model.is_built`.

    Raises:
        RunError: If a final model diverged or learned nothing.
    """
    results, cell_nodes = model.results, model.cell_nodes
    store, finals = results.store, results.record.finals
    if not model.is_built:
        with store.workspace.lock_exclusively():
            store.relocate()
            if cell_nodes in finals and _needs_study_code(model):
                session = Session(results.record, store, generate_run_id())
                session.prepare_data(executor, [cell_nodes])
                executor.run_or_raise(messages.TrainFinal(finals.index(cell_nodes)))
            executor.run_or_raise(messages.Export(cell_nodes, model.calibration))
        model = replace(model, results=replace(results, finished=store.read_finished_nodes()))
    if model.recommendation:
        _check_final_model(model.results, cell_nodes)
    return model


def _check_final_model(results: StudyResults, final: CellNodeIds) -> None:
    """Raise `RunError` if `final` diverged or does not beat the majority-class baseline."""
    outputs = (output for node in final.in_order for output in results.finished[node].values())
    if any(output.properties.get("diverged") for output in outputs):
        raise RunError(f"{final.cell.id} diverged. Lower training.learning_rate, and run again.")
    record = results.record
    score = results.get_train_score(final)
    if score is not None and score <= record.data.compute_majority_class_score(
        record.metric, record.data.train_counts
    ):
        raise RunError(
            f"{final.cell.id} learned nothing: it scores {score:.4f} on its own training images. "
            "Lower training.learning_rate, and run again."
        )
