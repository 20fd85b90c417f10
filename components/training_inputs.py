"""The inputs and the parameters that the Trainer and the Tuner have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import tensorflow_transform as tft
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from augreg.components import example_reader
from augreg.components.artifacts import (
    Artifacts,
    Features,
    ImageList,
    SamplingGroups,
    declare_optional_input,
    get_directories,
    read_feature_set,
)
from augreg.components.context import NodeContext
from augreg.models.datasets import Dataset, Integers, TrainingData
from augreg.schemas import feature_keys
from augreg.schemas.base import FrozenModel
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.split_indices import SplitIndices
from augreg.schemas.records.training_config import TrainingConfig

_FEATURE_INPUTS = feature_keys.PLAIN_FEATURES, feature_keys.AUGMENTED_FEATURES

TRAINING_PARAMETERS = {"custom_config": ExecutionParameter(type=str)}  # a TrainingJob as JSON
TRAINING_INPUTS = {
    "examples": ChannelParameter(type=standard_artifacts.Examples),
    "transform_graph": ChannelParameter(type=standard_artifacts.TransformGraph),
    "subset": ChannelParameter(type=ImageList),
    "groups": declare_optional_input(SamplingGroups),
    **{name: declare_optional_input(Features) for name in _FEATURE_INPUTS},
}


class TrainingJob(FrozenModel):
    """The parameter `custom_config`. ML Metadata stores its field names."""

    training: TrainingConfig
    preparation: PreprocessingConfig
    superclass_of: tuple[str, ...]
    checkpoints: Path
    tensorboard: Path

    @classmethod
    def from_context(cls, context: NodeContext) -> Self:
        """Return the job of the node that `context` describes."""
        return cls(
            training=context.cell.training,
            preparation=context.record.data.preparation,
            superclass_of=context.record.data.superclass_of,
            checkpoints=context.checkpoint_directory,
            tensorboard=context.tensorboard_directory,
        )


@dataclass(frozen=True)
class TrainingInputs:
    """The directories of the artifacts in `TRAINING_INPUTS`."""

    examples: Path
    transform_graph: Path
    subset: Path
    groups: Path | None  # None without similarity groups
    features: tuple[Path, ...]  # for a linear probe: the plain ones, then any augmented ones

    @classmethod
    def from_artifacts(cls, inputs: Artifacts) -> Self:
        """Return the directories of an executor's `inputs`."""
        directories = get_directories(inputs)
        return cls(
            examples=directories["examples"],
            transform_graph=directories["transform_graph"],
            subset=directories["subset"],
            groups=directories.get("groups"),
            features=tuple(directories[name] for name in _FEATURE_INPUTS if name in directories),
        )


def read_training_data(inputs: TrainingInputs, job: TrainingJob, *, hold_out: bool) -> TrainingData:
    """Read the subset's images or their stored features. See `select_training_data`."""
    if inputs.features:
        images: Dataset = read_feature_set(inputs.examples, *inputs.features)
    else:
        images = example_reader.read_images(inputs.examples, job.preparation.shape)
    transform_output = tft.TFTransformOutput(str(inputs.transform_graph))
    vocabulary = transform_output.vocabulary_by_name(feature_keys.LABEL_VOCABULARY)
    classes = tuple(name.decode() for name in vocabulary)
    indices = SplitIndices.read(inputs.subset)
    return select_training_data(images, indices, classes, job.superclass_of, hold_out=hold_out)


def read_training_groups(inputs: TrainingInputs) -> Integers:
    """Return the sampling group of each training image of `read_training_data(hold_out=False)`."""
    indices = SplitIndices.read(inputs.subset)
    columns = example_reader.read_grouped_columns(inputs.examples, inputs.groups)
    rows = np.sort(indices.train + indices.validation)
    return np.asarray(columns[feature_keys.SAMPLING_GROUP][rows])


def select_training_data(
    images: Dataset,
    indices: SplitIndices,
    classes: tuple[str, ...],
    superclass_of: tuple[str, ...],
    *,
    hold_out: bool,
) -> TrainingData:
    """Return the training, validation and unlabelled images of a subset.

    Args:
        images: All images of the data set.
        indices: The subset.
        classes: The class names, by label id.
        superclass_of: The superclass of each class, or empty.
        hold_out: If false, the validation images are added to the training images.
    """
    train_indices = indices.train if hold_out else indices.train + indices.validation
    return TrainingData(
        train=images.select(np.sort(train_indices)),
        validation=images.select(np.array(indices.validation)) if hold_out else None,
        unlabelled=images.select(np.array(indices.unlabelled, int), labelled=False) or None,
        classes=classes,
        superclass_of=superclass_of,
    )
