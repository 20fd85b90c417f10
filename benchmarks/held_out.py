"""Trains a study's cells on 500 CIFAR-10 training images, and scores them on 5,000 others.

    python -m benchmarks.held_out CIFAR10_BINARY_DIRECTORY STUDY [--set KEY=VALUE]...

This is how defaults are chosen. The test set is not read.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from augreg.models.datasets import ImageSet, TrainingData
from augreg.models.device import get_training_device
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.loop import train
from augreg.schemas.records.cell import Cell
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import load_study


def load_held_out_data(cifar_directory: Path) -> TrainingData:
    """Return 500 CIFAR-10 training images, with the next 5,000 as the validation split."""

    def make_image_set(rows: np.ndarray) -> ImageSet:
        pixels = rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return ImageSet([(pixels, rows[:, 0].astype(np.int64), np.arange(len(rows)))], (32, 32, 3))

    rows = np.fromfile(cifar_directory / "data_batch_1.bin", np.uint8).reshape(-1, 3073)
    return TrainingData(
        make_image_set(rows[:500]), tuple("0123456789"), validation=make_image_set(rows[500:5500])
    )


def train_and_score(cell: Cell, data: TrainingData, checkpoints: Path) -> str:
    """Train `cell`, and return its validation accuracy and weight norm as CSV."""
    learner = get_or_create_learner(cell.training, data, get_training_device())
    train(learner, checkpoints / f"{cell.id}.npz")
    accuracy = learner.compute_metrics(data.validation)["accuracy"]
    return f"{accuracy:.4g},{learner.compute_weight_norm():.4g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("study")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    data = load_held_out_data(arguments.data)
    print("cell,validation accuracy,weight norm")
    with tempfile.TemporaryDirectory() as checkpoints:
        for cell in expand_grid(load_study(arguments.study, settings=arguments.set)):
            print(cell.id, train_and_score(cell, data, Path(checkpoints)), sep=",", flush=True)


if __name__ == "__main__":
    main()
