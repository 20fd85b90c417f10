"""Validate a data set's labels and pixels, and build its summary and manifest."""

from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from augreg.components.datasets import splits
from augreg.components.datasets.file_types import COMMON_IMAGE_SUFFIXES
from augreg.components.datasets.image_stats import ImageStatistics, list_items, scan_images
from augreg.components.datasets.near_duplicates.nearest_neighbors import find_closest_across_splits
from augreg.components.datasets.preprocessing_inference import choose_preprocessing
from augreg.components.datasets.readers.base import Source, make_skipped_diagnostics
from augreg.components.datasets.readers.label_checks import validate_classes
from augreg.components.datasets.readers.label_parsing import normalize_group
from augreg.components.datasets.single_groups import diagnose_single_groups
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.feature_keys import TEST, TRAIN
from augreg.schemas.records.dataset_summary import ClosePair, DatasetDiagnostic, DatasetSummary
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.study.data_config import DataSettings

MAX_CLOSEST_PAIRS = 12
_MANIFEST_COLUMNS = ["part", "position", "name", "label", "split", "index", "digest", "unit"]
_MANIFEST_COLUMNS += ["height", "width"]


# BLAS threads would busy-wait on these small matrix products, and starve the decoding threads.
@threadpool_limits.wrap(1, "blas")
def validate_dataset(
    source: Source, settings: DataSettings, files_key: str, cache: Path
) -> tuple[DatasetSummary, pd.DataFrame]:
    """Validate all images, and return the summary and the manifest.

    Args:
        source: The data set.
        settings: The `data` section, with its layout resolved.
        files_key: A fingerprint of the source's files.
        cache: The workspace's cache directory.

    Returns:
        The summary, and one row per image with its split and its index within that split.

    Raises:
        InputError: If the labels, splits, groups or pixels are invalid.
    """
    diagnostics = list(source.diagnostics)
    listed = _drop_unlabelled(list_items(source), settings, diagnostics)
    validate_classes(listed.label)
    listed["group"] = listed.group.map(normalize_group)
    listed["user_split"] = listed.split
    listed["split"] = splits.get_user_splits(listed, diagnostics)
    listed["group"] = splits.get_user_groups(listed, settings.group, diagnostics)
    has_own_test = bool((listed.split != "").any())
    statistics = scan_images(source, listed, files_key, cache)
    images = _drop_unreadable(statistics.images, settings, diagnostics)
    classes = validate_classes(images.label)
    keep_copies = source.is_benchmark if settings.keep_copies is None else settings.keep_copies
    images = _sort_and_index(
        splits.assign_groups_and_splits(images, settings, diagnostics, keep_copies=keep_copies)
    )
    train_counts, test_counts = _count_images_per_class(
        images, classes, diagnostics, has_own_test=has_own_test
    )
    paths = listed.assign(name=source.name_prefix + listed.name)
    diagnostics += diagnose_single_groups(images, paths, settings, has_own_test=has_own_test)
    original_size = int(images.height.median()), int(images.width.median())
    preprocessing = choose_preprocessing(images, original_size, settings, diagnostics)
    superclasses = images.groupby("label").superclass.first()[classes]
    content_key = _compute_content_key(images, preprocessing)
    details = preprocessing, images.name.tolist(), images.unit.tolist(), list(superclasses)
    summary = DatasetSummary(
        key=compute_digest(content_key, *details),
        content_key=content_key,
        layout=source.layout,
        files=len(source.files),
        preparation=preprocessing,
        original_size=original_size,
        classes=tuple(classes),
        superclass_of=tuple(superclasses) if all(superclasses) else (),
        train_counts=train_counts,
        test_counts=test_counts,
        has_own_test=has_own_test,
        notices=tuple(diagnostics),
        closest_pairs=_find_closest_pairs(ImageStatistics(images, statistics.descriptors)),
    )
    return summary, images[_MANIFEST_COLUMNS]


def _compute_content_key(images: pd.DataFrame, preprocessing: PreprocessingConfig) -> str:
    """Return a digest of the pixels, labels, splits and preprocessing.

    Stored records and the paper's results identify data by it, so its inputs must not change.
    """
    preprocessing_fields = preprocessing.model_dump(
        include={"height", "width", "channels", "fit", "value_range"}
    )
    if images.low.isna().all():
        preprocessing_fields["value_range"] = 0.0, 65535.0  # 8-bit images ignore the value range
    return compute_digest(
        preprocessing_fields,
        *(images[column].tolist() for column in ("split", "digest", "label")),
    )


def _drop_unlabelled(
    images: pd.DataFrame, settings: DataSettings, diagnostics: list[DatasetDiagnostic]
) -> pd.DataFrame:
    is_labelled = ~images.label.isin(["", *(settings.unlabelled or ())])
    # -1 marks unlabelled images if it fills whole splits, and is no class of another split.
    is_minus_one = images.label == "-1"
    if set(images.split[is_minus_one]).isdisjoint(images.split[is_labelled & ~is_minus_one]):
        is_labelled &= ~is_minus_one
    if not is_labelled.any():
        qualifier = " with a label" if len(images) else ""
        raise InputError(f"{settings.source} lists no images{qualifier}.")
    diagnostics += make_skipped_diagnostics(
        images.name[~is_labelled].tolist(), "images without one clear label"
    )
    return images[is_labelled].reset_index(drop=True)


def _drop_unreadable(
    images: pd.DataFrame, settings: DataSettings, diagnostics: list[DatasetDiagnostic]
) -> pd.DataFrame:
    unreadable, readable = images[images.problem != ""], images[images.problem == ""]
    if len(unreadable):
        lines = _format_decoding_errors(unreadable)
        if readable.empty:
            is_one_line = len(lines) == 1 and len(unreadable) > 1
            listing = "".join(f"\n  {line}" for line in lines[:10])
            raise InputError(
                f"{lines[0]}."
                if is_one_line
                else f"all {len(unreadable):,} images are unreadable.{listing}"
            )
        listing = "".join(f"\n  {line}" for line in lines)
        if not settings.skip_unreadable:
            raise InputError(
                f"{len(unreadable):,} of {len(images):,} images are unreadable. Repair or remove "
                f"them, or skip them with --set data.skip_unreadable=true.{listing}"
            )
        text = f"Skipped {len(unreadable):,} unreadable images:{listing}"
        diagnostics.append(DatasetDiagnostic(kind="unreadable", text=text))
    for warning, names in readable[readable.remark != ""].groupby("remark").name:
        text = f"{len(names):,} images {warning}: {format_truncated_list(names.tolist(), 3)}."
        diagnostics.append(DatasetDiagnostic(kind="skipped", text=text))
    return readable.reset_index(drop=True)


def _format_decoding_errors(unreadable: pd.DataFrame) -> list[str]:
    """Return one line per corrupt file, and one line per unsupported format."""
    suffixes = unreadable.name.str.extract(r"(\.[A-Za-z]\w*)$", expand=False).fillna("").str.lower()
    lines = []
    for (problem, suffix), rows in unreadable.groupby(
        [unreadable.problem, suffixes.where(~unreadable.foreign, "")]
    ):
        names = rows.name.tolist()
        is_unknown_format = suffix and suffix not in COMMON_IMAGE_SUFFIXES
        if len(names) > 1 and (rows.foreign.all() or is_unknown_format):
            kind = " ".join(filter(None, [f"{len(names):,}", suffix, "files"]))
            lines.append(f"{kind}, such as {names[0]}: {problem}")
        else:
            lines += [f"{name}: {problem}" for name in names]
    return sorted(lines)


def _sort_and_index(images: pd.DataFrame) -> pd.DataFrame:
    """Sort `images` by content, add each row's `index` in its split, and make names unique."""
    images = images.sort_values(["split", "digest", "label", "name"], ignore_index=True)
    images["index"] = images.groupby("split").cumcount()
    if (is_repeated := images.name.duplicated(keep=False)).any():
        occurrences = images[is_repeated].groupby("name").cumcount() + 1
        images.loc[is_repeated, "name"] += "#" + occurrences.astype(str)
    return images


def _count_images_per_class(
    images: pd.DataFrame,
    classes: list[str],
    diagnostics: list[DatasetDiagnostic],
    *,
    has_own_test: bool,
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the image count of each class in the train split and in the test split."""
    train, test = (
        images.label[images.split == split].value_counts().reindex(classes, fill_value=0)
        for split in (TRAIN, TEST)
    )
    if missing_from_train := list(train.index[train == 0]):
        raise InputError(
            f"these classes have test images only: {format_truncated_list(missing_from_train)}. "
            "If that means no label, name them in data.unlabelled."
        )
    if not test.any():
        raise InputError("there are too few distinct images or groups to hold any out for a test.")
    if missing_from_test := list(test.index[test == 0]):
        text = f"These classes have no test image: {format_truncated_list(missing_from_test)}."
        diagnostics.append(
            DatasetDiagnostic(kind="split" if has_own_test else "held_out", text=text)
        )
    return tuple(train), tuple(test)


def _find_closest_pairs(statistics: ImageStatistics) -> tuple[ClosePair, ...]:
    """Return the most similar disjoint pairs of a test and a training image, except duplicates."""
    images = statistics.images.drop_duplicates(["split", "cluster"])
    vectors = statistics.descriptors[images.descriptor].astype(np.float32)
    names, clusters = images.name.to_numpy(), images.cluster.to_numpy()
    pairs, paired_indices = list[ClosePair](), set[int]()
    for test, train in find_closest_across_splits(vectors, (images.split == TEST).to_numpy()):
        similarity = round(float(vectors[test] @ vectors[train]), 3)
        if len(pairs) == MAX_CLOSEST_PAIRS or similarity <= 0:
            break
        if clusters[test] != clusters[train] and not paired_indices & {test, train}:
            paired_indices |= {test, train}
            pairs.append(
                ClosePair(test=names[test], train=names[train], similarity=min(similarity, 1))
            )
    return tuple(pairs)
