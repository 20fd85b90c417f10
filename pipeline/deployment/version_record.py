"""Builds the record of a pushed version from the workspace."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augreg.components.serving_directory import compute_weights_fingerprint, read_version_record
from augreg.models import metrics
from augreg.pipeline.analysis.model_evaluation import estimate_model_score
from augreg.pipeline.deployment.final_model import SelectedModel
from augreg.pipeline.statistics.jackknife import Scorer
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.results import StudyResults, read_version
from augreg.schemas import feature_keys
from augreg.schemas.records.pushed_version import ScoreInterval, StudyImageSource, VersionRecord
from augreg.schemas.records.results import PREDICTIONS_FILE, CellNodeIds


def build_version_record(model: SelectedModel) -> VersionRecord:
    """Describe `model`, with the scores of the pooled test predictions of `model.scoring_cells`."""
    record, study_eval_mode = model.results.record, model.results.view
    labels, class_count = load_test_array(model, "labels"), len(record.data.classes)
    scores = {}
    for eval_mode in (feature_keys.PLAIN, feature_keys.TTA):
        predicted = load_test_array(model, eval_mode).argmax(1)
        scores[eval_mode] = metrics.compute_classification_metrics(
            metrics.compute_confusion_matrix(labels, predicted, class_count)
        )
    return VersionRecord(
        study=record.version,
        cell=model.cell_nodes.cell.id,
        data=record.study.data.label,
        data_fingerprint=record.data.content_key,
        weights_fingerprint=compute_weights_fingerprint(model.path) if model.is_built else None,
        classes=record.data.classes,
        metric=record.metric,
        view=study_eval_mode,
        score=scores[study_eval_mode][record.metric],
        scores=scores,
        margin=record.study.evaluation.margin / 100,
        estimate=_get_estimate(model),
        tta_views=model.cell_nodes.cell.evaluation.tta_views,
    )


def locate_study_images(model: SelectedModel) -> StudyImageSource | None:
    """Return the files that list the images of `model`, or None if its subset is missing."""
    results = model.results
    if not (outputs := results.finished.get(model.cell_nodes.subset)):
        return None
    return StudyImageSource(
        manifest=str(results.store.workspace.root / results.record.manifest),
        subset_directory=outputs["subset"].directory,
        is_selected_on_test=bool(model.recommendation) and not results.record.study.data.folds,
    )


def _get_estimate(model: SelectedModel) -> ScoreInterval | None:
    """Return the verdict's estimate for `best`, and a cell's own test score with its interval."""
    if recommendation := model.recommendation:
        return ScoreInterval(
            score=recommendation.score, low=recommendation.low, high=recommendation.high
        )
    if model.scoring_cells != [model.cell_nodes]:
        return None
    record = model.results.record
    labels, groups = (load_test_array(model, name) for name in ("labels", "units"))
    scorer = Scorer(record.metric, labels, groups, len(record.data.classes))
    return estimate_model_score(scorer, load_test_array(model, model.results.view).argmax(1))


def load_test_array(model: SelectedModel, name: str) -> NDArray[Any]:
    """Concatenate the array `name` of the predictions of `model.scoring_cells`."""
    arrays = []
    for cell_nodes in model.scoring_cells:
        evaluation = model.results.finished[cell_nodes.evaluator]["evaluation"]
        with np.load(evaluation.path / PREDICTIONS_FILE) as predictions:
            arrays.append(predictions[name])
    return np.concatenate(arrays)


def recover_version_record(store: Store, version: Path) -> VersionRecord | None:
    """Return the record of `version`, or rebuild it if `store` has a model with the same weights.

    Earlier releases pushed versions without a record.
    """
    if record := read_version_record(version):
        return record
    fingerprint, snapshot = compute_weights_fingerprint(version), store.read_snapshot()
    for study_version in study_versions.list_readable_versions(store):
        results = read_version(store, study_version, snapshot)
        for cell_nodes in (*results.record.cells, *results.record.finals):
            model = SelectedModel(results, cell_nodes, [])
            if model.is_built and compute_weights_fingerprint(model.path) == fingerprint:
                model = SelectedModel(results, cell_nodes, _list_study_cells(results, cell_nodes))
                if model.scoring_cells:
                    return build_version_record(model)
    return None


def _list_study_cells(results: StudyResults, final: CellNodeIds) -> list[CellNodeIds]:
    """List the finished cells of the configuration of `final` that have the most data."""
    cells = [
        cell_nodes
        for cell_nodes, row in zip(results.record.cells, results.rows, strict=True)
        if row.status == "done" and results.record.find_final_model(cell_nodes.cell) == final
    ]
    max_percent = max((cell_nodes.cell.train_percent for cell_nodes in cells), default=0)
    return [cell_nodes for cell_nodes in cells if cell_nodes.cell.train_percent == max_percent]
