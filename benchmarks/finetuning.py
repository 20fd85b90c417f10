"""Fine-tunes ResNet-18 with augreg and with timm, on the same photos, and prints the ratios."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from augreg.pipeline.environment import build_worker_environments

IMAGE_SIZE = 128
TRAIN_COUNT = 500
TEST_COUNT = 1000
SEEDS = ("0", "1", "2")


def write_split(
    photos: Path, output_path: Path, test_slice: slice = slice(-TEST_COUNT, None)
) -> None:
    """Write a training and a test split of `photos` as .npz.

    By default neither holds the photos on which augreg's recipe was chosen, which lie between them.
    """
    files = sorted(photos.glob("*/*.jpg"))
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    order, arrays = np.random.default_rng(0).permutation(len(files)), {}
    for split, rows in {"train": order[:TRAIN_COUNT], "test": order[test_slice]}.items():
        resized = [ImageOps.fit(Image.open(files[row]), (IMAGE_SIZE, IMAGE_SIZE)) for row in rows]
        arrays |= {f"x_{split}": np.stack(resized), f"y_{split}": labels[rows]}
    np.savez(output_path, **arrays)


def compare_finetuning(photos: Path, peer_python: str) -> None:
    implementations = {
        "augreg": (
            [sys.executable, "-m", "benchmarks.augreg_finetuning"],
            build_worker_environments(1)[0],
        ),
        "timm": ([peer_python, "-m", "benchmarks.timm_peers"], dict(os.environ)),
    }

    def run_implementation(name: str, *arguments: object) -> np.ndarray:
        command, environment = implementations[name]
        process = subprocess.run(
            [*command, *arguments], env=environment, capture_output=True, check=True
        )
        return np.array(process.stdout.split(), float)

    with tempfile.TemporaryDirectory() as directory:
        write_split(photos, split := Path(directory, "split.npz"))
        runs = {
            name: run_implementation(name, "finetune", split, *SEEDS).reshape(-1, 2)
            for name in implementations
        }
        for name, measurements in runs.items():
            accuracy, seconds = measurements.mean(0)
            seed_scores = ", ".join(f"{score:.1%}" for score in measurements[:, 0])
            print(
                f"finetune, {name}: {accuracy:.1%} ({seed_scores}) after {seconds:.1f} s",
                flush=True,
            )
        print(f"finetune: {runs['timm'][:, 1].sum() / runs['augreg'][:, 1].sum():.2f}x", flush=True)
        rates = (run_implementation(name, "rates", split) for name in implementations)
        for freeze, augreg_rate, timm_rate in zip(("none", "early"), *rates, strict=True):
            summary = f"augreg {augreg_rate:.0f}, timm {timm_rate:.0f} images/s"
            print(f"freeze {freeze}: {augreg_rate / timm_rate:.2f}x ({summary})")
