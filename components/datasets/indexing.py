"""Index a data set, and cache the index until a file, a setting or the reader code changes."""

import json
from dataclasses import dataclass
from pathlib import Path

from augreg.components.datasets.cache import get_or_create_directory
from augreg.components.datasets.file_listing import compute_stat_fingerprint
from augreg.components.datasets.layout_candidates import replace_settings
from augreg.components.datasets.readers.base import Source
from augreg.components.datasets.source_resolver import (
    locate_source,
    open_resolved_source,
    open_source,
)
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.source_hash import hash_dataset_code
from augreg.schemas.study.data_config import DataSettings

MANIFEST_FILE = "manifest.parquet"
SUMMARY_FILE = "summary.json"
LAYOUT_FILE = "layout.json"  # the resolved `data` section, without `source`


@dataclass(frozen=True)
class DatasetIndex:
    """The summary of a data set, and the cache directory that holds its manifest."""

    summary: DatasetSummary
    directory: Path

    @property
    def manifest(self) -> Path:
        """The Parquet file with each image's shard, position, name, label, split and hashes."""
        return self.directory / MANIFEST_FILE


def index_dataset(settings: DataSettings, cache: Path) -> DatasetIndex:
    """Validate and index the data set, or load its index from `cache`.

    Args:
        settings: The study's `data` section. Its layout is inferred if it is not specified.
        cache: The workspace's cache directory.

    Raises:
        InputError: If the data set is unreadable or invalid, or its layout is ambiguous.
    """

    def write_index(directory: Path) -> None:
        # Imported lazily, since importing pandas would double the time of a cache hit.
        from augreg.components.datasets.validation import validate_dataset

        summary, manifest = validate_dataset(source, settings, files_key, cache)
        layout = {key: value for key, value in indexed_settings.items() if key != "source"}
        (directory / LAYOUT_FILE).write_text(json.dumps(layout))
        manifest.to_parquet(directory / MANIFEST_FILE)
        (directory / SUMMARY_FILE).write_bytes(summary.model_dump_json().encode())

    try:
        settings, source = locate_source(settings, cache)
        indexed_settings = settings.model_dump(
            exclude={"mirror", "sampling", "folds", "similarity_groups"}
        )
        files_key = compute_digest(compute_stat_fingerprint(source.files), settings.path_column)
        key = compute_digest(indexed_settings, files_key, source.diagnostics, hash_dataset_code())
        directory = get_or_create_directory(cache / f"survey-{key}", write_index)
    except PermissionError as error:
        raise InputError(f"{error.filename}: permission denied.") from None
    summary = DatasetSummary.model_validate_json((directory / SUMMARY_FILE).read_bytes())
    if settings.folds:
        diagnostics = tuple(
            diagnostic for diagnostic in summary.notices if diagnostic.kind != "held_out"
        )
        summary = summary.model_copy(update={"notices": diagnostics, "folds": settings.folds})
    return DatasetIndex(summary, directory)


def open_indexed_source(settings: DataSettings, manifest: Path) -> Source:
    """Open a data set with the layout that it was indexed with, so that it matches `manifest`.

    Args:
        settings: The study's `data` section, whose `source` locates the data set.
        manifest: The path of a `DatasetIndex.manifest`.
    """
    cache, layout_path = manifest.parent.parent, manifest.with_name(LAYOUT_FILE)
    if not layout_path.exists():  # release 0.2 did not store the layout
        return open_source(settings, cache)
    layout = json.loads(layout_path.read_bytes())
    return open_resolved_source(replace_settings(settings, layout), cache)
