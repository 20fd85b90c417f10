"""Classification metrics from a confusion matrix."""

import numpy as np
from numpy.typing import NDArray


def compute_confusion_matrix(
    labels: NDArray[np.integer], predicted: NDArray[np.integer], class_count: int
) -> NDArray[np.int64]:
    """Return the (class_count, class_count) counts, indexed by true and then predicted class."""
    flat_indices = labels.astype(np.int64) * class_count + predicted
    return np.bincount(flat_indices, minlength=class_count * class_count).reshape(
        class_count, class_count
    )


def compute_classification_metrics(confusion: NDArray[np.int64]) -> dict[str, float]:
    """Return the accuracy, balanced accuracy and macro F1 score of a confusion matrix.

    Balanced accuracy is the mean over classes of TP / (TP + FN). Macro F1 is the mean of 2 TP / (2
    TP + FP + FN). Both means exclude the classes that have no example.
    """
    has_examples = confusion.sum(1) > 0
    true_positives, actual_counts, predicted_counts = (
        counts[has_examples]
        for counts in (confusion.diagonal(), confusion.sum(1), confusion.sum(0))
    )
    return {
        "accuracy": float(true_positives.sum() / actual_counts.sum()),
        "balanced_accuracy": float(np.mean(true_positives / actual_counts)),
        "macro_f1": float(np.mean(2 * true_positives / (actual_counts + predicted_counts))),
    }
