"""Assign images to cross-validation folds, and to the splits of a cell."""

import numpy as np

from augreg.components.datasets.sampling import Integers, Mask, hash_splitmix64, sample_subset
from augreg.schemas.errors import InputError
from augreg.schemas.feature_keys import TEST
from augreg.schemas.records.cell import SubsetConfig


def assign_splits(
    labels: Integers, groups: Integers, in_test_split: Mask, subset: SubsetConfig
) -> dict[str, Integers]:
    """Return the image indices of each split. A bootstrap sample repeats indices.

    Args:
        labels: The class index of each image.
        groups: The sampling group of each image.
        in_test_split: Whether the manifest assigns each image to the test split.
        subset: The cell's fold and subset settings.
    """
    pool = np.flatnonzero(~in_test_split | subset.pools_test_split)
    test = np.flatnonzero(in_test_split & (not subset.pools_test_split))
    if fold := subset.fold:
        is_held_out = assign_folds(labels[pool], groups[pool], fold.count, fold.seed) == fold.index
        pool, test = pool[~is_held_out], pool[is_held_out]
    repeat_counts = sample_subset(labels[pool], groups[pool], subset)
    return {split: np.repeat(pool, counts) for split, counts in repeat_counts.items()} | {
        TEST: test
    }


def assign_folds(labels: Integers, groups: Integers, fold_count: int, seed: int) -> Integers:
    """Return the fold index of each image, for stratified group k-fold cross-validation.

    Groups are assigned greedily in descending order of floor(log2(size)). Each goes to the fold f
    that minimizes the sum, over the group's images, of n[c, f] / n[c], where n[c, f] counts the
    images of that image's class c already in f. Ties go to the smallest fold.

    Raises:
        InputError: If there are fewer than `fold_count` groups.
    """
    # Hashed twice, or the ranks would correlate with those of a subset with the same seed.
    ranks = hash_splitmix64(hash_splitmix64(groups, seed), 1)
    _, group_indices, group_sizes = np.unique(ranks, return_inverse=True, return_counts=True)
    if len(group_sizes) < fold_count:
        raise InputError(
            f"data.folds: {fold_count} folds need as many groups or distinct images; "
            f"there are {len(group_sizes)}."
        )
    labels_by_group = np.split(
        labels[np.lexsort([labels, group_indices])], np.cumsum(group_sizes)[:-1]
    )
    class_totals = np.bincount(labels)
    class_fold_counts = np.zeros((len(class_totals), fold_count))
    fold_sizes, fold_by_group = np.zeros(fold_count), np.zeros(len(group_sizes), np.int64)
    for group_index in np.argsort(-np.floor(np.log2(group_sizes)), kind="stable"):
        group_labels = labels_by_group[group_index]
        fold_loads = (class_fold_counts[group_labels] / class_totals[group_labels, None]).sum(0)
        fold = fold_by_group[group_index] = np.lexsort([fold_sizes, fold_loads])[0]
        np.add.at(class_fold_counts[:, fold], group_labels, 1)
        fold_sizes[fold] += len(group_labels)
    return fold_by_group[group_indices]
