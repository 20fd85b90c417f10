"""The result of `augreg evaluate`. Its fields are those of the JSON output."""

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.pushed_version import ScoreInterval
from augreg.schemas.records.training_config import Metric


class ClassMetrics(FrozenModel):
    """The metrics of one class. As in TFMA, a class that is never predicted has precision 0."""

    name: str
    precision: float
    recall: float
    image_count: int


class Confusion(FrozenModel):
    """The number of images of the class `label` that were classified as `predicted`."""

    label: str
    predicted: str
    image_count: int


class ModelEvaluation(FrozenModel):
    """A model's metrics on labelled images. All scores are from 0 to 1.

    Attributes:
        metric: The study's metric, or the default for the images if the model records none.
        view: The evaluation mode, `plain` or `tta`.
        score: The value of `metric`.
        low: The lower end of its 95% interval.
        high: The upper end.
        estimate: The score that the study promised, or None if the model records none.
        accuracy: The fraction of the images that are classified correctly.
        balanced_accuracy: The mean recall of `classes`.
        macro_f1: The mean F1 score of `classes`.
        calibration_error: The expected calibration error, over ten bins of equal width.
        image_count: The number of scored images.
        group_count: Their number of independent groups, which decides the interval.
        classes: The metrics of each class that has a scored image.
        confusions: The commonest mistakes, by decreasing count.
        missing_classes: The model's classes without a scored image.
        unknown_classes: The number of images for each label that the model lacks. They are not
            scored.
        training_images: The images that equal a training image, with their near-duplicates. They
            are not scored. None if the model's training images are unknown.
        selection_image_count: The number of scored images on which the study chose the model's
            configuration and fitted its temperature.
        notes: What was skipped or assumed in reading the data.
    """

    metric: Metric
    view: str
    score: float
    low: float
    high: float
    estimate: ScoreInterval | None = None
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    calibration_error: float
    image_count: int
    group_count: int
    classes: tuple[ClassMetrics, ...]
    confusions: tuple[Confusion, ...]
    missing_classes: tuple[str, ...]
    unknown_classes: dict[str, int] = {}
    training_images: tuple[str, ...] | None = None
    selection_image_count: int = 0
    notes: tuple[str, ...] = ()
