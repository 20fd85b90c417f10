"""Studies with real records and synthetic predictions, so that a verdict needs no training."""

import dataclasses
import itertools
import json
import shlex
from types import SimpleNamespace

import numpy as np

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.formatting.verdict import compute_verdict
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.recorded_study import load_recorded_study
from augreg.pipeline.storage.results import read_results
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.study_file import load_study

GRID = {
    "augmentation": ["none", "heavier"],
    "regularization": ["none", "dropout"],
    "seed": [0, 1, 2],
}


def make_pending_results(directory, grid=(), **sections):
    """Return the results of a study that has not run, by default on the digits."""
    workspace = Workspace(directory / "augreg-workspace")
    workspace.create()
    study = {"name": "made-up", "data": {"source": "digits"}, "grid": GRID | dict(grid)} | sections
    (directory / "study.yaml").write_text(json.dumps(study))
    record = resolve_study(load_study(directory / "study.yaml"), workspace)
    study_versions.register_study(Store(workspace), record)
    return read_results(record.version, workspace)


def add_outcomes(
    results, get_outcome, *, image_count=1000, seed=0, labels=None, names=None, groups=None
):
    """Return `results` with synthetic predictions, whose errors are correlated between cells.

    `get_outcome(row)` returns a cell's true accuracy, a status, or result fields that include
    `accuracy`. An accuracy is one number, or one for each image. With folds, each cell is tested on
    its own fold.
    """
    rng, classes = np.random.default_rng(seed), results.record.data.classes
    labels = np.arange(image_count) % len(classes) if labels is None else labels
    names = [f"{classes[y]}/{i}.png" for i, y in enumerate(labels)] if names is None else names
    groups = np.arange(len(labels)) if groups is None else groups
    difficulty, rows = rng.random(len(labels)), []
    fold_count = 1 + max(row.fold or 0 for row in results.rows)
    for row in results.rows:
        outcome = get_outcome(row)
        if isinstance(outcome, str):
            reason = None if outcome == "pending" else f"synthetic reason why it {outcome}"
            rows.append(row.model_copy(update={"status": outcome, "reason": reason}))
            continue
        fields = dict(outcome) if isinstance(outcome, dict) else {"accuracy": outcome}
        indices = np.random.default_rng(row.seed).permutation(len(labels))[
            row.fold or 0 :: fold_count
        ]
        indices = indices if fold_count > 1 else np.arange(len(labels))
        accuracy = np.broadcast_to(fields["accuracy"], len(labels))[indices]
        plain = _sample_probabilities(
            rng, labels[indices], difficulty[indices], accuracy, len(classes)
        )
        directory = results.store.workspace.root / "synthetic" / str(seed) / row.cell
        directory.mkdir(parents=True, exist_ok=True)
        arrays = {"labels": labels[indices], "names": np.char.encode(names)[indices]}
        arrays |= {"units": groups[indices]}
        arrays |= {"index": indices, "brightness": indices % 3, "classes": classes}
        np.savez(directory / "predictions.npz", plain=plain, tta=plain, **arrays)
        score = float(np.mean(plain.argmax(1) == labels[indices]))
        (directory / "views.json").write_text(_make_views_json(score, len(indices)))
        fields |= {"accuracy": score, "accuracy_tta": score, "evaluation_path": str(directory)}
        defaults = {
            "status": "done",
            "train_examples": 140,
            "train_score": 1.0,
            "weight_norm": 30.0,
        }
        rows.append(row.model_copy(update=defaults | fields))
    return dataclasses.replace(results, rows=rows)


def _sample_probabilities(rng, labels, difficulty, accuracy, class_count):
    count = len(labels)
    samples = np.where(rng.random(count) < 0.8, difficulty, rng.random(count))
    wrong_labels = (labels + rng.geometric(0.5, count) % (class_count - 1) + 1) % class_count
    confidence = rng.uniform(0.55, 1, count)
    values = np.repeat((1 - confidence[:, None]) / (class_count - 1), class_count, 1).astype(
        np.float32
    )
    values[np.arange(count), np.where(samples < accuracy, labels, wrong_labels)] = confidence
    return values


def _make_views_json(score, image_count):
    """Return the minimal TFMA output that a cell's page needs."""
    names = ("accuracy", "balanced_accuracy", "macro_f1", "top_5_accuracy", "log_loss")
    metrics = dict.fromkeys(names, score) | {"example_count": image_count}
    slices = [{"slice": {"view": view}, "metrics": metrics} for view in ("plain", "tta")]
    return json.dumps({"slices": slices, "widgets": {}})


def make_verdict(results, get_outcome, **options):
    """Return the verdict of `results` after `add_outcomes`."""
    return compute_verdict(StudyAnalysis(add_outcomes(results, get_outcome, **options)))


def load_advised_study(advice, results):
    """Load the study with the overrides of the advice's command, which must be valid."""
    arguments = shlex.split(advice.command)
    settings = [value for flag, value in itertools.pairwise(arguments) if flag == "--set"]
    return load_recorded_study(arguments[2], results.store.workspace, settings=settings)


def add_final_test_scores(results, scores, *, diverged=False):
    """Return `results` as if every final model had been tested on a test split of the user's."""
    finals = []
    for final in results.record.finals:
        subset = final.cell.subset.model_copy(update={"pools_test_split": False})
        cell = final.cell.model_copy(update={"subset": subset})
        finals.append(final.model_copy(update={"cell": cell}))
    evaluation = SimpleNamespace(
        properties={"diverged": diverged, "exact_scores": json.dumps(scores)}
    )
    return dataclasses.replace(
        results,
        record=results.record.model_copy(update={"finals": tuple(finals)}),
        finished={final.evaluator: {"evaluation": evaluation} for final in finals},
    )
