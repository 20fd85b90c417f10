"""Assign images to sampling groups, and to the train and test splits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from augreg.components.datasets.hashing import HASH_RANGE, compute_stable_hash
from augreg.components.datasets.near_duplicates.filename_matching import find_pairs_by_filename
from augreg.components.datasets.near_duplicates.source_names import find_pairs_by_source
from augreg.components.datasets.readers.base import extract_regex_group
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.feature_keys import TEST, TRAIN, VALIDATION
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import DataSettings

Integers = NDArray[np.int64]


def get_user_splits(images: pd.DataFrame, diagnostics: list[DatasetDiagnostic]) -> pd.Series:
    """Return each image's split as train or test, or all empty if the user has no test split.

    Validation images become training images if there is a test split, and test images otherwise.

    Raises:
        InputError: If there are several splits, and one is unnamed or none is train.
    """
    split_names = set(images.split)
    if len(split_names) == 1:
        return pd.Series("", images.index)
    if "" in split_names or TRAIN not in split_names:
        unnamed = images.name[images.split == ""].tolist()
        raise InputError(
            "the data must have a train split beside its test or val split, or no splits at all. "
            f"It has: {', '.join(sorted(split or 'unnamed' for split in split_names))}."
            + (f" Unnamed are {format_truncated_list(unnamed, 3)}." if unnamed else "")
        )
    validation_split = TRAIN if TEST in split_names else TEST
    if VALIDATION in split_names:
        text = f"The validation images are used as {validation_split} images."
        diagnostics.append(DatasetDiagnostic(kind="split", text=text))
    return images.split.replace(VALIDATION, validation_split)


def get_user_groups(
    images: pd.DataFrame, group: str | None, diagnostics: list[DatasetDiagnostic]
) -> pd.Series:
    """Return each image's value of `data.group`, or an empty string if it has none.

    Raises:
        InputError: If the pattern `group` does not match a name, or a group is in both splits.
    """
    groups = images.group
    if group is not None and (groups == "").all():
        groups = pd.Series(extract_regex_group("group", group, images.name), images.index)
        if unmatched := images.name[groups.isna()].tolist():
            raise InputError(
                f"data.group: '{group}' does not match {format_truncated_list(unmatched)}."
            )
    elif 0 < (ungrouped_count := int((groups == "").sum())) < len(groups):
        text = (
            f"{ungrouped_count:,} images have no value for data.group, so each is a separate group."
        )
        diagnostics.append(DatasetDiagnostic(kind="split", text=text))
    groups_by_split = (set(groups[images.split == split]) for split in (TRAIN, TEST))
    if leaked_groups := sorted(set.intersection(*groups_by_split) - {""}):
        raise InputError(
            "data.group: your train and test splits share "
            f"{format_truncated_list(leaked_groups)}. Move each group to one split, drop your "
            "split so that augreg makes one, or set data.group to null."
        )
    return groups


def assign_groups_and_splits(
    images: pd.DataFrame,
    settings: DataSettings,
    diagnostics: list[DatasetDiagnostic],
    *,
    keep_copies: bool,
) -> pd.DataFrame:
    """Return `images` with the sampling group as `unit`, and with `split` as train or test.

    If the user provides the split, training images that are near-duplicates of test images are
    dropped unless `keep_copies` is set. Diagnostics are appended to `diagnostics`.
    """
    images = images.assign(cluster=_cluster_near_duplicates(images, settings))
    has_own_test = (images.split != "").any()
    if has_own_test:
        images = _drop_leaked_images(images, diagnostics, keep_copies=keep_copies)
    source_pairs = (
        list(find_pairs_by_source(list(images.name), list(images.label)))
        if settings.twins == "similar"
        else []
    )
    images["unit"] = _compute_sampling_groups(images, source_pairs)
    if not has_own_test:
        images["split"] = np.where(select_test_groups(images, settings.test_percent), TEST, TRAIN)
        text = f"No test split was given, so about {settings.test_percent:g}% is held out."
        diagnostics.append(DatasetDiagnostic(kind="held_out", text=text))
    diagnostics += _diagnose_near_duplicates(images, settings)
    diagnostics += _diagnose_shared_sources(images, source_pairs)
    return images


def _cluster_near_duplicates(images: pd.DataFrame, settings: DataSettings) -> Integers:
    """Return an id per image that is equal among near-duplicates."""
    if settings.twins == "identical":
        return find_connected_components([images.digest])
    return find_connected_components(
        [images.near_duplicate_id],
        list(find_pairs_by_filename(list(images.name), list(images.label))),
    )


def find_connected_components(
    keys: Sequence[pd.Series], pairs: Sequence[tuple[int, int]] = ()
) -> Integers:
    """Return each row's connected component, where equal keys and `pairs` are the edges."""
    row_count = len(keys[0])
    edges = [np.array(pairs, np.int64).reshape(-1, 2)]
    for key in keys:
        codes, _ = pd.factorize(key)
        rows = np.flatnonzero(codes >= 0)
        _, first_indices = np.unique(codes[rows], return_index=True)
        edges.append(np.stack([rows, rows[first_indices][codes[rows]]], axis=1))
    endpoints = np.concatenate(edges).T
    graph = coo_array((np.ones(endpoints.shape[1]), endpoints), (row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _compute_sampling_groups(images: pd.DataFrame, pairs: Sequence[tuple[int, int]]) -> Integers:
    """Return each image's sampling group, as a hash that depends only on the group's members."""
    groups = images.group.where(images.group != "")
    clusters = find_connected_components([images.cluster, groups], pairs)
    hashes: NDArray[Any] = images.digest.to_numpy(copy=True)
    is_grouped = groups.notna().to_numpy()
    group_hashes = {group: compute_stable_hash(group.encode()) for group in set(groups.dropna())}
    hashes[is_grouped] = [group_hashes[group] for group in groups.dropna()]
    # The largest near-duplicate is most likely the original, so its hash represents the group. Ties
    # use the low bits: the minimum hash would bias large groups toward the test split.
    area = np.where(is_grouped, HASH_RANGE - 1, images.height * images.width)
    order = np.lexsort((hashes % 2**32, -area, clusters))
    _, first_indices = np.unique(clusters[order], return_index=True)
    return np.asarray(hashes[order[first_indices]][clusters], np.int64)


def select_test_groups(images: pd.DataFrame, percent: float) -> NDArray[np.bool_]:
    """Return a boolean mask of the test rows.

    A group is in the test split if its hash is below `percent / 100 * HASH_RANGE`, so adding images
    does not reassign existing groups. If that puts all of a class in one split, one of its groups
    moves to the other.
    """
    groups_by_label = {label: set(groups) for label, groups in images.groupby("label").unit}
    test_groups = set(images.unit[images.unit < percent / 100 * HASH_RANGE])
    for groups in groups_by_label.values():
        if len(groups) > 1 and not groups & test_groups:
            test_groups.add(min(groups))
    for groups in groups_by_label.values():
        if groups <= test_groups:
            test_groups.remove(max(groups))
    return np.asarray(images.unit.isin(test_groups))


def _drop_leaked_images(
    images: pd.DataFrame, diagnostics: list[DatasetDiagnostic], *, keep_copies: bool
) -> pd.DataFrame:
    test_names = images[images.split == TEST].drop_duplicates("cluster").set_index("cluster").name
    leaked = images[(images.split == TRAIN) & images.cluster.isin(test_names.index)]
    if leaked.empty:
        return images
    pairs = format_truncated_list(
        [f"{test_names[row.cluster]} = {row.name}" for row in leaked.itertuples()], 3
    )
    if keep_copies:
        text = (
            f"{len(leaked):,} training images are copies of test images, which inflates every "
            f"score ({pairs}). Set data.keep_copies to false to leave them out."
        )
        diagnostics.append(DatasetDiagnostic(kind="leak", text=text))
        return images
    images = images.drop(leaked.index).reset_index(drop=True)
    if emptied_classes := sorted(set(leaked.label) - set(images.label[images.split == TRAIN])):
        raise InputError(
            f"every training image of {format_truncated_list(emptied_classes)} is a copy of a "
            f"test image ({pairs}). Give the training images alone, and augreg holds some out."
        )
    text = f"Left out {len(leaked):,} training images that are copies of test images ({pairs})."
    diagnostics.append(DatasetDiagnostic(kind="twins", text=text))
    return images


def _diagnose_shared_sources(
    images: pd.DataFrame, pairs: Sequence[tuple[int, int]]
) -> list[DatasetDiagnostic]:
    """Describe the images that `pairs` link by name, unless all are near-duplicates anyway."""
    clusters, names = images.cluster.tolist(), images.name.tolist()
    example = next((pair for pair in pairs if clusters[pair[0]] != clusters[pair[1]]), None)
    if not example:
        return []
    sources = pd.Series(find_connected_components([pd.Series(range(len(images)))], pairs))
    linked = sources[sources.duplicated(keep=False)]
    text = (
        f"By their names, {len(linked):,} images are frames or copies of {linked.nunique():,} "
        f"sources, such as {names[example[0]]} and {names[example[1]]}. Each source is one group."
    )
    diagnostics = [DatasetDiagnostic(kind="twins", text=text)]
    is_test = (images.split == TEST).to_numpy()
    if leaked_count := int(sources[is_test].isin(sources[~is_test]).sum()):
        text = (
            f"By their names, {leaked_count:,} of your test images have the same source as a "
            "training image, which inflates every score on that split."
        )
        diagnostics.append(DatasetDiagnostic(kind="leak", text=text))
    return diagnostics


def _diagnose_near_duplicates(
    images: pd.DataFrame, settings: DataSettings
) -> list[DatasetDiagnostic]:
    diagnostics = []
    duplicates = images[images.cluster.duplicated(keep=False)].sort_values(["cluster", "name"])
    if len(duplicates):
        example_names = duplicates.name[duplicates.cluster == duplicates.cluster.iloc[0]].tolist()
        text = (
            f"{len(duplicates):,} images are duplicates or near-duplicates, such as "
            f"{example_names[0]} and {example_names[1]}. They form "
            f"{duplicates.cluster.nunique():,} groups, each in one split. This compares "
            "pixels and file names, so it misses other photos of the same object."
        )
        diagnostics.append(DatasetDiagnostic(kind="twins", text=text))
    conflicting_names = duplicates.name[
        duplicates.groupby("cluster").label.transform("nunique") > 1
    ].tolist()
    if conflicting_names:
        text = (
            f"{len(conflicting_names):,} of those near-duplicates have conflicting labels: "
            f"{format_truncated_list(conflicting_names, 4)}."
        )
        diagnostics.append(DatasetDiagnostic(kind="labels", text=text))
    dense_cluster_names = images.name[images.is_crowded & (images.group == "")].tolist()
    if dense_cluster_names and settings.twins == "similar":
        text = (
            f"{len(dense_cluster_names):,} images are very similar to many others, so "
            "near-duplicates among them cannot be detected: "
            f"{format_truncated_list(dense_cluster_names, 3)}. If they are frames of a video, set "
            "data.group or data.similarity_groups."
        )
        diagnostics.append(DatasetDiagnostic(kind="twins", text=text))
    return diagnostics
