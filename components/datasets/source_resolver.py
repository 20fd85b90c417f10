"""Open whatever `data.source` names, and report the files that its layout does not use."""

import dataclasses
from pathlib import Path

from augreg.components.datasets.dataset_files import DatasetFiles, make_path_filter
from augreg.components.datasets.download import DOWNLOADS
from augreg.components.datasets.file_listing import is_image_path
from augreg.components.datasets.file_types import (
    ANNOTATION_SUFFIXES,
    get_suffix,
    is_documentation_file,
)
from augreg.components.datasets.layout_candidates import InferredSetting
from augreg.components.datasets.layout_inference.infer import infer_layout, resolve_layout
from augreg.components.datasets.readers import digits
from augreg.components.datasets.readers.base import Source, clean_text, make_skipped_diagnostics
from augreg.components.datasets.readers.factory import CONTAINERS, read_source
from augreg.components.remote.mirror import require_local_path
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.records.dataset_summary import DatasetDiagnostic
from augreg.schemas.study.data_config import BUILT_IN_SOURCES, DataSettings


def open_source(settings: DataSettings, cache: Path) -> Source:
    """Open the data set without decoding any image, inferring its layout if necessary.

    Archives are extracted into `cache`.
    """
    return locate_source(settings, cache)[1]


def open_resolved_source(settings: DataSettings, cache: Path) -> Source:
    """Open the data set with `settings` that `locate_source` returned, without any inference."""
    if settings.source == "digits":
        return digits.read()
    return read_source(_open_files(settings, cache), settings)


def locate_source(settings: DataSettings, cache: Path) -> tuple[DataSettings, Source]:
    """Resolve the layout of `settings`, and return the resolved settings and the data set.

    Raises:
        InputError: If the data set is missing or malformed, or its layout is ambiguous.
    """
    if settings.source == "digits":
        return settings, digits.read()
    dataset_files = _open_files(settings, cache)
    settings, diagnostics = resolve_layout(dataset_files, settings)
    source = read_source(dataset_files, settings)
    diagnostics += [*source.diagnostics, *_diagnose_unused_files(dataset_files, settings, source)]
    return settings, dataclasses.replace(source, diagnostics=diagnostics)


def infer_layout_settings(settings: DataSettings, cache: Path) -> list[InferredSetting]:
    """Return the settings with which a study reads the data set without any inference.

    Raises:
        AmbiguousLayoutError: If several layouts are plausible.
        InputError: If the data set is missing, or no layout applies.
    """
    if settings.source in BUILT_IN_SOURCES:
        return []
    return infer_layout(_open_files(settings, cache), settings)


def _open_files(settings: DataSettings, cache: Path) -> DatasetFiles:
    download = DOWNLOADS.get(settings.source)
    path = download.fetch() if download else require_local_path(settings.source)
    if not path.exists():
        raise InputError(
            f"data.source: {path} does not exist. Give a path, a URL, or one of "
            f"{', '.join(BUILT_IN_SOURCES)}."
        )
    return DatasetFiles(path, cache)


def _diagnose_unused_files(
    dataset_files: DatasetFiles, settings: DataSettings, source: Source
) -> list[DatasetDiagnostic]:
    if dataset_files.source_filename or source.is_benchmark:
        return []
    used_paths, is_allowed = set(map(str, source.files)), make_path_filter(settings)
    unused_names = [
        name for name, path in dataset_files.source_files.items() if str(path) not in used_paths
    ]
    images = {
        name: None for name in unused_names if is_image_path(dataset_files.source_files[name])
    }
    if settings.layout in CONTAINERS:
        other_names = [
            name for name in unused_names if CONTAINERS[settings.layout](name) or name in images
        ]
        return make_skipped_diagnostics(list(map(clean_text, other_names)), "other files of images")
    excluded_names = [clean_text(name) for name in images if not is_allowed(name)]
    diagnostics = make_skipped_diagnostics(
        excluded_names, "images, as data.exclude and data.images say"
    )
    if tables := [
        clean_text(name)
        for name in unused_names
        if get_suffix(name) in ANNOTATION_SUFFIXES and not is_documentation_file(name)
    ]:
        tables.sort(key=lambda name: name.count("/"))
        text = f"Not used, though they may hold labels or a split: {format_truncated_list(tables)}."
        diagnostics.append(DatasetDiagnostic(kind="skipped", text=text))
    other_file_count = len(unused_names) - len(images) - len(tables)
    if ignored_count := dataset_files.listing.ignored_count + other_file_count:
        text = f"Skipped {ignored_count:,} hidden or non-image files and folders."
        diagnostics.append(DatasetDiagnostic(kind="skipped", text=text))
    return diagnostics + make_skipped_diagnostics(
        list(map(clean_text, dataset_files.listing.empty_directories)), "empty directories"
    )
