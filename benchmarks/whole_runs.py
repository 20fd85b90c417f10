"""The benchmarks that run a complete study through the CLI."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import command

OVERHEAD_CELL_COUNT = 12
# The network, the stored size and the `training` section of each.
_ESTIMATED_STUDIES = {
    "frozen": ("dinov2-small", 112, {"views": 1}),
    "fine-tuned": ("resnet18", 96, {"epochs": 3}),
    "scratch": ("quick", 32, {"epochs": 15}),
}


def time_demo(directory: Path) -> None:
    measurement, summary = command.plan_and_run(directory, "demo")
    print(f"demo: {summary}", measurement.stdout, sep="\n", flush=True)


def check_estimates(directory: Path, photos: Path) -> None:
    """Print the planned and the measured time of a frozen, a fine-tuned and a scratch study."""
    for name, (network, image_size, training) in _ESTIMATED_STUDIES.items():
        grid = {"network": network, "image_size": image_size, "seed": [0, 1]}
        grid["augmentation"] = ["none", "crop"]
        data = {"source": str(photos), "image_size": image_size, "similarity_groups": False}
        if name == "frozen":
            grid |= {"head": ["mlp", "kernel"], "regularization": ["none", "decay"]}
        command.write_study(directory / name, data=data, grid=grid, training=training)
        _, summary = command.plan_and_run(directory / name, "study.yaml")
        print(f"plan, {name}: {summary}", flush=True)


def compare_overhead(directory: Path, cifar_directory: Path) -> None:
    """Compare augreg with stock TFX on a near-empty network, for one epoch on 1% of the images.

    augreg also predicts one TTA view.
    """
    command.write_study(
        directory,
        data={"source": str(cifar_directory)},
        grid={
            "train_percent": 1,
            "seed": [0, 1],
            "augmentation": ["none", "light", "heavier"],
            "regularization": ["none", "decay+dropout"],
        },
        training={"epochs": 1, "width": 0.01},
        evaluation={"tta_views": 1},
    )
    measurement, summary = command.plan_and_run(directory, "study.yaml")
    commands = {
        "--help": ["--help"],
        "results": ["results"],
        "lineage": ["lineage", command.read_results(directory)[0]["cell"]],
    }
    times = {
        name: command.run_augreg(directory, *arguments).seconds
        for name, arguments in commands.items()
    }
    times["a wrong key"] = command.run_augreg(
        directory, "run", "demo", "--set", "a=1", expected_status=2
    ).seconds
    print(
        "commands, seconds:",
        json.dumps({name: round(seconds, 2) for name, seconds in times.items()}),
        flush=True,
    )

    stock_command = [sys.executable, "-m", "benchmarks.stock_tfx", str(directory)]
    subprocess.run([*stock_command, str(cifar_directory)], check=True, capture_output=True)
    start_time = time.perf_counter()
    for seed in range(OVERHEAD_CELL_COUNT):
        subprocess.run([*stock_command, str(seed)], check=True, capture_output=True)
    stock_seconds = time.perf_counter() - start_time
    ratio = stock_seconds / measurement.seconds
    print(f"overhead: {ratio:.2f}x (augreg {summary}; stock TFX {stock_seconds:.0f} s)", flush=True)


def measure_memory(directory: Path, cifar_directory: Path) -> None:
    """Measure two full-width All-CNN cells. A worker loads all images, whatever `train_percent`."""
    command.write_study(
        directory,
        data={"source": str(cifar_directory)},
        grid={
            "augmentation": "heavier",
            "regularization": ["none", "decay+dropout"],
            "train_percent": 10,
        },
        training={"epochs": 1},
        evaluation={"tta_views": 1},
    )
    print(f"memory: {command.plan_and_run(directory, 'study.yaml')[1]}", flush=True)
