"""The benchmarks against earlier releases, which they extract from the git history."""

import subprocess
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image
from ruamel.yaml import YAML

from benchmarks import command

RELEASE_COMMITS = {"0.1": "13b1c8e", "0.2": "3517c02"}
PHOTO_COUNT = 200
_WIDTH, _HEIGHT = 4000, 3000


def extract_versions(directory: Path, release: str = "0.1") -> dict[str, Path | None]:
    """Extract `release`, and return each version's package root; None for this checkout."""
    (package := directory / "release" / "augreg").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMITS[release]])
    subprocess.run(["tar", "-x", "-C", package], input=archive, check=True)
    return {"augreg": None, release: package.parent}


def compare_cell(directory: Path) -> None:
    """Compare the median time between the ends of near-empty cells, with one worker."""
    seconds = {}
    for name, package_root in extract_versions(directory).items():
        command.write_study(
            directory / name,
            grid={"network": "allcnn-shallower", "train_percent": 5, "seed": list(range(8))},
            training={"epochs": 1, "width": 0.05},
            evaluation={"tta_views": 1},
        )
        command.run_augreg(
            directory / name, "run", "study.yaml", "--jobs", 1, package_root=package_root
        )
        seconds[name] = np.median(np.diff(command.read_cell_end_times(directory / name)))
    print_ratio("cell", seconds)


def compare_photos(directory: Path) -> None:
    """Compare the time of `init` and of ingestion, at the image size that `init` chose."""
    _write_photos(directory / "photos")
    versions = extract_versions(directory).items()
    print_ratio(
        "photos",
        {name: _time_ingestion(directory / name, package_root) for name, package_root in versions},
    )


def _time_ingestion(directory: Path, package_root: Path | None) -> float:
    directory.mkdir()
    init = command.run_augreg(
        directory, "init", directory.parent / "photos", package_root=package_root
    )
    data = YAML(typ="safe").load(directory / "study.yaml")["data"]
    # With a network that needs no download.
    command.write_study(directory, data=data, grid={"network": "quick"})

    def is_ingested() -> bool:
        return any(directory.glob("augreg-workspace/artifacts/StatisticsGen*"))

    run = command.run_augreg(
        directory, "run", "study.yaml", package_root=package_root, kill_condition=is_ingested
    )
    return init.seconds + run.seconds


def _write_photos(directory: Path) -> None:
    """Write smooth shapes with noise, which compress to the file size of a phone's photos."""
    rng = np.random.default_rng(0)
    noise = rng.integers(0, 16, (_HEIGHT, _WIDTH, 1), np.uint8).repeat(3, 2)
    for index in range(PHOTO_COUNT):
        shapes = Image.fromarray(rng.integers(0, 240, (12, 16, 3), np.uint8))
        pixels = np.asarray(shapes.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR)) + noise
        (file := directory / f"class-{index % 2}" / f"{index}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(imagecodecs.jpeg8_encode(pixels, 90))


def print_ratio(row: str, seconds: dict[str, float]) -> None:
    """Print the release's time divided by this checkout's, which comes first in `seconds`."""
    current_seconds, release_seconds = seconds.values()
    summary = ", ".join(f"{name} {duration:.2f} s" for name, duration in seconds.items())
    print(f"{row}: {release_seconds / current_seconds:.2f}x ({summary})", flush=True)
