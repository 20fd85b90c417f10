"""The paper's published results, for the cells that follow its protocol."""

import csv
import functools
from pathlib import Path
from typing import Any

from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.training_config import TrainingConfig
from augreg.schemas.study.config import PUBLISHED, Study
from augreg.schemas.study.grid import expand_grid

# The content key of the complete dataset, in any layout.
_CIFAR10_CONTENT_KEY = "70b82a1f5ece9a57"
# CIFAR-100 is identified by its shape: 20 superclasses of 5 classes, 500 + 100 images each.
_CIFAR100_SHAPE = ((32, 32, 3), (500,) * 100, (100,) * 100, 20)
# By the CSV's columns (weight_decay, dropout).
_REGULARIZATION_NAMES = {
    ("true", "true"): "decay+dropout",
    ("false", "true"): "dropout",
    ("false", "false"): "none",
}


def get_paper_result(cell: Cell, data: DatasetSummary, metric: str = "accuracy") -> float | None:
    """Return the paper's TTA accuracy (0 to 1) or weight norm for `cell`.

    Returns:
        None if the paper has no such result, or if `cell` or `data` departs from its protocol.
    """
    dataset = _identify_dataset(data)
    point = (cell.network, cell.augmentation, cell.regularization, cell.batch_norm)
    result = _load_results().get((dataset, metric, *point, cell.train_percent))
    return result if result is not None and _matches_protocol(cell) else None


def _identify_dataset(data: DatasetSummary) -> str | None:
    if data.content_key == _CIFAR10_CONTENT_KEY:
        return "cifar10"
    shape = data.preparation.shape, data.train_counts, data.test_counts, len({*data.superclass_of})
    return "cifar100" if shape == _CIFAR100_SHAPE else None


def _matches_protocol(cell: Cell) -> bool:
    point = cell.network, cell.augmentation, cell.regularization, cell.batch_norm
    expected = _make_protocol_cell(*point)
    has_same_sampling = cell.subset.sampling == "random" or (
        cell.train_percent == 100 and cell.subset.sampling == "stratified"
    )
    has_same_views = cell.evaluation.tta_views == expected.evaluation.tta_views
    has_same_training = _dump_protocol_settings(cell.training) == _dump_protocol_settings(
        expected.training
    )
    return has_same_sampling and has_same_views and has_same_training and not cell.subset.fold


@functools.cache
def _make_protocol_cell(
    network: str, augmentation: str, regularization: str, batch_norm: bool
) -> Cell:
    study = {
        "name": "paper",
        "data": {"source": "cifar10"},
        "training": {"refresh_batch_norm": False},
        "regularizers": {"decay": {"strength": PUBLISHED}},
        "grid": {
            "network": network,
            "augmentation": augmentation,
            "regularization": regularization,
            "batch_norm": batch_norm,
        },
    }
    return expand_grid(Study.model_validate(study))[0]


def _dump_protocol_settings(training: TrainingConfig) -> dict[str, Any]:
    """Return the settings that the paper specifies, which excludes the seed and interpolation.

    TensorFloat-32 counts as float32.
    """
    if training.precision == "tensorfloat32":
        training = training.model_copy(update={"precision": "float32"})
    ignored_options = {"__all__": {"options": {"interpolation"}}}
    return training.model_dump(
        exclude={"seed": True, "shares_graph": True, "augmentation": ignored_options}
    )


@functools.cache
def _load_results() -> dict[tuple[object, ...], float]:
    results: dict[tuple[object, ...], float] = {}
    with (Path(__file__).parent.parent / "paper_results.csv").open() as file:
        for row in csv.DictReader(file):
            point = (
                *(row[name] for name in ("dataset", "metric", "network", "augmentation")),
                _REGULARIZATION_NAMES[row["weight_decay"], row["dropout"]],
                row["batch_norm"] == "true",
                float(row["train_percent"]),
            )
            value = float(row["value"])
            results[point] = round(value / 100, 4) if row["metric"] == "accuracy" else value
    return results
