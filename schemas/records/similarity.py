"""The settings of a study's similarity groups, and the records that SimilarityGrouper writes."""

from enum import StrEnum
from pathlib import Path
from typing import Self

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.training_config import ExtractionConfig

GROUPS_FILE = "groups.json"
SUMMARY_PROPERTY = "summary"  # of the artifact; a `SimilaritySummary` as JSON
EMBEDDINGS = "embeddings"  # the instance name of the FeatureExtractor that the grouping reads


class SkipReason(StrEnum):
    """Why a study that asks for similarity groups has none."""

    SMALL_IMAGES = "small_images"
    WEIGHTS_UNAVAILABLE = "weights_unavailable"


class GroupingConfig(FrozenModel):
    """The settings that, together with the embeddings, determine the groups and the test split."""

    column_count: int | None  # the leading features that are the embedding; None for all
    test_percent: float | None  # to hold out; None if the user's split or folds replace that
    fold_count: int | None


class SimilarityConfig(FrozenModel):
    """The resolved settings of a study's similarity groups."""

    extraction: ExtractionConfig
    grouping: GroupingConfig


class SimilaritySummary(FrozenModel):
    """The counts of a partition. Its groups include the near-duplicates and `data.group`."""

    image_count: int
    grouped_image_count: int  # the images in groups of two or more
    group_count: int  # of those groups
    max_group_size: int
    # By class, after the test split was held out by these groups.
    train_counts: tuple[int, ...]
    test_counts: tuple[int, ...]
    # The ids of the classes that have several images, of which one group holds over half.
    dominated_classes: tuple[int, ...]


class ImageGroups(FrozenModel):
    """One value per image, by the indices of `SplitIndices`."""

    names: list[str]
    labels: list[int]
    groups: list[int]  # the hash of the sampling group
    in_test_split: list[bool]

    @classmethod
    def read(cls, groups_directory: Path) -> Self:
        """Read the groups from the directory of a SimilarityGrouper artifact."""
        return cls.model_validate_json((groups_directory / GROUPS_FILE).read_bytes())
