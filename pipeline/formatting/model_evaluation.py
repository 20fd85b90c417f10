"""Prints the result of `augreg evaluate`."""

import statistics
from collections.abc import Iterator

from augreg.pipeline.formatting.terminal import print_stdout, print_table
from augreg.pipeline.formatting.units import format_count
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.feature_keys import TTA
from augreg.schemas.records.model_evaluation import ModelEvaluation
from augreg.schemas.records.results import METRIC_NAMES

_MAX_CLASS_COUNT = 30  # with more classes, only those with the lowest recall are listed
_LISTED_CLASS_COUNT = 10
_LISTED_CONFUSION_COUNT = 5


def print_evaluation(evaluation: ModelEvaluation) -> None:
    """Print the details first and the score last, so that the score stays on the screen."""
    _print_classes(evaluation)
    if confusions := evaluation.confusions[:_LISTED_CONFUSION_COUNT]:
        print_stdout()
        rows = ([item.label, item.predicted, f"{item.image_count:,}"] for item in confusions)
        print_table(["label", "mistaken for", "images"], rows, left=2)
    print_stdout()
    for sentence in (*evaluation.notes, *_iter_caveats(evaluation), *_iter_scores(evaluation)):
        print_stdout(sentence)


def _print_classes(evaluation: ModelEvaluation) -> None:
    classes = list(evaluation.classes)
    if len(classes) > _MAX_CLASS_COUNT:
        recall = statistics.median(item.recall for item in classes)
        precision = statistics.median(item.precision for item in classes)
        print_stdout(
            f"Over {len(classes):,} classes, the median precision is {100 * precision:.1f}% and "
            f"the median recall {100 * recall:.1f}%. These have the lowest recall; --json has all."
        )
        classes = sorted(classes, key=lambda item: item.recall)[:_LISTED_CLASS_COUNT]
    rows = (
        [
            item.name,
            f"{item.image_count:,}",
            f"{100 * item.precision:.1f}",
            f"{100 * item.recall:.1f}",
        ]
        for item in classes
    )
    print_table(["class", "images", "precision", "recall"], rows, left=1)


def _iter_caveats(evaluation: ModelEvaluation) -> Iterator[str]:
    if unknown := evaluation.unknown_classes:
        names = format_truncated_list([f"'{name}' ({count:,})" for name, count in unknown.items()])
        images = format_count(sum(unknown.values()), "image")
        yield f"Not scored: {images} of classes that the model does not know: {names}."
    if evaluation.training_images is None:
        yield (
            "This model does not record its training images. If the data includes some, the score "
            "is too high."
        )
    elif training_names := evaluation.training_images:
        yield (
            f"Not scored: {format_count(len(training_names), 'image')} from the training set: "
            f"{format_truncated_list(training_names, 3)}."
        )
    if evaluation.selection_image_count:
        yield (
            f"The study chose this model and its temperature on "
            f"{format_count(evaluation.selection_image_count, 'image')} of this data, so this is "
            "not an independent check."
        )
    if evaluation.missing_classes:
        names = format_truncated_list([f"'{name}'" for name in evaluation.missing_classes])
        yield f"No image of {names} was scored, so the score is about the other classes only."


def _iter_scores(evaluation: ModelEvaluation) -> Iterator[str]:
    images = format_count(evaluation.image_count, "image")
    if evaluation.group_count < evaluation.image_count:
        images += f" in {format_count(evaluation.group_count, 'group')}"
    yield (
        f"Accuracy is {100 * evaluation.accuracy:.1f}%, balanced accuracy "
        f"{100 * evaluation.balanced_accuracy:.1f}%, and the calibration error "
        f"{100 * evaluation.calibration_error:.1f} points."
    )
    metric_name = ("TTA " if evaluation.view == TTA else "") + METRIC_NAMES[evaluation.metric]
    yield (
        f"\nThe model scores {100 * evaluation.score:.1f}% {metric_name} on {images} "
        f"(95% interval {100 * evaluation.low:.1f} to {100 * evaluation.high:.1f})."
    )
    if not (estimate := evaluation.estimate):
        yield "It records no estimate to compare with, since an earlier release pushed it."
        return
    conclusion = "The intervals overlap."
    if evaluation.missing_classes:
        conclusion = "That was for all classes."
    elif evaluation.high < estimate.low:
        conclusion = "The score on these images is clearly lower."
    elif evaluation.low > estimate.high:
        conclusion = "The score on these images is clearly higher."
    yield (
        f"Its study promised {100 * estimate.score:.1f}% ({100 * estimate.low:.1f} to "
        f"{100 * estimate.high:.1f}). {conclusion}"
    )
