"""The image indices of a subset, which SubsetSampler writes."""

from pathlib import Path
from typing import Self

from augreg.schemas.base import FrozenModel

SPLIT_INDICES_FILE = "images.json"


class SplitIndices(FrozenModel):
    """The image indices of each split. They number the training images, then the test images."""

    train: list[int]  # a bootstrap sample has duplicates
    validation: list[int]
    unlabelled: list[int]
    test: list[int]
    names: dict[int, str]

    @classmethod
    def read(cls, subset_directory: Path) -> Self:
        """Read the indices from the directory of a SubsetSampler artifact."""
        return cls.model_validate_json((subset_directory / SPLIT_INDICES_FILE).read_bytes())
