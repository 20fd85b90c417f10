"""Loads the predictions that the Evaluator stored for a cell."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augreg.pipeline.statistics.jackknife import Integers
from augreg.schemas.records.results import PREDICTIONS_FILE, Result


class TopPredictions(NamedTuple):
    """The top-1 class index and its probability for each of N images, both of shape (N,)."""

    predicted: Integers
    confidence: NDArray[np.float32]

    @classmethod
    def from_probabilities(cls, probabilities: NDArray[np.float32]) -> "TopPredictions":
        """Select the top-1 predictions from `probabilities` of shape (N, classes)."""
        predicted = probabilities.argmax(1)
        return cls(predicted, probabilities[np.arange(len(predicted)), predicted])


def load_prediction_array(row: Result, name: str) -> NDArray[Any]:
    """Load the array `name` from the predictions file of the finished cell `row`."""
    assert row.evaluation_path
    with np.load(Path(row.evaluation_path, PREDICTIONS_FILE)) as arrays:
        return np.asarray(arrays[name])


def load_out_of_fold_array(cells: Sequence[Result], name: str) -> NDArray[Any]:
    """Concatenate the array `name` over `cells`, the folds of one seed.

    Returns:
        One row per image, in the same order for every seed. Without folds, the first cell's array.
    """
    if cells[0].fold is None:
        return load_prediction_array(cells[0], name)
    _, row_order = np.unique(
        np.concatenate([load_prediction_array(row, "index") for row in cells]), return_index=True
    )
    return np.concatenate([load_prediction_array(row, name) for row in cells])[row_order]


def load_image_names(cells: Sequence[Result]) -> list[str]:
    """Load the image names, in the row order of `load_out_of_fold_array`."""
    return [name.decode() for name in load_out_of_fold_array(cells, "names").tolist()]
