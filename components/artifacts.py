"""The artifact types that several components use, and the readers of a Features artifact."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tfx.types import Artifact
from tfx.types.component_spec import ChannelParameter

from augreg.components import example_reader
from augreg.components.feature_cache import FEATURES_FILE
from augreg.models.datasets import FeatureSet
from augreg.schemas import feature_keys

Artifacts = Mapping[str, Sequence[Artifact]]  # an executor's inputs or outputs, by name


class Features(Artifact):
    """A frozen network's features of every image."""

    TYPE_NAME = "Features"


class ImageList(Artifact):
    """The indices of a cell's images, by split."""

    TYPE_NAME = "ImageList"


class SamplingGroups(Artifact):
    """The sampling group and the split of every image, with similarity groups joined in."""

    TYPE_NAME = "SamplingGroups"


def declare_optional_input(artifact_type: type[Artifact]) -> ChannelParameter:
    """Return the declaration of an input that needs an artifact only if it is connected."""
    return ChannelParameter(type=artifact_type, optional=True, allow_empty=False)


def get_directories(artifacts: Artifacts) -> dict[str, Path]:
    """Return the directory of each input or output that has an artifact, by name."""
    return {name: Path(values[0].uri) for name, values in artifacts.items() if values}


def read_features(directory: Path) -> np.ndarray:
    """Memory-map a Features artifact, of shape (images, augmented views, D)."""
    return np.asarray(np.load(directory / FEATURES_FILE, "r"))


def read_feature_set(examples_directory: Path, *feature_directories: Path) -> FeatureSet:
    """Return the features in `feature_directories`, with the labels of Transform's examples."""
    labels = example_reader.read_columns(examples_directory)[feature_keys.LABEL_ID]
    return FeatureSet([read_features(directory) for directory in feature_directories], labels)
