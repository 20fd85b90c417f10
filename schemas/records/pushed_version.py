"""The record stored with a pushed model version, and the reasons for refusing a push."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from pydantic import ConfigDict

from augreg.schemas.base import FrozenModel
from augreg.schemas.errors import RunError
from augreg.schemas.records.training_config import Metric

VERSION_RECORD_FILE = "assets.extra/augreg-version.json"
STUDY_IMAGES_FILE = "assets.extra/augreg-images.json"
REFUSALS_PROPERTY = "refusals"  # of a PushedModel artifact that was not pushed, as JSON
WARNING_PROPERTY = "warning"  # of a PushedModel artifact: why it has no ONNX file


class RefusalCode(StrEnum):
    """The reason for which a push was refused."""

    DATA_CHANGED = "data_changed"
    STUDY_UNFINISHED = "study_unfinished"
    BELOW_ESTIMATE = "below_estimate"
    WORSE_THAN_SERVED = "worse_than_served"
    CLASSES_DIFFER = "classes_differ"
    SERVED_UNREADABLE = "served_unreadable"
    NOT_SERVABLE = "not_servable"
    # `force` does not override the following.
    BELOW_THRESHOLD = "below_threshold"
    WRITE_FAILED = "write_failed"


class Refusal(NamedTuple):
    code: RefusalCode
    message: str


class PushRefusedError(RunError):
    """No version was added to the destination. `codes` holds the reasons."""

    def __init__(self, refusals: Sequence[Refusal]) -> None:
        super().__init__(refusals)
        self.refusals = tuple(refusals)
        self.codes = frozenset(refusal.code for refusal in refusals)

    def __str__(self) -> str:
        messages = [refusal.message for refusal in self.refusals]
        if not self.codes & {RefusalCode.BELOW_THRESHOLD, RefusalCode.WRITE_FAILED}:
            messages.append("Pass --force to push it anyway.")
        return "not pushed: " + "\n".join(messages)


class ScoreInterval(FrozenModel):
    """A score and its 95% interval, from 0 to 1."""

    score: float
    low: float
    high: float


class VersionRecord(FrozenModel):
    """The origin and the test scores of a pushed model. Scores run from 0 to 1.

    Attributes:
        study: The study's `NAME@VERSION`.
        cell: The model's id.
        data: The name of the data source.
        data_fingerprint: A hash of the data's pixels, labels and splits.
        weights_fingerprint: A hash of the weights. None only before the model is exported.
        classes: The class names.
        metric: The study's metric.
        view: The study's evaluation mode.
        score: The score that `push` checked, which is `scores[view][metric]`.
        scores: All scores, by evaluation mode and then by metric.
        margin: The study's equivalence margin.
        overridden: The refusal codes that `--force` overrode.
        estimate: The expected `score` on new images, with `low` and `high`.
        tta_views: The number of augmented views behind the `tta` scores.
    """

    # One destination may be written by several releases, and a later one may add fields.
    model_config = ConfigDict(extra="ignore")

    study: str
    cell: str
    data: str
    data_fingerprint: str
    weights_fingerprint: str | None
    classes: tuple[str, ...]
    metric: Metric
    view: str
    score: float
    scores: dict[str, dict[str, float]]
    margin: float
    overridden: tuple[str, ...] = ()
    estimate: ScoreInterval | None = None
    tta_views: int | None = None


class StudyImages(FrozenModel):
    """The pixel hash, by name, of each image whose label influenced a model."""

    model_config = ConfigDict(extra="ignore")

    training: dict[str, str]
    # Not trained on, but used to choose the configuration and to fit the temperature.
    selection: dict[str, str] = {}


class StudyImageSource(FrozenModel):
    """The files of a workspace from which a model's `StudyImages` are read."""

    manifest: str
    subset_directory: str
    is_selected_on_test: bool  # whether the subset's test images are the `selection`


class PushRequest(FrozenModel):
    """The Pusher's `custom_config`."""

    directory: str
    record: VersionRecord
    force: bool
    images: StudyImageSource | None = None  # a reference, since ML Metadata stores the request
