"""The scored result that a layout detector returns."""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from augreg.components.datasets.layout_candidates import Ambiguity, InferredSetting
from augreg.schemas.errors import InputError, format_truncated_list

GROUP_REASON = "Images that share one stay on one side of every split."


class DetectionScore(enum.IntEnum):
    """How well a detector's result explains the data set. The highest score is chosen."""

    FALLBACK = 0  # a generic error
    WEAK = 1  # a question whose only candidate is unlikely
    DIAGNOSIS = 2  # an error that names a specific cause
    CONCLUSIVE = 3  # no other detector can do better


@dataclass(frozen=True)
class InferredLayout:
    """A value of `data.layout`, the reason for it, and the other settings that it needs."""

    name: str
    reason: str
    settings: Sequence[InferredSetting] = ()


@dataclass(frozen=True)
class Detection:
    """A detector's result: a layout, candidates for the user, or why no layout applies."""

    result: InferredLayout | Ambiguity | InputError
    score: DetectionScore = DetectionScore.CONCLUSIVE


def get_partition(labels: Sequence[object]) -> tuple[int, ...]:
    """Return a key that is equal for two labellings if they differ only in the classes' names."""
    class_indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    return tuple(class_indices[label] for label in labels)


def format_classes(names: Iterable[str]) -> str:
    """Return the description of a candidate whose classes are `names`."""
    return f"The classes are {format_truncated_list(list(names))}"


def select_best(detections: Iterable[Detection | None]) -> Detection:
    """Return the detection with the highest score, and the earliest among equal scores.

    Args:
        detections: The result of each detector, or None where it does not apply. At least one
            must apply. Iteration stops at a conclusive result, so with a generator the remaining
            detectors do not run.
    """
    inconclusive = []
    for detection in filter(None, detections):
        if detection.score is DetectionScore.CONCLUSIVE:
            return detection
        inconclusive.append(detection)
    return max(inconclusive, key=lambda detection: detection.score)
