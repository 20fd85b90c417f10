"""Ranks the changes that may improve a recommended model, and estimates the cost of each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from augreg.components.datasets.layout_candidates import format_yaml_value
from augreg.pipeline.planning.cost_model import WorkloadModel, estimate_study_seconds
from augreg.pipeline.statistics.learning_curve import estimate_error_reduction
from augreg.schemas.errors import InputError
from augreg.schemas.parts.pretrained import PRETRAINED
from augreg.schemas.records.cell import CONFIGURATION_AXES, Cell
from augreg.schemas.records.next_step import CurvePoint, NextStep, StepKind
from augreg.schemas.records.training_config import scale_to_longer_side
from augreg.schemas.study.config import NONE, Grid
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.study_record import StudyRecord
from augreg.schemas.study_file import override_study

# The rules of thumb: the fraction of the errors that each change removes. None is measured on the
# study's data.
_MORE_LABELS_REDUCTION = 0.15  # for twice the images, without a learning curve
_PRETRAINING_REDUCTION = 0.5
_LARGER_BACKBONE_REDUCTION = 0.15
_FINE_TUNING_REDUCTIONS = {0: 0.05, 5_000: 0.2}  # by the minimum number of training images
# For twice the input size, by the size to propose. Both are multiples of 14, 16 and 32 pixels.
_LARGER_IMAGE_REDUCTIONS = {224: 0.3, 448: 0.1}

_DEFAULT_BACKBONE = "dinov2-small"
_LARGER_BACKBONES = {"dinov2-small": "dinov2-base", "resnet18": "resnet50"}
_MIN_PRETRAINED_SIZE = 32  # the longer side of the original images, in pixels
_MIN_SIZE_RATIO = 1.2  # a smaller increase of the input size is not worth a run
_FINE_TUNED_NAME = "fine-tuned"
_MAX_FINE_TUNING_SEED_COUNT = 2
# The axes that another network keeps. It follows its own recipe in the others.
_PORTABLE_AXES = ("augmentation", "train_percent")

_Axes = dict[str, Any]


@dataclass(frozen=True)
class _Candidate:
    """A change, as the axes of a new configuration and the other settings that it needs."""

    kind: StepKind
    target: int | str
    error_reduction: float
    axes: _Axes
    settings: dict[str, Any]
    is_measured: bool = False


def propose_next_steps(
    record: StudyRecord, cell: Cell, curve: Sequence[CurvePoint]
) -> tuple[NextStep, ...]:
    """Return the applicable changes, by decreasing expected reduction of the errors.

    A change that the study has already compared, or whose settings are invalid, is omitted.

    Args:
        record: The study.
        cell: A cell of the recommended configuration.
        curve: The learning curve on that cell's features, or an empty sequence.
    """
    defaults = Grid().model_dump(exclude={"network"})
    axes = {
        axis: value
        for axis in CONFIGURATION_AXES
        if (value := getattr(cell, axis)) is not None and (value,) != defaults.get(axis)
    }
    axes["seed"] = list(dict.fromkeys(planned.cell.seed for planned in record.cells))
    candidates = [
        _propose_more_data(record, cell, axes, curve),
        *_propose_larger_images(record, cell, axes),
        *_propose_other_networks(record, cell, axes),
    ]
    steps = filter(None, (_build_step(record, axes, candidate) for candidate in candidates))
    return tuple(sorted(steps, key=lambda step: -step.error_reduction))


def _propose_more_data(
    record: StudyRecord, cell: Cell, axes: _Axes, curve: Sequence[CurvePoint]
) -> _Candidate:
    reduction = _MORE_LABELS_REDUCTION
    if curve:
        image_counts = [point.image_count for point in curve]
        reduction = estimate_error_reduction(image_counts, [point.score for point in curve])
    image_count = _count_training_images(record)
    if cell.train_percent == 100:
        return _Candidate(StepKind.MORE_LABELS, 2 * image_count, reduction, axes, {}, bool(curve))
    reduction = 1 - (1 - reduction) ** math.log2(100 / cell.train_percent)
    axes = axes | {"train_percent": 100}
    return _Candidate(StepKind.ALL_IMAGES, image_count, reduction, axes, {}, bool(curve))


def _propose_larger_images(record: StudyRecord, cell: Cell, axes: _Axes) -> Iterator[_Candidate]:
    """Yield the next input size of a pretrained network, if the originals have that detail."""
    stored_size, original_size = record.data.preparation.shape[:2], record.data.original_size
    current_size = min(cell.training.image_size or math.inf, max(stored_size))
    sizes = (size for size in _LARGER_IMAGE_REDUCTIONS if size >= _MIN_SIZE_RATIO * current_size)
    if not cell.training.network.weights or not (size := next(sizes, None)):
        return
    detail_ratio = min(size, max(original_size)) / current_size
    is_compared = any(
        planned.cell.network == cell.network
        and (planned.cell.training.image_size or 0) > (cell.training.image_size or 0)
        for planned in record.cells
    )
    if detail_ratio < _MIN_SIZE_RATIO or is_compared:
        return
    settings = {}
    if size > max(stored_size):
        settings["data.image_size"] = scale_to_longer_side(size, *stored_size)
    reduction = 1 - (1 - _LARGER_IMAGE_REDUCTIONS[size]) ** math.log2(detail_ratio)
    yield _Candidate(StepKind.LARGER_IMAGES, size, reduction, axes | {"image_size": size}, settings)


def _propose_other_networks(record: StudyRecord, cell: Cell, axes: _Axes) -> Iterator[_Candidate]:
    """Yield a pretrained or a larger backbone, and the fine-tuning of a frozen one."""
    trainings = [planned.cell.training for planned in record.cells]
    compared_weights = [training.network.weights for training in trainings]
    portable_axes = {axis: axes[axis] for axis in (*_PORTABLE_AXES, "seed") if axis in axes}
    if not cell.training.network.weights:
        if not any(compared_weights) and max(record.data.original_size) >= _MIN_PRETRAINED_SIZE:
            size = min(max(record.data.original_size), min(_LARGER_IMAGE_REDUCTIONS))
            settings: dict[str, Any] = {}
            if size > max(record.data.preparation.shape[:2]):
                settings["data.image_size"] = scale_to_longer_side(size, *record.data.original_size)
            new_axes = {"network": _DEFAULT_BACKBONE, "seed": axes["seed"]}
            yield _Candidate(
                StepKind.OTHER_BACKBONE,
                _DEFAULT_BACKBONE,
                _PRETRAINING_REDUCTION,
                new_axes,
                settings | {"training": {}},
            )
        return
    definition = record.study.networks.get(cell.network)
    kind = (definition and definition.kind) or cell.network
    options = definition.options if definition else {}
    larger_name = _LARGER_BACKBONES.get(kind)
    if larger_name in PRETRAINED and PRETRAINED[larger_name].weights not in compared_weights:
        settings = {f"networks.{larger_name}": options} if options else {}
        new_axes = axes | {"network": larger_name}
        yield _Candidate(
            StepKind.OTHER_BACKBONE, larger_name, _LARGER_BACKBONE_REDUCTION, new_axes, settings
        )
    if all(training.is_head_only for training in trainings if training.network.weights):
        image_count = _count_training_images(record)
        reduction = max(
            value for count, value in _FINE_TUNING_REDUCTIONS.items() if image_count >= count
        )
        new_axes = portable_axes | {
            "network": _FINE_TUNED_NAME,
            "augmentation": "light" if cell.augmentation == NONE else cell.augmentation,
            "seed": axes["seed"][:_MAX_FINE_TUNING_SEED_COUNT],
        }
        if cell.image_size:
            new_axes["image_size"] = cell.image_size
        source = {name: options[name] for name in ("source", "revision") if name in options}
        settings = {f"networks.{_FINE_TUNED_NAME}": {"kind": kind, **source, "freeze": "early"}}
        yield _Candidate(StepKind.FINE_TUNING, cell.network, reduction, new_axes, settings)


def _build_step(record: StudyRecord, axes: _Axes, candidate: _Candidate) -> NextStep | None:
    """Return `candidate` with its settings and its cost, or None if the study would be invalid."""
    data, values = record.data, dict(candidate.settings)
    workload = WorkloadModel(data.train_examples, data.test_examples, data.preparation.shape)
    if candidate.kind is StepKind.MORE_LABELS:
        test_count = data.test_examples * (1 if data.has_own_test else 2)
        workload = replace(workload, train_count=2 * data.train_examples, test_count=test_count)
    else:
        # The recommended configuration stays in the grid as the control if its cells are reusable.
        is_reusable = not values.keys() & {"data.image_size", "training"}
        values["grid"] = [axes, candidate.axes] if is_reusable else candidate.axes
        if record.study.evaluation.comparisons:
            values["evaluation.comparisons"] = []
    if size := values.get("data.image_size"):
        workload = replace(workload, shape=(size[0], size[1], data.preparation.channels))
    settings = tuple(f"{key}={format_yaml_value(value)}" for key, value in values.items())
    try:
        study = override_study(record.study.model_dump(mode="json"), data=None, settings=settings)
        cells = expand_grid(study, record.metric, has_own_test=data.has_own_test)
    except InputError:
        return None
    if candidate.kind is not StepKind.MORE_LABELS and not size:
        finished_ids = {planned.cell.id for planned in record.cells}
        cells = [cell for cell in cells if cell.id not in finished_ids]
    return NextStep(
        kind=candidate.kind,
        target=candidate.target,
        error_reduction=candidate.error_reduction,
        is_measured=candidate.is_measured,
        settings=settings,
        seconds=round(estimate_study_seconds(cells, workload)),
    )


def _count_training_images(record: StudyRecord) -> int:
    """Return the number of images on which a final model trains."""
    data = record.data
    return data.train_examples + (0 if data.has_own_test else data.test_examples)
