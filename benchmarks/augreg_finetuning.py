"""Fine-tunes augreg's `resnet18` with its default recipe, through the Trainer's code path."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from augreg.models.datasets import ImageSet, TrainingData
from augreg.models.device import get_training_device
from augreg.models.training.learner import Learner
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.loop import train
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from benchmarks.work import FINETUNING_BATCH_SIZE, measure_throughput


def load_images(path: str, split: str) -> ImageSet:
    with np.load(path) as arrays:
        pixels, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
    return ImageSet([(pixels, labels, np.arange(len(labels)))], pixels.shape[1:])


def create_learner(path: str, seed: int, **options: str) -> Learner:
    photos = load_images(path, "train")
    grid = {"network": "resnet18", "augmentation": "light", "image_size": photos.shape[0]}
    study = {"name": "bench", "data": {"source": path}, "networks": {"resnet18": options}}
    [cell] = expand_grid(Study.model_validate(study | {"grid": grid | {"seed": seed}}))
    data = TrainingData(photos, tuple(map(str, range(photos.labels.max() + 1))))
    return get_or_create_learner(cell.training, data, get_training_device())


def finetune(path: str, *seeds: str) -> None:
    """Print each seed's accuracy and seconds, including tracing and batch norm recalibration."""
    for seed in seeds:
        learner = create_learner(path, int(seed))
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            train(learner, Path(directory, "checkpoint.npz"))
            seconds = time.perf_counter() - start_time
        print(learner.compute_metrics(load_images(path, "test"))["accuracy"], seconds)


def print_throughput(path: str) -> None:
    """Print the images per second with no layer frozen, and with the early layers frozen."""
    for freeze in ("none", "early"):
        step = partial(
            create_learner(path, 0, freeze=freeze).run_train_steps,
            0,
            [np.arange(FINETUNING_BATCH_SIZE)],
            [1e-3],
        )
        print(measure_throughput(step, 5, FINETUNING_BATCH_SIZE))


if __name__ == "__main__":
    {"finetune": finetune, "rates": print_throughput}[sys.argv[1]](*sys.argv[2:])
