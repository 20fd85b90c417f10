"""The changes that may improve a study's recommended model, as the Advisor stores them."""

from enum import StrEnum

from augreg.schemas.base import FrozenModel

NEXT_STEPS_FILE = "next_steps.json"


class StepKind(StrEnum):
    """A kind of change. The values are `kind` in `verdict --json`."""

    MORE_LABELS = "more_labels"
    ALL_IMAGES = "all_images"  # the study trained on a part of the labelled images
    LARGER_IMAGES = "larger_images"
    OTHER_BACKBONE = "other_backbone"
    FINE_TUNING = "fine_tuning"


class CurvePoint(FrozenModel):
    """A point of a learning curve."""

    image_count: int  # the mean number of training images
    score: float  # in the study's metric, from 0 to 1


class NextStep(FrozenModel):
    """One change to the recommended configuration or to its data.

    Attributes:
        kind: The kind of change.
        target: The new number of images, input size in pixels, or network name.
        error_reduction: The expected fraction of the errors that it removes.
        is_measured: Whether `error_reduction` extrapolates the study's learning curve. Otherwise
            it is a rule of thumb.
        settings: The `KEY=VALUE` overrides with which `augreg run` tries it.
        seconds: The cost model's wall time for that run, on the CPU that ran the study.
    """

    kind: StepKind
    target: int | str
    error_reduction: float
    is_measured: bool = False
    settings: tuple[str, ...] = ()
    seconds: float


class NextSteps(FrozenModel):
    """The output of the Advisor."""

    steps: tuple[NextStep, ...] = ()  # by decreasing `error_reduction`
    learning_curve: tuple[CurvePoint, ...] = ()  # by increasing `image_count`; empty if unmeasured
