"""Detects that a study's data changed after the study ran. It imports no TensorFlow."""

import os
import tempfile
from pathlib import Path

from augreg.components.datasets.file_listing import is_image_path, list_files
from augreg.components.datasets.indexing import index_dataset
from augreg.components.remote.mirror import Mirror, get_local_path
from augreg.pipeline.storage.lineage import list_source_files
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.errors import InputError
from augreg.schemas.migrations import is_format_1_record
from augreg.schemas.study.data_config import BUILT_IN_SOURCES
from augreg.schemas.urls import is_url

_TIMESTAMP_RESOLUTION_SECONDS = 2  # of the coarsest file system, FAT


def has_data_changed(results: StudyResults) -> bool:
    """Return whether the study's data now has another key than the one that it ran with.

    Data that is absent or not readable by this user has not changed. The data is indexed only if
    a file's change time is later than the run, and `plan` and `run` share that index. A URL is
    represented by its mirror, so that no request is sent.
    """
    location = results.record.study.data.source
    if location in BUILT_IN_SOURCES or (is_url(location) and not Mirror(location).is_complete):
        return False
    source, files = locate_data(results)
    try:
        if is_format_1_record(results.record):
            return _has_any_image(files) and _has_recorded_file_changed(results, files)
        is_relocated = source != get_local_path(location)
        if not source.exists() or not (is_relocated or _is_modified(results, source, files)):
            return False
        cache_directory = results.store.workspace.cache
        if os.access(cache_directory, os.W_OK):
            return _compute_data_key(results, source, cache_directory) != results.record.data.key
        with tempfile.TemporaryDirectory() as directory:
            return _compute_data_key(results, source, Path(directory)) != results.record.data.key
    except PermissionError:
        return False
    except InputError as error:
        # The data was valid when the study ran. `index_dataset` wraps a PermissionError too.
        return not isinstance(error.__context__, PermissionError) and _has_any_image(files)


def locate_data(results: StudyResults) -> tuple[Path, list[Path]]:
    """Return the data's path, and the files that the study read, except those of archives.

    Data that was moved or copied together with the workspace is found at its new location.
    """
    workspace, source = results.store.workspace, get_local_path(results.record.study.data.source)
    old_root = Path(results.version.root or workspace.root)
    unpacked_prefix = f"{old_root / workspace.cache.name}/"
    files = [
        Path(file) for file in list_source_files(results) if not file.startswith(unpacked_prefix)
    ]
    if is_url(results.record.study.data.source):
        return source, [file for file in files if file.is_relative_to(source)]
    if old_root == workspace.root:
        return source, files

    def relocate_path(path: Path) -> Path:
        if not path.is_relative_to(old_root.parent):
            return path
        return workspace.root.parent / path.relative_to(old_root.parent)

    new_source, new_files = relocate_path(source), list(map(relocate_path, files))
    is_relocated = _has_any_image(new_files) if files else os.access(new_source, os.F_OK)
    return (new_source, new_files) if is_relocated else (source, files)


def _has_any_image(files: list[Path]) -> bool:
    """Return whether any image in `files` exists, or any file if they are all containers."""
    return any(os.access(file, os.F_OK) for file in list(filter(is_image_path, files)) or files)


def _has_recorded_file_changed(results: StudyResults, files: list[Path]) -> bool:
    """Return whether one of `files` is missing, or was written after the run.

    This replaces the comparison of keys for format 1, whose keys were computed differently.
    """
    return any(
        not file.exists() or file.stat().st_mtime > results.version.started for file in files
    )


def _is_modified(results: StudyResults, source: Path, recorded_files: list[Path]) -> bool:
    """Return whether a file or directory of the data is missing, or changed after the run."""
    files = {*recorded_files, *(list_files(source).files if source.is_dir() else ())}
    parents = {file.parent for file in files}
    ancestors = {path for parent in parents for path in parent.parents}
    paths = {source, *files, *parents, *(ancestors - set(source.parents))}
    run_time = results.version.started - _TIMESTAMP_RESOLUTION_SECONDS
    try:
        return any(path.stat().st_ctime > run_time for path in paths)
    except (FileNotFoundError, NotADirectoryError):
        return True


def _compute_data_key(results: StudyResults, source: Path, cache_directory: Path) -> str:
    config = results.record.study.data
    if not is_url(config.source):
        config = config.model_copy(update={"source": str(source)})
    summary = index_dataset(config, cache_directory).summary
    recorded_size = results.record.data.preparation.shape[:2]
    if summary.preparation.shape[:2] != recorded_size:
        # A study of pretrained networks stores the images at the networks' input size.
        resized_config = config.model_copy(update={"image_size": recorded_size})
        summary = index_dataset(resized_config, cache_directory).summary
    return summary.key
