"""Diagnose classes that consist of one sampling group, and suggest a setting to exclude them."""

from pathlib import PurePosixPath

import pandas as pd

from augreg.components.datasets.file_listing import compile_path_patterns
from augreg.components.datasets.layout_candidates import format_set_options
from augreg.components.datasets.readers.factory import CONTAINERS
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.feature_keys import TRAIN
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import DataSettings

_MAX_PATTERN_COUNT = 10
_MIN_CLASS_COUNT = 2


def diagnose_single_groups(
    images: pd.DataFrame, listed: pd.DataFrame, settings: DataSettings, *, has_own_test: bool
) -> list[DatasetDiagnostic]:
    """Return a diagnostic if a class is a single group, which no split or fold can divide.

    Args:
        images: The usable images, with `label`, `split` and `unit`.
        listed: All labelled images, with `label`, and as `name` the path in `data.source`.
        settings: The `data` section, with its layout resolved.
        has_own_test: Whether the test split is the user's, and so is never trained on.
    """
    pool = images[images.split == TRAIN] if has_own_test else images
    group_counts = pool.groupby("label").unit.nunique()
    if not (classes := list(group_counts.index[group_counts == 1])):
        return []
    text = (
        "These classes have one image or one group to train on, which is too few to learn and to "
        f"test a class: {format_truncated_list(classes)}. Add images of other objects"
    )
    if len(group_counts) - len(classes) >= _MIN_CLASS_COUNT:
        options = format_set_options(_get_exclusion(classes, listed, settings))
        text += f", or leave them out with\n  {options}"
    else:
        text += "."
    return [DatasetDiagnostic(kind="single_group", text=text)]


def _get_exclusion(
    classes: list[str], listed: pd.DataFrame, settings: DataSettings
) -> dict[str, list[str]]:
    """Return `data.exclude` if a few paths cover exactly `classes`, and else `data.unlabelled`."""
    is_excluded = listed.label.isin(classes)
    if settings.layout not in CONTAINERS:
        retained_paths = {
            path for name in listed.name[~is_excluded] for path in _list_prefixes(name)
        }
        patterns = {
            next((path for path in _list_prefixes(name) if path not in retained_paths), name)
            for name in listed.name[is_excluded]
        }
        if len(patterns) <= _MAX_PATTERN_COUNT:
            is_matched = listed.name.map(compile_path_patterns(sorted(patterns)).match).notna()
            if (is_matched == is_excluded).all():
                return {"exclude": [*settings.exclude, *sorted(patterns)]}
    return {"unlabelled": [*(settings.unlabelled or ()), *classes]}


def _list_prefixes(name: str) -> list[str]:
    """Return the directories of the path `name`, outermost first, and then `name` itself."""
    return [*map(str, reversed(PurePosixPath(name).parents[:-1])), name]
