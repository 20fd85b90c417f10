"""Scores a model on labelled images, beside the estimate that its study promised."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augreg.components.serving_directory import read_version_record
from augreg.components.study_images import (
    collect_study_images,
    format_pixel_hash,
    read_study_images,
)
from augreg.pipeline.analysis.model_evaluation import score_predictions
from augreg.pipeline.deployment.inference import ResolvedModel, predict_images, resolve_model
from augreg.pipeline.deployment.labelled_data import (
    LabelledData,
    parse_data_settings,
    read_labelled_data,
)
from augreg.pipeline.deployment.version_record import build_version_record, locate_study_images
from augreg.pipeline.execution.pool import Listener
from augreg.pipeline.execution.run import ignore_event
from augreg.pipeline.statistics.jackknife import Integers
from augreg.pipeline.storage.remote_inputs import update_source
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.feature_keys import PLAIN, TTA
from augreg.schemas.records.model_evaluation import ModelEvaluation
from augreg.schemas.records.pushed_version import StudyImages, VersionRecord
from augreg.schemas.records.training_config import Metric
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE


def evaluate(
    model: str | Path,
    data: str | Path,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    settings: Sequence[str] = (),
    study: str | None = None,
    listener: Listener = ignore_event,
) -> ModelEvaluation:
    """Score a model on labelled images, in its study's metric and evaluation mode.

    Images that the model was trained on, and those of classes that it lacks, are listed in the
    result and not scored.

    Args:
        model: A pushed model's path or URL, a cell's id, or `best` for the recommended
            configuration on all the images, which is trained first if necessary.
        data: Labelled images in any layout that `init` reads. If they have a test split, only that
            is scored.
        workspace: The workspace, or its directory. A pushed model needs none.
        settings: `data.KEY=VALUE` overrides, as for `--set`.
        study: The study to search. The default is all studies, or for `best` the latest run.
        listener: Called with each task and its events while a final model is built.

    Returns:
        The metrics, with the fields of `augreg evaluate --json`.

    Raises:
        InputError: If `model` is not usable, `data` is unreadable or ambiguous, or no image is
            left to score.
        RunError: If a worker failed, or the final model diverged or learned nothing.
    """
    data_settings = parse_data_settings(data, settings)
    resolved = resolve_model(model, workspace, study, listener)
    update_source(data_settings.source)
    record, study_images = _read_origin(resolved)
    classes, eval_mode = resolved.card.classes, record.view if record else PLAIN
    if record and record.tta_views:
        resolved = replace(resolved, view_count=record.tta_views)
    with tempfile.TemporaryDirectory(prefix="augreg-") as cache:
        labelled = read_labelled_data(data_settings, classes, Path(cache))
        images = labelled.images
        is_training, is_selection = _match_study_images(labelled, study_images)
        is_known = images.label.isin(classes).to_numpy()
        training_names = sorted(images.name[is_training])
        if not (is_scored := is_known & ~is_training).any():
            raise InputError(
                f"{data_settings.source} has no new image of the model's classes, so a score "
                f"would be inflated. {len(training_names):,} of its images were in the training set"
                f": {format_truncated_list(training_names) or 'none'}."
            )
        items = list(compress(labelled.items, is_scored))
        probabilities = predict_images(resolved, items, tta=eval_mode == TTA)
    class_ids = {name: index for index, name in enumerate(classes)}
    labels = images.label[is_scored].map(class_ids).to_numpy(np.int64)
    evaluation = score_predictions(
        probabilities,
        labels,
        images.unit[is_scored].to_numpy(),
        classes,
        metric=record.metric if record else _choose_metric(labels),
        eval_mode=eval_mode,
    )
    return evaluation.model_copy(
        update={
            "estimate": record.estimate if record else None,
            "unknown_classes": images.label[~is_known].value_counts().to_dict(),
            "training_images": tuple(training_names) if study_images else None,
            "selection_image_count": int(np.sum(is_selection & is_scored)),
            "notes": tuple(labelled.notes),
        }
    )


def _read_origin(model: ResolvedModel) -> tuple[VersionRecord | None, StudyImages | None]:
    """Return the record and the images of `model`. Releases 0.1 and 0.2 pushed neither."""
    if selected := model.selected:
        source = locate_study_images(selected)
        return build_version_record(selected), collect_study_images(source) if source else None
    try:
        return read_version_record(model.directory), read_study_images(model.directory)
    except ValueError as error:
        raise InputError(f"a record in {model.directory / 'assets.extra'} is corrupt.") from error


def _match_study_images(
    data: LabelledData, study_images: StudyImages | None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the masks of the training images with their near-duplicates, and of the selection."""
    images, study_images = data.images, study_images or StudyImages(training={})
    hashes = images.digest.map(format_pixel_hash)
    training_clusters = images.cluster[hashes.isin(set(study_images.training.values()))]
    return (
        images.cluster.isin(training_clusters).to_numpy(),
        hashes.isin(set(study_images.selection.values())).to_numpy(),
    )


def _choose_metric(labels: Integers) -> Metric:
    """Return the metric that a study of images with these `labels` would have by default."""
    _, counts = np.unique(labels, return_counts=True)
    return "balanced_accuracy" if counts.max() > 2 * counts.min() else "accuracy"
