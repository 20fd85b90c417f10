"""The path that `init` proposes for photos: its times, and its score beside a user's script."""

import json
import random
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import balanced_accuracy_score

from augreg.schemas.records.results import PREDICTIONS_FILE
from benchmarks import command, release

RELABELLED_COUNT = 3
ADDED_COUNT = 50
PREDICTED_COUNT = 2000


def time_first_answer(directory: Path, photos: Path, package_root: Path | None = None) -> float:
    """Return the seconds that `init` and `run` take on `photos`, in a new `directory`."""
    directory.mkdir()
    return sum(
        command.run_augreg(directory, *arguments, package_root=package_root).seconds
        for arguments in (("init", photos), ("run", "study.yaml"))
    )


def compare_first_answer(directory: Path, photos: Path) -> None:
    """Compare the times from `init` to a prediction with release 0.2's, then time the reruns."""
    photos = shutil.copytree(photos, directory / "photos")
    seconds = {
        name: _time_commands(directory / name, photos, package_root)
        for name, package_root in release.extract_versions(directory, "0.2").items()
    }
    for step in seconds["augreg"]:
        release.print_ratio(step, {name: times[step] for name, times in seconds.items()})
    _print_seconds("first-answer", _time_reruns(directory / "augreg", photos))


def measure_study(directory: Path, photos: Path, peer_python: str) -> None:
    """Time each command on a copy of `photos`, and score the script on the study's folds."""
    photos, project = shutil.copytree(photos, directory / "photos"), directory / "project"
    seconds = _time_commands(project, photos)
    recommended = json.loads(command.run_augreg(project, "verdict", "--json").stdout)["recommended"]
    splits, predictions = _read_folds(project, photos, recommended["cells"])
    script_predictions, seconds["the script"] = _run_script(splits, peer_python)
    print(
        f"study: balanced accuracy {_score(predictions):.1%}, "
        f"the script on the same folds {_score(script_predictions):.1%}",
        flush=True,
    )
    _compare_prediction(project, _list_photos(photos)[:PREDICTED_COUNT], peer_python)
    _print_seconds("study", seconds | _time_reruns(project, photos))


def compare_held_out(directory: Path, photos: Path, new_photos: Path, peer_python: str) -> None:
    """Score the pushed model and the script on `new_photos`, which show other objects."""
    project = directory / "project"
    time_first_answer(project, photos)
    estimate = json.loads(command.run_augreg(project, "verdict", "--json").stdout)["recommended"]
    command.run_augreg(project, "push", "best", "serving")
    evaluation = command.run_augreg(project, "evaluate", "serving", new_photos, "--json")
    split = {"train": _list_photos(photos), "test": _list_photos(new_photos)}
    print(
        f"held-out: balanced accuracy {json.loads(evaluation.stdout)['balanced_accuracy']:.1%}, "
        f"the script {_score(_run_script([split], peer_python)[0]):.1%}; the estimate was "
        f"{estimate['score']:.1%} ({estimate['low']:.1%} to {estimate['high']:.1%})",
        flush=True,
    )


def _time_commands(
    project: Path, photos: Path, package_root: Path | None = None
) -> dict[str, float]:
    seconds = {"init and run": time_first_answer(project, photos, package_root)}
    for name, arguments in {
        "push": ("push", "best", "serving"),
        "predict one": ("predict", "serving", _list_photos(photos)[0]),
    }.items():
        seconds[name] = command.run_augreg(project, *arguments, package_root=package_root).seconds
    return seconds


def _time_reruns(project: Path, photos: Path) -> dict[str, float]:
    """Time `run` after moving some of `photos` to another class, and after adding flipped ones."""
    rng, files = random.Random(0), _list_photos(photos)
    class_directories = sorted({file.parent for file in files})
    for file in rng.sample(files, RELABELLED_COUNT):
        file.rename(class_directories[class_directories.index(file.parent) - 1] / file.name)
    seconds = {"run after relabelling": command.run_augreg(project, "run", "study.yaml").seconds}
    for index, file in enumerate(rng.sample(_list_photos(photos), ADDED_COUNT)):
        ImageOps.flip(Image.open(file)).save(file.with_stem(f"added{index}"))
    return seconds | {"run after adding": command.run_augreg(project, "run", "study.yaml").seconds}


def _compare_prediction(project: Path, files: list[Path], peer_python: str) -> None:
    """Compare `predict` with a PyTorch process that computes the features at the same size."""
    input_size = command.read_results(project)[0]["image_size"]
    seconds = {"augreg": command.run_augreg(project, "predict", "serving", *files).seconds}
    _, seconds["PyTorch"] = _run_script(
        [{"train": [], "test": files}], peer_python, *map(str, input_size)
    )
    release.print_ratio(f"predict {len(files):,}", seconds)


def _print_seconds(row: str, seconds: Mapping[str, float]) -> None:
    rounded = {name: round(value, 1) for name, value in seconds.items()}
    print(f"{row}, seconds: {json.dumps(rounded)}", flush=True)


def _list_photos(directory: Path) -> list[Path]:
    return sorted(directory.glob("*/*"))


def _read_folds(
    project: Path, photos: Path, cell_ids: list[str]
) -> tuple[list[dict[str, list[Path]]], dict[Path, str]]:
    """Return the splits of the first seed of `cell_ids`, and its out-of-fold predicted classes."""
    rows = [row for row in command.read_results(project) if row["cell"] in cell_ids]
    first_seed, splits, predictions = min(row["seed"] for row in rows), [], {}
    for row in (row for row in rows if row["seed"] == first_seed):
        with np.load(Path(row["evaluation_path"], PREDICTIONS_FILE)) as arrays:
            test = [photos / name.decode() for name in arrays["names"]]
            predictions |= zip(test, arrays["classes"][arrays["plain"].argmax(1)], strict=True)
        splits.append({"train": sorted({*_list_photos(photos)} - {*test}), "test": test})
    return splits, predictions


def _run_script(
    splits: list[dict[str, list[Path]]], peer_python: str, *arguments: str
) -> tuple[dict[Path, str], float]:
    """Return the script's predicted class of each test image, and its run time in seconds."""
    start_time = time.perf_counter()
    output = subprocess.check_output(
        [peer_python, "-m", "benchmarks.frozen_script_peer", *arguments],
        input=json.dumps(splits, default=str),
        text=True,
    )
    predictions = {Path(path): label for path, label in json.loads(output).items()}
    return predictions, time.perf_counter() - start_time


def _score(predictions: Mapping[Path, str]) -> float:
    labels = [path.parent.name for path in predictions]
    return float(balanced_accuracy_score(labels, list(predictions.values())))
