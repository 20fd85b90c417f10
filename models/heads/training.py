"""Trains a head: selects strengths and calibrates by grouped cross-validation, then refits."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from augreg.models.graph_cache import GraphCache
from augreg.models.heads.calibration import Calibration, fit_calibration
from augreg.models.heads.forward import apply_layers
from augreg.models.heads.gradient_solver import GradientSolver
from augreg.models.heads.kernel_solver import KernelSolver
from augreg.models.heads.problem import Problem, Solver
from augreg.models.heads.projection import Floats, Integers
from augreg.schemas.records.history import Epoch
from augreg.schemas.records.training_config import Head, Range

_FOLD_COUNT = 3
_SUFFICIENT_HELD_OUT_COUNT = 640  # further folds are skipped
_CANDIDATE_COUNTS = {"linear": 5, "mlp": 3, "kernel": 5}

# Cells that differ only in their regularizers have the same normal equations.
_kernel_solvers = GraphCache[KernelSolver](128 * 2**20, lambda solver: solver.byte_count)


class TrainedHead(NamedTuple):
    """The result of `train_head`."""

    layers: list[Floats]  # calibrated, for `apply_layers`
    strengths: dict[str, float]
    epochs: list[Epoch]  # empty for a closed-form solution
    weight_norm: float  # of the trained kernels, before calibration


class _Fold(NamedTuple):
    solver: Solver
    held_out_indices: Integers


def train_head(
    head: Head, problem: Problem, groups: Integers, strengths: Mapping[str, float | Range]
) -> TrainedHead:
    """Train a head on all images of `problem`.

    Args:
        head: The kind of head.
        problem: The training examples.
        groups: The group of each image. Cross-validation holds a group out with all its views.
        strengths: A value or a search range for `decay` and for `dropout`, if they apply.
    """
    selected, calibration = _cross_validate(
        head, problem, groups, _list_candidates(head, strengths)
    )
    layers, epochs = _create_solver(head, problem).solve(**selected)
    kernels = layers[::2] if head == "mlp" else layers[-2:-1]
    weight_norm = float(np.sqrt(sum(np.square(kernel, dtype=float).sum() for kernel in kernels)))
    layers[-2] = calibration.scale * layers[-2]
    layers[-1] = (calibration.scale * layers[-1] + calibration.offsets).astype(np.float32)
    return TrainedHead(layers, selected, epochs, weight_norm)


def assign_folds(labels: Integers, groups: Integers, seed: int) -> Integers:
    """Return each image's fold. Groups stay whole, and each class is spread over the folds."""
    _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_labels, group_sizes = labels[first_indices], np.bincount(group_indices)
    tie_breakers = np.random.default_rng(seed).random(len(group_sizes))
    order = np.lexsort((tie_breakers, -group_sizes, group_labels))
    return np.asarray(np.argsort(order)[group_indices] % _FOLD_COUNT)


def _create_solver(head: Head, problem: Problem) -> Solver:
    if head != "kernel":
        return GradientSolver(head, problem)
    return _kernel_solvers.get_or_create(problem.compute_hash(), lambda: KernelSolver(problem))


def _list_candidates(head: Head, strengths: Mapping[str, float | Range]) -> list[dict[str, float]]:
    """List the strengths to try, from weak to strong. All ranges advance together."""
    has_range = any(isinstance(strength, Range) for strength in strengths.values())
    count = _CANDIDATE_COUNTS[head] if has_range else 1
    values = {
        kind: [float(f"{value:.6g}") for value in np.geomspace(strength.min, strength.max, count)]
        if isinstance(strength, Range)
        else [strength] * count
        for kind, strength in strengths.items()
    }
    return [{kind: values[kind][index] for kind in values} for index in range(count)]


def _create_folds(head: Head, problem: Problem, groups: Integers) -> list[_Fold]:
    fold_indices, folds = assign_folds(problem.labels, groups, problem.seed), list[_Fold]()
    for fold_index in range(_FOLD_COUNT):
        is_training = fold_indices != fold_index
        # A class that the fold cannot learn would only add noise to the held-out loss.
        is_held_out = ~is_training & np.isin(problem.labels, problem.labels[is_training])
        if is_held_out.any():
            solver = _create_solver(head, problem.select(is_training))
            folds.append(_Fold(solver, np.flatnonzero(is_held_out)))
        if sum(len(fold.held_out_indices) for fold in folds) >= _SUFFICIENT_HELD_OUT_COUNT:
            break
    return folds


def _cross_validate(
    head: Head, problem: Problem, groups: Integers, candidates: list[dict[str, float]]
) -> tuple[dict[str, float], Calibration]:
    """Return the candidate with the lowest calibrated held-out loss, and its calibration."""
    if not (folds := _create_folds(head, problem, groups)):
        return candidates[len(candidates) // 2], Calibration(1.0, np.zeros(problem.class_count), 0)
    labels = np.concatenate([problem.labels[fold.held_out_indices] for fold in folds])

    @functools.cache
    def calibrate_candidate(index: int) -> Calibration:
        logits = [
            apply_layers(head, solver.solve(**candidates[index]).layers, problem.inputs[indices, 0])
            for solver, indices in folds
        ]
        return fit_calibration(np.concatenate(logits), labels, is_balanced=problem.is_balanced)

    index = _find_local_minimum(lambda index: calibrate_candidate(index).loss, len(candidates))
    return candidates[index], calibrate_candidate(index)


def _find_local_minimum(get_loss: Callable[[int], float], count: int) -> int:
    """Descend from the middle of `range(count)`, and return the first local minimum's index."""
    index = count // 2
    for step in (-1, 1):
        while 0 <= index + step < count and get_loss(index + step) < get_loss(index):
            index += step
    return index
