"""SubsetSampler: lists the training, validation, unlabelled and test images of a cell."""

from pathlib import Path

import numpy as np
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import BaseChannel, standard_artifacts

from augreg.components import example_reader
from augreg.components.artifacts import ImageList, SamplingGroups
from augreg.components.context import NodeContext
from augreg.components.datasets.folds import assign_splits
from augreg.schemas import feature_keys
from augreg.schemas.base import compute_digest
from augreg.schemas.records.cell import SubsetConfig
from augreg.schemas.records.split_indices import SPLIT_INDICES_FILE, SplitIndices


@component
def SubsetSampler(
    examples: InputArtifact[standard_artifacts.Examples],
    subset: OutputArtifact[ImageList],
    settings: Parameter[str],
    groups: InputArtifact[SamplingGroups] = None,
) -> None:
    """Write the indices that `settings`, a SubsetConfig as JSON, selects from `examples`."""
    columns = example_reader.read_grouped_columns(
        Path(examples.uri), Path(groups.uri) if groups else None
    )
    indices_by_split = assign_splits(
        columns[feature_keys.LABEL_ID],
        columns[feature_keys.SAMPLING_GROUP],
        columns[example_reader.IN_TEST_SPLIT],
        SubsetConfig.model_validate_json(settings),
    )
    all_indices = np.unique(np.concatenate(list(indices_by_split.values()))).tolist()
    split_indices = SplitIndices(
        names={index: columns[feature_keys.NAME][index].decode() for index in all_indices},
        **{split: indices.tolist() for split, indices in indices_by_split.items()},
    )
    Path(subset.uri, SPLIT_INDICES_FILE).write_bytes(split_indices.model_dump_json().encode())
    for split, indices in indices_by_split.items():
        subset.set_int_custom_property(f"{split}_examples", len(indices))
    subset.set_string_custom_property("members", compute_digest(split_indices.train))


def create_component(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return the SubsetSampler of `context.cell`."""
    return SubsetSampler(**inputs, settings=context.cell.subset.model_dump_json())
