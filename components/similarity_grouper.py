"""SimilarityGrouper: partitions the images into the sampling groups that all cells use."""

import json
from pathlib import Path

import numpy as np
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import BaseChannel, standard_artifacts

from augreg.components import example_reader
from augreg.components.artifacts import Features, SamplingGroups, read_features
from augreg.components.context import NodeContext
from augreg.components.datasets.similarity import partition
from augreg.components.datasets.similarity.clustering import find_similarity_groups
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError
from augreg.schemas.records.similarity import (
    GROUPS_FILE,
    SUMMARY_PROPERTY,
    GroupingConfig,
    ImageGroups,
)


@component
def SimilarityGrouper(
    examples: InputArtifact[standard_artifacts.Examples],
    embeddings: InputArtifact[Features],
    groups: OutputArtifact[SamplingGroups],
    settings: Parameter[str],
    classes: Parameter[str],
    has_own_test: Parameter[int],
) -> None:
    """Write the sampling group and the split of each image.

    Args:
        examples: Transform's examples.
        embeddings: The plain features of `examples`.
        groups: Receives an `ImageGroups`, and a `SimilaritySummary` as a property.
        settings: A GroupingConfig as JSON.
        classes: The class names as a JSON list.
        has_own_test: 1 if the test split is the user's, which is then kept, and otherwise 0.

    Raises:
        InputError: An embedding is not finite, or there are too few groups to test a model.
    """
    config, class_names = GroupingConfig.model_validate_json(settings), json.loads(classes)
    columns = example_reader.read_columns(Path(examples.uri))
    labels, in_test_split = columns[feature_keys.LABEL_ID], columns[example_reader.IN_TEST_SPLIT]
    vectors = read_features(Path(embeddings.uri))[:, 0, : config.column_count]
    if not np.isfinite(vectors).all():
        raise InputError("data.similarity_groups: the network's features contain NaN or infinity.")
    class_sizes = np.bincount(labels).tolist()
    sampling_groups = partition.join_groups(
        columns[feature_keys.SAMPLING_GROUP], find_similarity_groups(vectors, class_sizes)
    )
    if config.fold_count or not has_own_test:
        pool = ~in_test_split if has_own_test else slice(None)
        partition.check_group_counts(labels[pool], sampling_groups[pool], class_names, config)
    in_test_split = partition.assign_test_split(labels, sampling_groups, in_test_split, config)
    image_groups = ImageGroups(
        names=[name.decode() for name in columns[feature_keys.NAME]],
        labels=labels.tolist(),
        groups=sampling_groups.tolist(),
        in_test_split=in_test_split.tolist(),
    )
    Path(groups.uri, GROUPS_FILE).write_bytes(image_groups.model_dump_json().encode())
    summary = partition.summarize_groups(labels, sampling_groups, in_test_split, len(class_names))
    groups.set_string_custom_property(SUMMARY_PROPERTY, summary.model_dump_json())


def create_component(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return the SimilarityGrouper of the study."""
    record = context.record
    assert record.similarity
    return SimilarityGrouper(
        **inputs,
        settings=record.similarity.grouping.model_dump_json(),
        classes=json.dumps(record.data.classes),
        has_own_test=int(record.data.has_own_test),
    )
