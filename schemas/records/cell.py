"""A cell: one training run (a trial), at one point of a study's grid, with resolved settings.

Ids and cache keys omit the fields that are at their default, so a new field changes neither.
A default must therefore reproduce the behavior from before the field existed, and never change.
"""

from typing import Any, Literal

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.training_config import Cost, Head, TrainingConfig

# A study's cells differ in these only where its grid names them.
OPTIONAL_AXES = ("epochs", "learning_rate", "optimizer", "image_size", "head")
CONFIGURATION_AXES = (
    *("network", "augmentation", "regularization", "batch_norm", "train_percent"),
    *OPTIONAL_AXES,
)
AXES = (*CONFIGURATION_AXES, "seed", "fold")

Sampling = Literal["stratified", "random", "bootstrap"]
ExtraView = Literal["mc_dropout", "noise", "fgsm"]


class Fold(FrozenModel):
    """The held-out fold: number `index` of `count`, in the partition that `seed` determines."""

    index: int
    count: int
    seed: int


class SubsetConfig(FrozenModel):
    """The selection of a cell's training, validation and test images."""

    percent: float
    seed: int
    sampling: Sampling
    validation_share: float = 0.0
    keep_unlabelled: bool = False
    fold: Fold | None = None
    # Whether an automatically held-out test split is merged into the training images.
    pools_test_split: bool = False


class EvaluationConfig(FrozenModel):
    """The settings that, together with the model, determine an evaluation."""

    tta_views: int
    extra_views: dict[ExtraView, float] = {}


class Cell(FrozenModel):
    """One training run: its id, its value on each grid axis, and its resolved settings."""

    id: str
    data: str
    network: str
    augmentation: str
    regularization: str
    batch_norm: bool
    train_percent: float
    epochs: int | None = None
    learning_rate: float | None = None
    optimizer: str | None = None
    image_size: int | None = None
    head: Head | None = None
    seed: int
    fold: int | None = None
    training: TrainingConfig
    subset: SubsetConfig
    evaluation: EvaluationConfig
    cost: Cost = Cost()

    @property
    def axes(self) -> dict[str, Any]:
        """The cell's value on each grid axis, by axis name."""
        return {axis: getattr(self, axis) for axis in AXES}

    @property
    def is_scored_on_features(self) -> bool:
        """Whether evaluation needs no SavedModel. Extra views need the complete network."""
        return self.training.is_head_only and not self.evaluation.extra_views

    @property
    def configuration(self) -> tuple[Any, ...]:
        """The values of all axes except the seed and the fold."""
        return tuple(getattr(self, axis) for axis in CONFIGURATION_AXES)
