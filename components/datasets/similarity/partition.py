"""Join similarity groups with the sampling groups of the index, and check the result."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from augreg.components.datasets.sampling import Integers, Mask
from augreg.components.datasets.splits import find_connected_components, select_test_groups
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.records.similarity import GroupingConfig, SimilaritySummary

_MIN_CLASS_COUNT = 2
_HINT = (
    "Add images of other objects. If the grouped images do show different objects, or the model "
    "will only see these objects, use --set data.similarity_groups=false."
)


def join_groups(sampling_groups: Integers, similarity_groups: Integers) -> Integers:
    """Return each image's sampling group after merging those that share a similarity group.

    A merged group takes the hash of its member with the lowest 32 low bits. The minimum hash would
    bias large groups toward the test split.
    """
    components = find_connected_components(
        [pd.Series(sampling_groups), pd.Series(similarity_groups)]
    )
    order = np.lexsort((sampling_groups % 2**32, components))
    _, first_indices = np.unique(components[order], return_index=True)
    return np.asarray(sampling_groups[order[first_indices]][components])


def assign_test_split(
    labels: Integers, groups: Integers, in_test_split: Mask, config: GroupingConfig
) -> Mask:
    """Return the mask of the test split: `in_test_split`, unless `config` holds out a new one.

    Raises:
        InputError: No group can be held out without removing a class from the training split.
    """
    if config.test_percent is None:
        return in_test_split
    images = pd.DataFrame({"label": labels, "unit": groups})
    if not (is_test := select_test_groups(images, config.test_percent)).any():
        raise InputError(f"data.similarity_groups: the groups are too few to hold any out. {_HINT}")
    return is_test


def check_group_counts(
    labels: Integers, groups: Integers, classes: Sequence[str], config: GroupingConfig
) -> None:
    """Raise InputError if the groups are too few to train on some and test on others.

    Args:
        labels: The class id of each image that the study divides into folds or splits.
        groups: The sampling group of each of those images.
        classes: The class names, by id.
        config: The study's settings.
    """
    group_count = len(np.unique(groups))
    subject = f"data.similarity_groups: the {len(groups):,} images form {group_count:,} group(s)"
    class_group_counts = np.bincount(np.unique([labels, groups], axis=1)[0], minlength=len(classes))
    if (class_group_counts > 1).sum() < _MIN_CLASS_COUNT:
        names = [classes[label] for label in np.flatnonzero(class_group_counts == 1).tolist()]
        raise InputError(
            f"{subject} of similar images, and each of these classes is in one group: "
            f"{format_truncated_list(names)}. No model can be tested on new objects. {_HINT}"
        )
    if config.fold_count and group_count < config.fold_count:
        raise InputError(
            f"{subject} of similar images, fewer than the {config.fold_count} of data.folds. "
            f"Lower data.folds. {_HINT}"
        )


def summarize_groups(
    labels: Integers, groups: Integers, in_test_split: Mask, class_count: int
) -> SimilaritySummary:
    """Return the counts of a partition, from one label, group and split per image."""
    sizes = np.unique(groups, return_counts=True)[1]
    pairs, pair_sizes = np.unique([labels, groups], axis=1, return_counts=True)
    is_dominant = (pair_sizes > 1) & (2 * pair_sizes > np.bincount(labels)[pairs[0]])
    return SimilaritySummary(
        image_count=len(groups),
        grouped_image_count=int(sizes[sizes > 1].sum()),
        group_count=int((sizes > 1).sum()),
        max_group_size=int(sizes.max()),
        train_counts=np.bincount(labels[~in_test_split], minlength=class_count).tolist(),
        test_counts=np.bincount(labels[in_test_split], minlength=class_count).tolist(),
        dominated_classes=pairs[0, is_dominant].tolist(),
    )
