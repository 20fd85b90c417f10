"""Reads a study's results from ML Metadata, during or after a run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Output, Outputs, Store, WorkspaceSnapshot
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.pipeline.warnings import warn
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.results import CellNodeIds, Result
from augreg.schemas.records.similarity import SUMMARY_PROPERTY, SimilaritySummary
from augreg.schemas.records.steps import Step, make_node_id
from augreg.schemas.records.training_config import LEARNING_RATE
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.study.paper_results import get_paper_result
from augreg.schemas.study.study_record import StudyRecord

if TYPE_CHECKING:
    import pandas as pd
    import tensorflow_model_analysis as tfma

SERVING_DIRECTORY = "Format-Serving"
_MAX_LISTED_FILES = 3
_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "top_5_accuracy", "log_loss")
_MODEL_FIELDS = ("train_examples", "weight_norm", "epochs", "train_seconds", "device", "threads")


@dataclass(frozen=True)
class StudyResults:
    """The results of one version of a study.

    Attributes:
        version: The version's name and start time.
        record: The resolved study, with its data summary and node ids.
        rows: One result per cell, in the study's order.
        finished: The outputs of every finished node in the workspace, by node id.
        store: The store that the results were read from.
        damaged: A missing or truncated path of each corrupt node of the study, by node id.
    """

    version: study_versions.StudyVersion
    record: StudyRecord
    rows: list[Result]
    finished: dict[str, Outputs]
    store: Store
    damaged: dict[str, Path] = field(default_factory=dict)

    @property
    def view(self) -> str:
        """The evaluation mode of the study's scores: `plain` or `tta`."""
        return self.record.study.evaluation.view

    @property
    def similarity_summary(self) -> SimilaritySummary | None:
        """The counts of the similarity groups, or None unless they have been computed."""
        return _get_similarity_summary(self.record, self.finished)

    def get_train_score(self, cell_nodes: CellNodeIds) -> float | None:
        """Return a trained model's score on its training images, or None if none was recorded."""
        return _get_train_score(self.finished[cell_nodes.trainer]["model"], self.record.metric)

    def get_final_test_score(self, cell: Cell) -> float | None:
        """Return the score of the final model of `cell` on the user's test split, from 0 to 1.

        Returns:
            None unless that model has been trained and tested, and did not diverge.
        """
        final = self.record.find_final_model(cell)
        if not final or not final.is_tested or final.evaluator not in self.finished:
            return None
        properties = self.finished[final.evaluator]["evaluation"].properties
        if properties["diverged"]:
            return None
        scores: dict[str, float] = from_json(properties["exact_scores"])
        return scores[self.record.metric + ("_tta" if self.view == "tta" else "")]


def read_results(
    study: str | Path | None = None, workspace: WorkspaceLike = DEFAULT_WORKSPACE
) -> StudyResults:
    """Read the results of a study, finished or not.

    Args:
        study: A study's name, `NAME@VERSION`, or a study file. The default is the latest run.
        workspace: The workspace, or its directory.

    Returns:
        The results, with one record per cell in `rows`.

    Raises:
        InputError: If the study has not run in `workspace`, or its record cannot be read.
    """
    return read_studies([] if study is None else [study], workspace)[0]


def read_studies(names: Sequence[str | Path], workspace: WorkspaceLike) -> list[StudyResults]:
    """Read the studies `names`, or the latest run if it is empty, and warn of corrupt files."""
    store = study_versions.open_store(workspace)
    versions = [study_versions.find_version(store, name) for name in names] or [
        study_versions.find_version(store)
    ]
    records = {version: version.load() for version in versions}
    snapshot = store.read_snapshot()
    studies = [_build_results(store, version, records[version], snapshot) for version in versions]
    warn_corrupt_files({path for results in studies for path in results.damaged.values()})
    return studies


def read_results_frame(
    *names: str | Path, workspace: WorkspaceLike = DEFAULT_WORKSPACE
) -> "pd.DataFrame":
    """Read the results of studies into a pandas DataFrame.

    Args:
        *names: Study names, `NAME@VERSION`s or study files. The default is the latest run.
        workspace: The workspace, or its directory.

    Returns:
        One row per cell, with the fields of `augreg results --format json` as columns.

    Raises:
        InputError: If a study has not run in `workspace`, or its record cannot be read.
    """
    import pandas as pd

    studies = read_studies(names, workspace)
    return pd.DataFrame([row.model_dump() for results in studies for row in results.rows])


def load_eval_result(
    cell: str, workspace: WorkspaceLike = DEFAULT_WORKSPACE, *, study: str | None = None
) -> "tfma.EvalResult":
    """Load the TFMA evaluation of a cell. This imports TensorFlow.

    Args:
        cell: A cell's id, or a substring that identifies one cell.
        workspace: The workspace, or its directory.
        study: The study to search for `cell`. The default is all studies.

    Returns:
        The cell's metrics and plots for every slice.

    Raises:
        InputError: If `cell` is unknown or ambiguous, or its status is not `done`.
    """
    import tensorflow_model_analysis as tfma

    results, index = find_done_cell(cell, workspace, study)
    return tfma.load_eval_result(results.rows[index].evaluation_path)


def find_done_cell(
    cell: str, workspace: WorkspaceLike, study: str | None
) -> tuple[StudyResults, int]:
    """Return the results that contain `cell`, and its index in their rows.

    Raises:
        InputError: If `cell` is unknown or ambiguous, or its status is not `done`.
    """
    store = study_versions.open_store(workspace)
    version, cell_nodes = study_versions.find_cell(store, cell, study)
    results = read_version(store, version)
    index = results.record.cells.index(cell_nodes)
    if (row := results.rows[index]).status != "done":
        reason = f" ({row.reason})" if row.reason else ""
        raise InputError(f"{row.cell} has no usable model: its status is {row.status}{reason}.")
    return results, index


def read_version(
    store: Store, version: study_versions.StudyVersion, snapshot: WorkspaceSnapshot | None = None
) -> StudyResults:
    """Read the results of `version`. Pass `snapshot` to share one read among several versions."""
    return _build_results(store, version, version.load(), snapshot or store.read_snapshot())


def warn_corrupt_files(files: Collection[Path]) -> None:
    """Warn that `files` are missing or truncated, unless the collection is empty."""
    if files:
        paths = format_truncated_list(sorted(map(str, files)), _MAX_LISTED_FILES)
        warn(f"missing or cut short: {paths}. `augreg run` recreates them.")


def make_report_id(results: StudyResults) -> str:
    """Return the id of the Report node for the current statuses of the cells in `results`."""
    statuses = [(row.status, row.reason) for row in results.rows]
    return make_node_id(Step.REPORT, results.record.version, statuses)


def make_advisor_id(results: StudyResults) -> str:
    """Return the id of the Advisor node for the current statuses of the cells in `results`."""
    statuses = [row.status for row in results.rows]
    return make_node_id(Step.ADVISOR, results.record.version, statuses)


def _build_results(
    store: Store,
    version: study_versions.StudyVersion,
    record: StudyRecord,
    snapshot: WorkspaceSnapshot,
) -> StudyResults:
    finished = snapshot.finished
    record = _update_split_counts(record, finished)
    is_complete = all(node in finished for nodes in record.cells for node in nodes.in_order)
    failures = {} if is_complete else store.read_failures(finished)
    rows = [_build_row(record, cell_nodes, snapshot, failures) for cell_nodes in record.cells]
    corrupt = {node: snapshot.corrupt[node] for node in record.node_ids if node in snapshot.corrupt}
    return StudyResults(version, record, rows, finished, store, corrupt)


def _get_similarity_summary(
    record: StudyRecord, finished: dict[str, Outputs]
) -> SimilaritySummary | None:
    if not (outputs := finished.get(record.nodes.grouper or "")):
        return None
    return SimilaritySummary.model_validate_json(outputs["groups"].properties[SUMMARY_PROPERTY])


def _update_split_counts(record: StudyRecord, finished: dict[str, Outputs]) -> StudyRecord:
    """Return `record` with the counts of the test split that SimilarityGrouper held out, if any."""
    summary = _get_similarity_summary(record, finished)
    if not (summary and record.similarity and record.similarity.grouping.test_percent):
        return record
    # The closest pairs are those across the index's test split, which no cell used.
    changes = summary.model_dump(include={"train_counts", "test_counts"}) | {"closest_pairs": ()}
    return record.model_copy(update={"data": record.data.model_copy(update=changes)})


def _build_row(
    record: StudyRecord,
    cell_nodes: CellNodeIds,
    snapshot: WorkspaceSnapshot,
    failures: dict[str, str],
) -> Result:
    cell, finished, corrupt = cell_nodes.cell, snapshot.finished, snapshot.corrupt
    nodes = cell_nodes.in_order
    # A score is reported only while its model exists.
    required_nodes = nodes[nodes.index(cell_nodes.trainer) :]
    fields: dict[str, Any] = {
        "status": "pending",
        "strengths": {plugin.kind: plugin.strength for plugin in cell.training.regularizers},
    }
    if cell_nodes.tuner and cell_nodes.tuner in finished:
        search = finished[cell_nodes.tuner]["best_hyperparameters"]
        fields["search_seconds"] = search.properties["search_seconds"]
    if cell_nodes.trainer in finished:
        model = finished[cell_nodes.trainer]["model"]
        fields |= _get_training_fields(model, fields["strengths"], record.metric)
    if cell_nodes.exporter in finished:
        exported_model = finished[cell_nodes.exporter]["model"]
        fields["model_path"] = f"{exported_model.directory}/{SERVING_DIRECTORY}"
    if cell_nodes.subset in finished and cell.subset.fold:
        fields["test_examples"] = finished[cell_nodes.subset]["subset"].properties["test_examples"]
    if all(node in finished for node in required_nodes):
        fields |= _get_evaluation_fields(finished[cell_nodes.evaluator]["evaluation"])
    elif failed_nodes := [node for node in record.nodes.in_order + nodes if node in failures]:
        fields |= {"status": "failed", "reason": failures[failed_nodes[0]]}
    elif corrupt_paths := [corrupt[node] for node in required_nodes if node in corrupt]:
        fields["reason"] = f"{corrupt_paths[0]} is missing or cut short"
    return Result(**_get_config_fields(record, cell, fields.get("tuned", {})) | fields)


def _get_config_fields(record: StudyRecord, cell: Cell, tuned: dict[str, float]) -> dict[str, Any]:
    """Return the fields of a result that follow from the configuration and the `tuned` values."""
    data, recipe, fold = record.data, cell.training.recipe, cell.subset.fold
    fixed_rate = recipe.learning_rate if isinstance(recipe.learning_rate, float) else None
    baseline = data.compute_baseline(record.metric)
    if fold:
        baseline = data.compute_majority_class_score(record.metric, record.tested_counts)
    recipe_fields = {
        "max_epochs": recipe.epochs,
        "learning_rate": tuned.get(LEARNING_RATE, fixed_rate),
        "optimizer": cell.optimizer or recipe.optimizer.kind,
    }
    return cell.axes | {
        "cell": cell.id,
        "study": record.study.name,
        "data": cell.data,
        "test_examples": sum(record.tested_counts) // (fold.count if fold else 1),
        "metric": record.metric,
        "baseline": baseline,
        "paper_accuracy": get_paper_result(cell, data),
        "semi_supervised": cell.subset.keep_unlabelled,
        "epochs": None,
        **(dict.fromkeys(recipe_fields) if cell.head else recipe_fields),
        "image_size": cell.training.get_input_size(*data.preparation.shape[:2]),
        "precision": cell.training.precision,
    }


def _get_training_fields(
    model: Output, configured_strengths: dict[str, Any], metric: str
) -> dict[str, Any]:
    """Return the fields of a result that the Trainer recorded on `model`."""
    properties = model.properties
    tuned = from_json(properties["tuned"])
    strengths = {kind: tuned.get(kind, value) for kind, value in configured_strengths.items()}
    libraries = "TensorFlow {tensorflow_version}, Keras {keras_version}".format_map(properties)
    return {name: properties.get(name) for name in _MODEL_FIELDS} | {
        "tuned": tuned,
        "strengths": strengths | from_json(properties.get("strengths", "{}")),
        "train_score": _get_train_score(model, metric),
        "libraries": libraries,
    }


def _get_evaluation_fields(evaluation: Output) -> dict[str, Any]:
    """Return the status and the scores that the Evaluator recorded on `evaluation`."""
    if evaluation.properties["diverged"]:
        reason = "the loss or the outputs became NaN or infinite"
        return {"status": "diverged", "reason": reason, "model_path": None}
    names = [metric + suffix for metric in _METRICS for suffix in ("", "_tta")]
    scores = from_json(evaluation.properties["exact_scores"])
    fields = {name: scores[name] for name in names}
    return fields | {"status": "done", "evaluation_path": evaluation.directory}


def _get_train_score(model: Output, metric: str) -> float | None:
    scores: dict[str, float] = from_json(model.properties.get("train_scores", "{}"))
    return scores.get(metric)
