"""Reads labelled images for `evaluate`. Unlike a study's data, they may have a single class."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from augreg.components.datasets import splits
from augreg.components.datasets.image_stats import list_items, scan_images
from augreg.components.datasets.layout_candidates import AmbiguousLayoutError, replace_settings
from augreg.components.datasets.readers.base import (
    Item,
    Source,
    clean_text,
    make_skipped_diagnostics,
)
from augreg.components.datasets.source_resolver import locate_source
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.feature_keys import TEST, TRAIN, VALIDATION
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import DataSettings
from augreg.schemas.study_file import override_study

if TYPE_CHECKING:
    import pandas as pd

_MAX_LISTED_ERROR_COUNT = 10


class LabelledData(NamedTuple):
    """The readable, labelled images of a data set.

    Attributes:
        images: One row per image, with `name`, `label`, the pixel hash `digest`, the id of its
            near-duplicates `cluster`, and its sampling group `unit`.
        items: The item of each row of `images`.
        notes: What was skipped or assumed.
    """

    images: "pd.DataFrame"
    items: list[Item]
    notes: list[str]


def parse_data_settings(data: str | Path, settings: Sequence[str]) -> DataSettings:
    """Return the `data` section for the source `data` and the `data.KEY=VALUE` overrides.

    Raises:
        InputError: If an override is invalid, or is outside the `data` section.
    """
    if others := [setting for setting in settings if not setting.strip().startswith("data.")]:
        raise InputError(f"evaluate takes only --set data.KEY=VALUE, got '{others[0]}'.")
    return override_study({"name": "evaluate"}, data=data, settings=settings).data


def read_labelled_data(settings: DataSettings, classes: Sequence[str], cache: Path) -> LabelledData:
    """Decode the images to score: the test split if the data has one, and otherwise all.

    Args:
        settings: The data's location, and any settings of its layout.
        classes: The model's classes.
        cache: A directory for extracted archives, which must outlive the returned items.

    Raises:
        InputError: If the layout is ambiguous, no label is in `classes`, or an image is unreadable.
    """
    source, listed = _open_source(settings, classes, cache)
    diagnostics = [diagnostic for diagnostic in source.diagnostics if diagnostic.kind != "choice"]
    is_labelled = ~listed.label.isin(["", *(settings.unlabelled or ())])
    diagnostics += make_skipped_diagnostics(
        listed.name[~is_labelled].tolist(), "images without one clear label"
    )
    listed = _select_split(listed[is_labelled], diagnostics).assign(split=TEST)
    listed["group"] = splits.get_user_groups(listed, settings.group, diagnostics)
    images = scan_images(source, listed, "", cache).images
    errors = [f"\n  {row.name}: {row.problem}" for row in images.itertuples() if row.problem]
    if errors and (not settings.skip_unreadable or len(errors) == len(images)):
        raise InputError(
            f"{len(errors):,} of {len(images):,} images are unreadable. Repair or remove them, or "
            "skip them with --set data.skip_unreadable=true."
            + "".join(errors[:_MAX_LISTED_ERROR_COUNT])
        )
    is_readable = images.problem == ""
    diagnostics += make_skipped_diagnostics(images.name[~is_readable].tolist(), "unreadable images")
    images = images[is_readable].reset_index(drop=True)
    images = splits.assign_groups_and_splits(images, settings, [], keep_copies=True)
    items = [
        shard_items[position]
        for shard_index, positions in images.groupby("part").position
        for shard_items in [list(source.parts[shard_index]())]
        for position in positions
    ]
    return LabelledData(images, items, [diagnostic.text for diagnostic in diagnostics])


def _open_source(
    settings: DataSettings, classes: Collection[str], cache: Path
) -> tuple[Source, "pd.DataFrame"]:
    """Return the data set and its items' rows, in the first layout that gives a known label."""
    try:
        source, listed = _list_source(settings, classes, cache)
        if listed.label.isin(classes).any():
            return source, listed
        error = InputError(
            f"no label in {settings.source} is a class of the model. Its labels are "
            f"{format_truncated_list(sorted(set(listed.label) - {''})) or 'missing'}, and the "
            f"model's classes are {format_truncated_list(list(classes))}."
        )
    except AmbiguousLayoutError:
        raise
    except InputError as inference_error:
        error = inference_error
    # Layout inference needs several classes, with several images each.
    for overrides in _iter_fallback_layouts(settings, classes):
        with contextlib.suppress(InputError):
            source, listed = _list_source(replace_settings(settings, overrides), classes, cache)
            if listed.label.isin(classes).any():
                return source, listed
    raise error


def _iter_fallback_layouts(
    settings: DataSettings, classes: Collection[str]
) -> Iterator[dict[str, Any]]:
    """Yield the layouts with `classes` as directories or as prefixes, unless the user set one."""
    if settings.layout or settings.levels or settings.label_pattern:
        return
    yield {"layout": "folders", "levels": ["split", "class"]}
    yield {"layout": "folders", "levels": ["class"]}
    alternatives = "|".join(map(re.escape, sorted(classes, key=len, reverse=True)))
    yield {"layout": "names", "label_pattern": rf"^({alternatives})[._ -]\d+\.\w+$"}


def _list_source(
    settings: DataSettings, classes: Collection[str], cache: Path
) -> tuple[Source, "pd.DataFrame"]:
    _, source = locate_source(settings, cache)
    listed, directory_name = list_items(source), clean_text(settings.label)
    if directory_name in classes and (listed.label == "").all():  # one class's own directory
        listed["label"] = directory_name
    return source, listed


def _select_split(listed: "pd.DataFrame", diagnostics: list[DatasetDiagnostic]) -> "pd.DataFrame":
    """Return the test split, or the validation split beside a training split, or all images."""
    names = set(listed.split)
    split = TEST if TEST in names else VALIDATION if names >= {TRAIN, VALIDATION} else None
    if not split or names == {split}:
        return listed
    is_selected = listed.split == split
    text = (
        f"Only the {split} split is scored. Skipped the {(~is_selected).sum():,} images of the "
        "other splits."
    )
    diagnostics.append(DatasetDiagnostic(kind="split", text=text))
    return listed[is_selected]
