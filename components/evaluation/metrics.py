"""The TFMA metric that computes every reported score.

TFMA's stock metrics take one row at a time, in Python. This one takes all rows that share their
slices as one array, which gives Beam about a hundred times fewer elements.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow_model_analysis as tfma
from tensorflow_model_analysis.metrics import metric_types
from tensorflow_model_analysis.proto import metrics_for_slice_pb2

from augreg.models.metrics import compute_classification_metrics

SCALARS = (
    "example_count",
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "top_5_accuracy",
    "log_loss",
)
CONFUSION_PLOT = "multi_class_confusion_matrix_plot"
_MIN_PROBABILITY = 1e-7  # as in Keras


@dataclass
class _Accumulator:
    pair_counts: Counter[tuple[int, int]] = field(default_factory=Counter)  # (actual, predicted)
    top_5_count: int = 0
    log_loss_sum: float = 0.0


class _Combiner(beam.CombineFn):
    """Accumulates a slice's confusion counts, top-5 hits and cross-entropy.

    The log loss is the mean of -log(max(p[label], 1e-7)) over the slice's images.
    """

    def __init__(self, keys: dict[str, Any]) -> None:
        self._keys = keys

    def create_accumulator(self) -> _Accumulator:
        return _Accumulator()

    def add_input(
        self, accumulator: _Accumulator, rows: metric_types.StandardMetricInputs
    ) -> _Accumulator:
        labels, probabilities = rows.label, rows.prediction
        # A stable sort breaks ties by class order, as argmax does.
        ranked_classes = np.argsort(-probabilities, axis=1, kind="stable")
        label_probabilities = probabilities[np.arange(len(labels)), labels].astype(np.float64)
        accumulator.pair_counts.update(
            zip(labels.tolist(), ranked_classes[:, 0].tolist(), strict=True)
        )
        accumulator.top_5_count += int((ranked_classes[:, :5] == labels[:, None]).sum())
        accumulator.log_loss_sum -= float(
            np.log(np.maximum(label_probabilities, _MIN_PROBABILITY)).sum()
        )
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[_Accumulator]) -> _Accumulator:
        merged = _Accumulator()
        for accumulator in accumulators:
            merged.pair_counts.update(accumulator.pair_counts)
            merged.top_5_count += accumulator.top_5_count
            merged.log_loss_sum += accumulator.log_loss_sum
        return merged

    def extract_output(self, accumulator: _Accumulator) -> dict[Any, Any]:
        classes, ids = np.unique(list(accumulator.pair_counts), return_inverse=True)
        confusion = np.zeros((len(classes),) * 2, np.int64)
        confusion[tuple(ids.reshape(-1, 2).T)] = list(accumulator.pair_counts.values())
        plot = metrics_for_slice_pb2.MultiClassConfusionMatrixAtThresholds()
        matrix = plot.matrices.add(threshold=0.0)
        for (actual, predicted), image_count in sorted(accumulator.pair_counts.items()):
            matrix.entries.add(
                actual_class_id=actual,
                predicted_class_id=predicted,
                num_weighted_examples=image_count,
            )
        total_count = accumulator.pair_counts.total()
        values = compute_classification_metrics(confusion) | {
            "example_count": float(total_count),
            "top_5_accuracy": accumulator.top_5_count / total_count,
            "log_loss": accumulator.log_loss_sum / total_count,
            CONFUSION_PLOT: plot,
        }
        return {self._keys[name]: value for name, value in values.items()}


def _create_computations(
    name: str, example_weighted: bool = False
) -> list[metric_types.MetricComputation]:
    keys = {scalar: metric_types.MetricKey(scalar) for scalar in SCALARS}
    keys[CONFUSION_PLOT] = metric_types.PlotKey(CONFUSION_PLOT)
    return [metric_types.MetricComputation(list(keys.values()), None, _Combiner(keys))]


class ClassificationScores(tfma.metrics.Metric):
    """Computes `SCALARS` and the confusion plot. A threshold applies to the scalar `name`."""

    def __init__(self, name: str = "accuracy") -> None:
        super().__init__(_create_computations, name=name)
