"""Sample subsets of the images, without dividing a sampling group.

A sampling group consists of the images that are linked as near-duplicates, by their names, by
`data.group` or by their embeddings.
"""

import numpy as np
from numpy.typing import NDArray

from augreg.schemas.errors import InputError
from augreg.schemas.feature_keys import TRAIN, UNLABELLED, VALIDATION
from augreg.schemas.records.cell import SubsetConfig

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_MIXED_STRATUM = -1  # the stratum of groups that contain several classes


def sample_subset(labels: Integers, groups: Integers, subset: SubsetConfig) -> dict[str, Integers]:
    """Return how many times each image occurs in the train, validation and unlabelled splits.

    The result does not depend on the order of the images. For one seed, subsets are nested.
    Validation images are taken from the subset, so the union of train and validation does not
    depend on the validation fraction.

    Args:
        labels: The class index of each image.
        groups: The sampling group of each image.
        subset: The size, seed and sampling method.

    Raises:
        InputError: If a requested validation or unlabelled split would be empty.
    """
    strata = np.zeros_like(labels) if subset.sampling == "random" else labels
    is_selected = _select_stratified_prefix(
        strata, hash_splitmix64(groups, subset.seed), subset.percent / 100
    )
    repeat_counts = is_selected.astype(np.int64)
    if subset.sampling == "bootstrap":
        unique_groups, group_indices = np.unique(groups[is_selected], return_inverse=True)
        sampled_indices = np.random.default_rng(subset.seed).integers(
            len(unique_groups), size=len(unique_groups)
        )
        repeat_counts[is_selected] = np.bincount(sampled_indices, minlength=len(unique_groups))[
            group_indices
        ]
    is_used, is_held_out = repeat_counts > 0, np.zeros_like(is_selected)
    if subset.validation_share:
        ranks = hash_splitmix64(hash_splitmix64(groups[is_used], subset.seed), 0)
        is_held_out[is_used] = ~_select_stratified_prefix(
            labels[is_used], ranks, 1 - subset.validation_share
        )
        if not is_held_out.any():
            is_held_out[is_used] = _select_last_groups(
                labels[is_used], ranks, subset.validation_share
            )
        if not is_held_out.any():
            raise InputError(
                f"train_percent {subset.percent:g} gives {is_used.sum()} images, too few to hold "
                "any out for tuning or early stopping."
            )
    is_unlabelled = ~is_used & subset.keep_unlabelled
    if subset.keep_unlabelled and not is_unlabelled.any():
        raise InputError(f"train_percent {subset.percent:g} leaves no image to use as unlabelled.")
    return {
        TRAIN: repeat_counts * ~is_held_out,
        VALIDATION: repeat_counts * is_held_out,
        UNLABELLED: is_unlabelled * 1,
    }


def hash_splitmix64(values: Integers, seed: int) -> Integers:
    """Hash `values` with a pseudo-random bijection of the 64-bit integers.

    This is the finalizer of SplitMix64 (Steele, Lea and Flood, 2014), applied to value + (seed + 1)
    * 0x9E3779B97F4A7C15.
    """
    mixed = values.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31))).astype(np.int64)


def _select_last_groups(labels: Integers, ranks: Integers, fraction: float) -> Mask:
    """Return a mask of each class's highest-ranked group, for groups that exceed `fraction` of it.

    A class is skipped if `fraction` of it is under one image. No class loses all its groups.
    """
    is_selected = np.zeros(len(labels), bool)
    for label in np.flatnonzero(fraction * np.bincount(labels) >= 1):
        is_candidate = is_selected | (ranks == ranks[labels == label].max())
        if np.isin(labels, labels[~is_candidate]).all():
            is_selected = is_candidate
    return is_selected


def _select_stratified_prefix(strata: Integers, ranks: Integers, fraction: float) -> Mask:
    """Return a mask of each stratum's lowest-ranked groups, totalling about `fraction` of it.

    A group is selected if its midpoint in the cumulative image count is below round(fraction *
    stratum size). Every class gets at least one group. If most images are in groups of several
    classes there is one stratum, since covering each class would far exceed `fraction`.
    """
    _, first_indices, group_indices, group_sizes = np.unique(
        ranks, return_index=True, return_inverse=True, return_counts=True
    )
    group_strata = strata[first_indices]
    group_strata[group_indices[strata != group_strata[group_indices]]] = _MIXED_STRATUM
    if 2 * group_sizes[group_strata == _MIXED_STRATUM].sum() > len(ranks):
        group_strata[:] = 0
    is_group_selected = np.zeros(len(group_sizes), bool)
    for stratum in np.unique(group_strata):
        members = np.flatnonzero(group_strata == stratum)
        cumulative_sizes = np.cumsum(group_sizes[members])
        is_group_selected[members] = cumulative_sizes - group_sizes[members] / 2 < round(
            fraction * cumulative_sizes[-1]
        )
        is_group_selected[members[0]] |= stratum != _MIXED_STRATUM
    return is_group_selected[group_indices]
