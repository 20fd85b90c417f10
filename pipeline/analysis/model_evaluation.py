"""Computes the metrics of one model's predictions on labelled images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from augreg.models.metrics import compute_classification_metrics, compute_confusion_matrix
from augreg.pipeline.statistics.calibration import compute_calibration
from augreg.pipeline.statistics.jackknife import Integers, Scorer, SeedScore
from augreg.pipeline.statistics.variance_components import VarianceComponents
from augreg.schemas.records.model_evaluation import ClassMetrics, Confusion, ModelEvaluation
from augreg.schemas.records.pushed_version import ScoreInterval
from augreg.schemas.records.training_config import Metric

_MAX_CONFUSION_COUNT = 10


def estimate_model_score(scorer: Scorer, predicted: Integers) -> ScoreInterval:
    """Return the score of one model's `predicted` class ids, with its jackknife interval."""
    seed_score = SeedScore.from_predictions(scorer, predicted)
    estimate = VarianceComponents(scorer, [[seed_score]]).estimate_score(0)
    return ScoreInterval(score=estimate.mean, low=estimate.low, high=estimate.high)


def score_predictions(
    probabilities: NDArray[np.float32],
    labels: Integers,
    groups: Integers,
    classes: Sequence[str],
    *,
    metric: Metric,
    eval_mode: str,
) -> ModelEvaluation:
    """Compute the fields of a `ModelEvaluation` that follow from the predictions.

    Args:
        probabilities: Of shape (images, classes).
        labels: The class id of each image.
        groups: A value for each image. Images with the same value count as one sample.
        classes: The class names.
        metric: The metric that gets an interval.
        eval_mode: The evaluation mode of `probabilities`.
    """
    predicted = probabilities.argmax(1)
    confusion = compute_confusion_matrix(labels, predicted, len(classes))
    label_counts, predicted_counts = confusion.sum(1), confusion.sum(0)
    interval = estimate_model_score(Scorer(metric, labels, groups, len(classes)), predicted)
    mistakes = np.argwhere(confusion * ~np.eye(len(classes), dtype=bool))
    mistakes = mistakes[np.argsort(-confusion[tuple(mistakes.T)], kind="stable")]
    return ModelEvaluation(
        metric=metric,
        view=eval_mode,
        **interval.model_dump(),
        **compute_classification_metrics(confusion),
        calibration_error=compute_calibration(probabilities.max(1), predicted == labels).error,
        image_count=len(labels),
        group_count=len(np.unique(groups)),
        classes=tuple(
            ClassMetrics(
                name=classes[index],
                precision=confusion[index, index] / max(1, predicted_counts[index]),
                recall=confusion[index, index] / label_counts[index],
                image_count=int(label_counts[index]),
            )
            for index in np.flatnonzero(label_counts).tolist()
        ),
        confusions=tuple(
            Confusion(
                label=classes[row],
                predicted=classes[column],
                image_count=int(confusion[row, column]),
            )
            for row, column in mistakes[:_MAX_CONFUSION_COUNT]
        ),
        missing_classes=tuple(
            classes[index] for index in np.flatnonzero(label_counts == 0).tolist()
        ),
    )
