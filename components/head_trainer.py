"""Trains a head of `grid.head` on stored features, for the Trainer and for `run_fn`."""

import functools
import hashlib
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from augreg.models.datasets import FeatureSet, TrainingData
from augreg.models.graph_cache import GraphCache
from augreg.models.heads.forward import apply_layers
from augreg.models.heads.problem import Problem
from augreg.models.heads.projection import Floats, Integers, Projection
from augreg.models.heads.training import train_head
from augreg.models.metrics import compute_classification_metrics, compute_confusion_matrix
from augreg.schemas.parts.pretrained import get_embedding_size
from augreg.schemas.records.history import History
from augreg.schemas.records.training_config import Range, Timescale, TrainingConfig

_MAX_SCORED_IMAGE_COUNT = 1000
_CACHE_BYTES = 200 * 2**20

# The cells of one subset share these, whatever their head and regularizers.
_projections = GraphCache[Projection](_CACHE_BYTES // 2, lambda entry: entry.components.nbytes)
_projected_features = GraphCache[Floats](_CACHE_BYTES, lambda entry: entry.nbytes)


class HeadResult(NamedTuple):
    """A trained head and its measurements."""

    weights: Sequence[np.ndarray]  # for `compute_logits`
    training: TrainingConfig  # with the selected strengths and the shapes of `weights`
    tuned: dict[str, float]  # the strengths that were selected from a range
    history: History
    train_scores: dict[str, float]
    weight_norm: float


def train_head_on_features(
    training: TrainingConfig, data: TrainingData, groups: Integers, thread_count: int
) -> HeadResult:
    """Train `training.head` on `data.train`, which is a `FeatureSet`.

    Args:
        training: The cell's settings.
        data: The training data.
        groups: The sampling group of each image of `data.train`.
        thread_count: The number of BLAS threads.
    """
    head, features, start_time = training.head, data.train, time.monotonic()
    assert head and isinstance(features, FeatureSet)
    strengths: dict[str, float | Range] = {}
    for regularizer in training.regularizers:
        assert not isinstance(regularizer.strength, Timescale)
        strengths[regularizer.kind] = regularizer.strength
    labels, class_count = features.labels, len(data.classes)
    with threadpool_limits(thread_count, user_api="blas"):
        projection, inputs = _project_features(features, get_embedding_size(training.network))
        problem = Problem(inputs, labels, class_count, training.class_weights, training.seed)
        trained = train_head(head, problem, groups, strengths)
        weights = projection.prepend_to(head, trained.layers)
        sample = np.random.default_rng(0).permutation(len(labels))[:_MAX_SCORED_IMAGE_COUNT]
        predicted = apply_layers(head, trained.layers, inputs[sample, 0]).argmax(1)
    shapes = tuple(weight.shape for weight in weights)
    return HeadResult(
        weights=weights,
        training=training.replace_values(trained.strengths).model_copy(
            update={"head_shapes": shapes}
        ),
        tuned={
            kind: value
            for kind, value in trained.strengths.items()
            if isinstance(strengths[kind], Range)
        },
        history=History(seconds=time.monotonic() - start_time, epochs=trained.epochs),
        train_scores=compute_classification_metrics(
            compute_confusion_matrix(labels[sample], predicted, class_count)
        ),
        weight_norm=trained.weight_norm,
    )


def _project_features(
    features: FeatureSet, embedding_size: int | None
) -> tuple[Projection, Floats]:
    """Return the projection of the unaugmented features, and all views' components."""
    rows, arrays = features.rows, features.arrays
    keys = [(_hash_rows(array, rows), embedding_size) for array in arrays]
    projection = _projections.get_or_create(
        keys[0], lambda: Projection.fit(arrays[0], rows, embedding_size)
    )
    projected = [
        _projected_features.get_or_create(
            (keys[0], key), functools.partial(projection.apply, array, rows)
        )
        for key, array in zip(keys, arrays, strict=True)
    ]
    return projection, np.concatenate(projected, 1)


def _hash_rows(array: Floats, rows: Integers) -> tuple[tuple[int, ...], bytes]:
    """Return a cache key for the content of `array[rows]`."""
    digest = hashlib.sha256()
    for row in rows:
        digest.update(array[row])
    return array.shape[1:], digest.digest()
