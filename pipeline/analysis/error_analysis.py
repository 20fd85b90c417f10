"""Misclassified images, those that a treatment fixed or regressed, and suspected label errors."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.analysis.recommendation import BEST
from augreg.pipeline.analysis.selector import select_cells
from augreg.pipeline.statistics.jackknife import Integers
from augreg.pipeline.storage.predictions import (
    TopPredictions,
    load_image_names,
    load_out_of_fold_array,
)
from augreg.pipeline.storage.results import StudyResults, read_results
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.errors import InputError
from augreg.schemas.records.results import Result
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE

# A label is suspected if this fraction of at least this many models misclassify its image.
_MIN_ERROR_FRACTION = 0.9
_MIN_MODEL_COUNT = 3
# Models that misclassify most images say nothing about the labels.
_MIN_BEST_ACCURACY = 0.5


class Change(StrEnum):
    """How a treatment changed a prediction. The values are those of the column `change`."""

    FIXED = "mended"
    REGRESSED = "broken"


class Mistake(NamedTuple):
    """A misclassified test image."""

    file: str
    label: str
    predicted: str
    probability: float  # of the predicted class
    change: Change | None = None  # None outside a comparison


@dataclass(frozen=True)
class TestedImages:
    """The names and labels of test images, in the order of their predictions."""

    classes: Sequence[str]
    names: list[str]
    labels: Integers

    @classmethod
    def from_cells(cls, results: StudyResults, rows: Sequence[Result]) -> "TestedImages":
        """Load the images that the cells of `rows` were tested on."""
        return cls(
            results.record.data.classes,
            load_image_names(rows),
            load_out_of_fold_array(rows, "labels"),
        )

    def find_errors(
        self, predictions: TopPredictions, *, correct_in: TopPredictions | None = None
    ) -> Integers:
        """Return the indices of the misclassified images, in descending order of confidence.

        Args:
            predictions: One prediction for each image.
            correct_in: Other predictions. If set, only images that these get right are returned.
        """
        mask = predictions.predicted != self.labels
        if correct_in:
            mask &= correct_in.predicted == self.labels
        return _sort_by_confidence(np.flatnonzero(mask), predictions)

    def build_mistakes(
        self, predictions: TopPredictions, indices: Integers, change: Change | None = None
    ) -> list[Mistake]:
        """Return a `Mistake` for each image index of `indices`."""
        return [
            Mistake(
                self.names[index],
                self.classes[self.labels[index]],
                self.classes[predictions.predicted[index]],
                round(float(predictions.confidence[index]), 6),
                change,
            )
            for index in indices
        ]


class _Models(NamedTuple):
    """The finished cells that a CELL argument selects."""

    results: StudyResults
    rows_by_seed: dict[int, list[Result]]


def load_mean_predictions(replicates: Sequence[Sequence[Result]], eval_mode: str) -> TopPredictions:
    """Predict by the mean probabilities of `replicates`, each of which is the folds of one seed."""
    arrays = (load_out_of_fold_array(rows, eval_mode) for rows in replicates)
    return TopPredictions.from_probabilities(functools.reduce(np.add, arrays) / len(replicates))


def count_mean_errors(analysis: StudyAnalysis, configuration: Configuration) -> float:
    """Return the mean number of images that a finished seed of `configuration` misclassifies."""
    seeds = analysis.get_rows_by_seed(configuration)
    predicted = np.array([analysis.load_predictions(configuration, seed)[0] for seed in seeds])
    return float((predicted != analysis.scorer.labels).sum(axis=1).mean())


def find_suspected_label_errors(analysis: StudyAnalysis) -> tuple[TopPredictions, Integers] | None:
    """Find the images that nearly all models misclassify, among the models above chance.

    Returns:
        For every image the wrong class with the highest confidence, and the indices of the
        suspected images in descending order of it. That confidence is a mean over all models, in
        which those that predict another class count as 0. None if there are too few models, or
        if the best of them misclassifies most images.
    """
    models = [
        analysis.load_predictions(configuration, seed)
        for configuration in filter(analysis.has_learned, analysis.rows)
        for seed in analysis.get_rows_by_seed(configuration)
    ]
    if len(models) < _MIN_MODEL_COUNT:
        return None
    labels = analysis.scorer.labels
    is_wrong = np.array([model.predicted != labels for model in models])
    if 1 - is_wrong.mean(axis=1).min() < _MIN_BEST_ACCURACY:
        return None
    votes = np.zeros((len(labels), len(analysis.results.record.data.classes)), np.float32)
    for predicted, confidence in models:
        votes[np.arange(len(labels)), predicted] += confidence * (predicted != labels)
    votes /= len(models)
    consensus = TopPredictions.from_probabilities(votes)
    indices = np.flatnonzero(is_wrong.mean(axis=0) >= _MIN_ERROR_FRACTION)
    return consensus, _sort_by_confidence(indices, consensus)


def list_mistakes(
    cell: str | None = None,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    against: str | None = None,
    all_seeds: bool = False,
    study: str | None = None,
) -> list[Mistake]:
    """List a cell's misclassified test images, in descending order of confidence.

    Args:
        cell: A cell, `best` for the recommended configuration, or None for suspected label errors.
        workspace: Where the study ran.
        against: A control. The result is then the control's mistakes that `cell` fixed, followed
            by the mistakes of `cell` that the control does not make.
        all_seeds: Whether to use the mean probabilities of all seeds of a cell's configuration.
            With `against`, those are the seeds that both configurations have finished.
        study: The study to search; by default the latest, or for a cell, all of them.

    Raises:
        InputError: If a cell is unknown or unfinished, if `cell` and `against` have different test
            images, or if the models are too few or too weak to find label errors.
    """
    if cell is None:
        if against:
            raise InputError("--against needs a cell to compare, as in: mistakes best --against ID")
        return _list_suspected_label_errors(read_results(study, workspace))
    all_seeds = all_seeds or BEST in (cell, against)
    models = _select_models(cell, workspace, study, all_seeds=all_seeds)
    if against is None:
        images, predictions = _load_predictions(models)
        return images.build_mistakes(predictions, images.find_errors(predictions))
    control_models = _select_models(against, workspace, study, all_seeds=all_seeds)
    paired_seeds = sorted(models.rows_by_seed.keys() & control_models.rows_by_seed.keys())
    images, predictions = _load_predictions(models, paired_seeds)
    control_images, control = _load_predictions(control_models, paired_seeds)
    if (images.names, images.classes) != (control_images.names, control_images.classes):
        raise InputError(
            f"'{cell}' and '{against}' have different test images. With folds, add --all-seeds."
        )
    fixed_indices = images.find_errors(control, correct_in=predictions)
    regressed_indices = images.find_errors(predictions, correct_in=control)
    return [
        *images.build_mistakes(control, fixed_indices, Change.FIXED),
        *images.build_mistakes(predictions, regressed_indices, Change.REGRESSED),
    ]


def _sort_by_confidence(indices: Integers, predictions: TopPredictions) -> Integers:
    return indices[np.argsort(-predictions.confidence[indices], kind="stable")]


def _list_suspected_label_errors(results: StudyResults) -> list[Mistake]:
    analysis = StudyAnalysis(results)
    if not (label_errors := find_suspected_label_errors(analysis)):
        raise InputError(
            f"finding suspected label errors needs {_MIN_MODEL_COUNT} models above chance, one of "
            f"them with at least {_MIN_BEST_ACCURACY:.0%} accuracy, and {results.version.name} "
            "does not have them. Pass a cell to list its mistakes."
        )
    return TestedImages.from_cells(results, analysis.reference_rows).build_mistakes(*label_errors)


def _select_models(
    cell: str, workspace: WorkspaceLike, study: str | None, *, all_seeds: bool
) -> _Models:
    selection = select_cells(cell, workspace, study)
    if not all_seeds:
        return _Models(selection.results, {selection.rows[0].seed: selection.rows})
    configuration = Configuration.from_cell(selection.first_cell.cell)
    if not (rows_by_seed := StudyAnalysis(selection.results).get_rows_by_seed(configuration)):
        raise InputError(f"the configuration of '{cell}' has not finished all folds of any seed.")
    return _Models(selection.results, rows_by_seed)


def _load_predictions(
    models: _Models, seeds: Sequence[int] = ()
) -> tuple[TestedImages, TopPredictions]:
    """Load the test images and the mean predictions over `seeds`, by default over all seeds."""
    replicates = [models.rows_by_seed[seed] for seed in seeds or models.rows_by_seed]
    images = TestedImages.from_cells(models.results, replicates[0])
    return images, load_mean_predictions(replicates, models.results.view)
