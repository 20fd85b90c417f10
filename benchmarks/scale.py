"""Checks that cost grows at most linearly with the job, and that SIGKILL loses no work.

python -m benchmarks.scale cells|images|photos|kills DIRECTORY

`photos` reads the class directories in DIRECTORY/photos.
"""

import argparse
import random
import subprocess
import time
from pathlib import Path

import numpy as np

from augreg.pipeline.storage.metadata_store import NODE, Properties, Store
from augreg.pipeline.storage.workspace import Workspace
from benchmarks import command

_COMPARED_FIELDS = ("cell", "status", "accuracy", "accuracy_tta", "log_loss", "weight_norm")


def scale_cell_count(root: Path) -> None:
    """Print the time per cell, the memory and each command's time, at 30 and 1,020 cells."""
    for seed_count in (1, 34):
        directory = root / f"{30 * seed_count}-cells"
        grid = {"augmentation": ["none", "light", "heavier"], "regularization": ["none", "decay"]}
        command.write_study(
            directory,
            grid=grid
            | {
                "network": "allcnn-shallower",
                "train_percent": [1, 2, 3, 4, 5],
                "seed": list(range(seed_count)),
            },
            training={"epochs": 2, "width": 0.05},
            evaluation={"tta_views": 1},
        )
        first_run = command.run_augreg(directory, "run", "study.yaml", "--jobs", 2)
        commands = {
            "rerun": ("run", "study.yaml"),
            "results": ("results",),
            "verdict": ("verdict",),
            "plan": ("plan", "study.yaml"),
            "report": ("view", "--out", "report"),
        }
        times = ", ".join(
            f"{name} {_measure_median_seconds(directory, arguments):.2f} s"
            for name, arguments in commands.items()
        )
        end_times = command.read_cell_end_times(directory)
        print(
            f"{len(end_times)} cells: {np.diff(end_times).mean():.2f} s each, "
            f"{first_run.peak_gb:.2f} GB, {first_run.worker_gb:.2f} GB in one worker; {times}",
            flush=True,
        )


def _measure_median_seconds(directory: Path, arguments: tuple[str, ...]) -> float:
    return float(np.median([command.run_augreg(directory, *arguments).seconds for _ in range(5)]))


def scale_image_count(root: Path) -> None:
    """Print the time and memory to ingest 32x32 images, train for one epoch and evaluate."""
    for image_count in (60_000, 600_000):
        directory = root / f"{image_count}-images"
        command.write_study(
            directory,
            data={"source": "images.npz", "test_percent": 5},
            grid={"network": "allcnn-shallower"},
            training={"epochs": 1, "width": 0.01},
            evaluation={"tta_views": 1},
        )
        pixels = np.random.default_rng(0).integers(0, 256, (image_count, 32, 32, 3), np.uint8)
        np.savez(directory / "images.npz", x=pixels, y=np.arange(image_count) % 10)
        del pixels
        measurement = command.run_augreg(directory, "run", "study.yaml")
        print(
            f"{image_count:,} images: {measurement.seconds:.0f} s, {measurement.peak_gb:.2f} GB",
            flush=True,
        )


def scale_photo_count(root: Path) -> None:
    """Print the time and memory of a frozen study on a tenth of the photos, and on all."""
    files = sorted(root.glob("photos/*/*"))
    for subset in (files[::10], files):
        directory = root / f"{len(subset)}-photos"
        for file in subset:
            (link := directory / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(file)
        command.write_study(
            directory,
            data={"source": "photos", "image_size": 128},
            grid={
                "network": "dinov2-small",
                "image_size": 56,
                "head": ["linear", "kernel"],
                "augmentation": ["none", "light"],
                "regularization": ["none", "decay+dropout"],
                "seed": [0, 1],
            },
            training={"views": 1},
        )
        measurement, summary = command.plan_and_run(directory, "study.yaml")
        print(f"{len(subset):,} photos: {summary}", measurement.stdout, sep="\n", flush=True)


def check_crash_recovery(root: Path, kill_count: int = 20) -> None:
    """Kill a run at random times, and compare its results with an uninterrupted run's."""
    study = {
        "grid": {
            "augmentation": "heavier",
            "regularization": ["none", "decay+dropout"],
            "seed": 0,
        },
        "training": {"epochs": 40, "width": 0.25, "batch_size": 32},
    }
    uninterrupted, interrupted = root / "uninterrupted", root / "interrupted"
    for directory in (uninterrupted, interrupted):
        command.write_study(directory, **study)
    run_seconds = command.run_augreg(uninterrupted, "run", "study.yaml").seconds
    rng = random.Random(0)
    discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    hit_count = 0
    for _ in range(kill_count):
        process = subprocess.Popen(
            [command.COMMAND, "run", "study.yaml"], cwd=interrupted, **discard_output
        )
        time.sleep(rng.uniform(0.005, 0.3) * run_seconds)
        hit_count += process.poll() is None
        process.kill()
        process.wait()
    command.run_augreg(interrupted, "run", "study.yaml")

    actual, expected = (
        [[row[field] for field in _COMPARED_FIELDS] for row in command.read_results(directory)]
        for directory in (interrupted, uninterrupted)
    )
    artifacts = Store(Workspace(interrupted / "augreg-workspace")).mlmd.get_artifacts()
    models = [
        properties for properties in map(Properties, artifacts) if "weight_norm" in properties
    ]
    print(
        f"{hit_count} of {kill_count} kills hit a running study. "
        f"Same results: {actual == expected}. "
        f"{len(models)} models for {len({model[NODE] for model in models})} cells, after "
        f"{sum(model['resumes'] for model in models)} resumes from checkpoints."
    )


if __name__ == "__main__":
    checks = {
        "cells": scale_cell_count,
        "images": scale_image_count,
        "photos": scale_photo_count,
        "kills": check_crash_recovery,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("directory", type=Path, help="an empty working directory")
    arguments = parser.parse_args()
    checks[arguments.check](arguments.directory.resolve())
