"""Measures the coverage of cross-validation's confidence intervals on real training runs.

    python -m benchmarks.fold_coverage CIFAR10_BINARY_DIRECTORY [--draws 150]

Each draw is a small dataset sampled from CIFAR-10's training images, at 8x8 pixels. Three
configurations of a small network are trained on its folds. The true value is those models' mean
accuracy on reference images outside all draws. The configuration `replica` is `none` with other
seeds, so its true difference from `none` is near zero. The test set is not read.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np

from augreg.components.datasets.folds import assign_folds
from augreg.models.datasets import ImageSet, TrainingData
from augreg.models.device import Device
from augreg.models.networks.layers import Tap
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.loop import train
from augreg.pipeline.analysis.compare import compare
from augreg.pipeline.statistics.outcomes import Outcome, classify_interval
from augreg.schemas.parts.specs import NetworkSpec
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid

IMAGE_COUNT = 300  # per sampled dataset
REFERENCE_IMAGE_COUNT = 5000
SEED_COUNT = 3
FOLD_COUNT = 5
DEVICE = Device("CPU", steps_per_call=32)
PAIRS = [("dropout", "none"), ("replica", "none")]


@NetworkSpec(epochs=6, batch_size=48, learning_rate=0.05, schedule="one-cycle", shares_graph=True)
def build_small_network(images, classes, *, batch_norm, width):
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Flatten()(4 * images - 2))
    return keras.layers.Dense(classes)(Tap("dropout")(hidden))


def load_training_images(cifar_directory: Path) -> ImageSet:
    files = sorted(cifar_directory.glob("data_batch_*.bin"))
    rows = np.concatenate([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in files])
    pixels = rows[:, 1:].reshape(-1, 3, 8, 4, 8, 4).mean((3, 5)).transpose(0, 2, 3, 1)
    chunk = pixels.round().astype(np.uint8), rows[:, 0].astype(np.int64), np.arange(len(rows))
    return ImageSet([chunk], (8, 8, 3))


def cross_validate(training, sample: ImageSet, folds: np.ndarray, reference_images: ImageSet):
    """Return the out-of-fold predictions for `sample`, and the fold models' mean true accuracy."""
    predicted, true_accuracies = np.zeros(len(sample), np.int64), []
    with tempfile.TemporaryDirectory() as directory:
        for fold in range(FOLD_COUNT):
            held_out = np.flatnonzero(folds == fold)
            data = TrainingData(sample.select(np.flatnonzero(folds != fold)), tuple("0123456789"))
            learner = get_or_create_learner(training, data, DEVICE)
            train(learner, Path(directory, f"{fold}.npz"))
            predicted[held_out] = learner._classify(sample.take(held_out))
            true_accuracies.append(learner.compute_metrics(reference_images)["accuracy"])
    return predicted, np.mean(true_accuracies)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=150, choices=range(1, 151), metavar="N")
    arguments = parser.parse_args()
    images = load_training_images(arguments.data)
    reference_images = images.select(np.arange(len(images) - REFERENCE_IMAGE_COUNT, len(images)))
    study = {
        "name": "coverage",
        "networks": {"small": {"kind": "benchmarks.fold_coverage:build_small_network"}},
        "grid": {"network": "small", "regularization": ["none", "dropout"]},
    }
    baseline, dropout = (cell.training for cell in expand_grid(Study.model_validate(study)))
    configurations = {"none": (baseline, 0), "dropout": (dropout, 0), "replica": (baseline, 10**6)}
    records = {pair: [] for pair in PAIRS}
    for sample_index in range(arguments.draws):
        indices = np.arange(sample_index * IMAGE_COUNT, (sample_index + 1) * IMAGE_COUNT)
        sample, runs = images.select(indices), {name: [] for name in configurations}
        for seed in range(sample_index * SEED_COUNT, (sample_index + 1) * SEED_COUNT):
            folds = assign_folds(sample.labels, indices, FOLD_COUNT, seed)
            for name, (training, offset) in configurations.items():
                seeded = training.model_copy(update={"seed": seed + offset})
                runs[name].append(cross_validate(seeded, sample, folds, reference_images))
        predictions = {
            name: np.array([run[0] for run in seed_runs]) for name, seed_runs in runs.items()
        }
        true_accuracies = {
            name: np.mean([run[1] for run in seed_runs]) for name, seed_runs in runs.items()
        }
        for pair, interval in zip(PAIRS, compare(sample.labels, predictions, PAIRS), strict=True):
            is_covered = (
                interval.low <= true_accuracies[pair[0]] - true_accuracies[pair[1]] <= interval.high
            )
            is_significant = classify_interval(interval, margin=0.01) in (
                Outcome.SUPERIOR,
                Outcome.INFERIOR,
            )
            records[pair].append((is_covered, is_significant, (interval.high - interval.low) / 2))
        if (sample_index + 1) % 10 == 0 or sample_index + 1 == arguments.draws:
            for pair, rows in records.items():
                coverage, significant_percent, half_width = 100 * np.mean(rows, 0)
                print(
                    f"{sample_index + 1} draws, {pair[0]} - {pair[1]}: covers {coverage:.1f}%, "
                    f"±{half_width:.1f} points, helps or hurts in {significant_percent:.1f}%",
                    flush=True,
                )


if __name__ == "__main__":
    main()
