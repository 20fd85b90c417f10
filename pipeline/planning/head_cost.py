"""Estimates the work and the size of the heads of `grid.head`, without importing their solvers."""

import math

from augreg.schemas.records.training_config import Range, TrainingConfig

FEATURE_COUNT = 4608  # of DINOv2-small at several depths; other backbones are near it
# These mirror the limits in `augreg.models.heads`.
_MAX_COMPONENT_COUNT, _MAX_PROJECTION_SAMPLE_SIZE, _MAX_CENTER_COUNT = 512, 4096, 2048
_BATCH_SIZE, _MIN_EPOCH_COUNT, _MIN_STEP_COUNT, _HIDDEN_UNIT_COUNT = 128, 15, 240, 64
_FOLD_COUNT, _SUFFICIENT_HELD_OUT_COUNT = 3, 640

_TRIED_STRENGTH_COUNT = 4  # typical, since the search stops at a local minimum
_SECONDS_PER_STEP = {"linear": 0.35e-3, "mlp": 0.75e-3}
# Relative to a dense matrix product.
_KERNEL_THROUGHPUT = 0.6
_PROJECTION_FIT_COST = 6


def estimate_head_work(
    training: TrainingConfig, image_count: float, macs_per_second: float
) -> float:
    """Estimate the core-seconds to cross-validate `training.head` and fit it to all images."""
    head, view_count = training.head, 1 + training.views * bool(training.augmentation)
    assert head

    def estimate_solver_work(row_count: float, solution_count: int) -> float:
        if head != "kernel":
            step_count = max(_MIN_STEP_COUNT, _MIN_EPOCH_COUNT * row_count / _BATCH_SIZE)
            return solution_count * step_count * _SECONDS_PER_STEP[head]
        center_count = min(row_count, _MAX_CENTER_COUNT)
        macs = solution_count * center_count**3 / 3
        if not training.regularizers:  # the other cells reuse its normal equations
            macs += row_count * view_count * center_count * (center_count + _MAX_COMPONENT_COUNT)
            macs += center_count**2 * _MAX_COMPONENT_COUNT
        return macs / (_KERNEL_THROUGHPUT * macs_per_second)

    held_out_count = max(1, image_count / _FOLD_COUNT)
    fold_count = min(_FOLD_COUNT, math.ceil(_SUFFICIENT_HELD_OUT_COUNT / held_out_count))
    has_range = any(isinstance(plugin.strength, Range) for plugin in training.regularizers)
    fold_work = estimate_solver_work(
        image_count - held_out_count, _TRIED_STRENGTH_COUNT if has_range else 1
    )
    return fold_count * fold_work + estimate_solver_work(image_count, 1)


def estimate_projection_macs(image_count: float, view_count: int) -> float:
    """Estimate the MACs to fit one subset's projection, and to apply it to `view_count` views."""
    row_count = _PROJECTION_FIT_COST * min(image_count, _MAX_PROJECTION_SAMPLE_SIZE)
    row_count += image_count * view_count
    return row_count * FEATURE_COUNT * min(image_count, _MAX_COMPONENT_COUNT)


def estimate_head_bytes(training: TrainingConfig, image_count: float) -> float:
    """Estimate the size of the weights of `training.head`. A linear head's is negligible."""
    if training.head == "kernel":
        row_bytes = 2 * FEATURE_COUNT + 4 * min(image_count, _MAX_CENTER_COUNT)
        return row_bytes * min(image_count, _MAX_COMPONENT_COUNT)
    return 4 * FEATURE_COUNT * _HIDDEN_UNIT_COUNT if training.head == "mlp" else 0
