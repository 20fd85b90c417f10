"""A directory of numbered model versions, in TensorFlow Serving's layout. It imports no TFX."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from augreg.components.remote.serving_bucket import GRAPH_FILE, ServingBucket
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.model_card import MODEL_CARD_FILE
from augreg.schemas.records.pushed_version import (
    VERSION_RECORD_FILE,
    Refusal,
    RefusalCode,
    VersionRecord,
)
from augreg.schemas.records.results import METRIC_NAMES
from augreg.schemas.urls import is_url

_CHECKPOINT_INDEX_FILE = "variables/variables.index"
_COMPARED_FILES = (MODEL_CARD_FILE, VERSION_RECORD_FILE, _CHECKPOINT_INDEX_FILE)


def find_served_version(directory: Path) -> Path | None:
    """Return the SavedModel in `directory` with the highest all-digit name, if there is one."""
    newest_first = reversed(_list_numbered_paths(directory))
    return next((path for path in newest_first if (path / GRAPH_FILE).is_file()), None)


def add_version(model_directory: Path, directory: Path, validate: Callable[[], None]) -> Path:
    """Copy a SavedModel into `directory` atomically, and return the new version's path.

    Its number is the Unix time, or one more than the highest existing number if that is larger.

    Args:
        model_directory: The SavedModel.
        directory: The serving directory, which is created if necessary.
        validate: Called after the copy, just before the version appears. It may raise to cancel.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".draft-") as temporary_directory:
        temporary_path = Path(temporary_directory, "model")
        _copy_and_sync(model_directory, temporary_path)
        while True:
            next_numbers = [int(path.name) + 1 for path in _list_numbered_paths(directory)]
            version = directory / str(max([int(time.time()), *next_numbers]))
            validate()
            try:
                return temporary_path.rename(version)
            except OSError as error:
                # These two mean that a concurrent push took the number.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise


def compute_weights_fingerprint(model_directory: Path) -> str:
    """Hash a SavedModel's checkpoint index, which holds the shape and checksum of each tensor."""
    return hashlib.sha256((model_directory / _CHECKPOINT_INDEX_FILE).read_bytes()).hexdigest()[:16]


def read_version_record(version: Path) -> VersionRecord | None:
    """Return the record of `version`, or None if it was pushed without one."""
    path = version / VERSION_RECORD_FILE
    return VersionRecord.model_validate_json(path.read_bytes()) if path.exists() else None


def compare_with_served(
    candidate: VersionRecord,
    directory: Path | str,
    read_record: Callable[[Path], VersionRecord | None] = read_version_record,
) -> list[Refusal]:
    """Return the reasons why `candidate` must not replace the version that `directory` serves.

    Scores are compared in the served version's metric and evaluation mode, and by the smaller of
    the two margins, so the candidate's own settings cannot relax the comparison. A version for
    which `read_record` returns None is compared by the classes in its model card alone.

    Raises:
        StorageError: If `directory` is a bucket's URL, and a request fails.
    """
    if not is_url(directory):
        path = find_served_version(Path(directory))
        return _compare_with_version(candidate, str(path), path, read_record) if path else []
    bucket = ServingBucket(str(directory))
    if not (name := bucket.find_served_version()):
        return []
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory)
        bucket.download_files(name, _COMPARED_FILES, path)
        return _compare_with_version(candidate, f"{directory}/{name}", path, read_record)


def _compare_with_version(
    candidate: VersionRecord,
    version: str,
    local_directory: Path,
    read_record: Callable[[Path], VersionRecord | None],
) -> list[Refusal]:
    """Compare with `version`, a path or a URL, whose `_COMPARED_FILES` are in `local_directory`."""
    try:
        classes, served = read_model_card(local_directory).classes, read_record(local_directory)
        weights_fingerprint = compute_weights_fingerprint(local_directory)
    except (OSError, ValueError):
        message = (
            f"{version} is being served and cannot be compared with: augreg did not export it, or "
            "its files are corrupt or unreadable."
        )
        return [Refusal(RefusalCode.SERVED_UNREADABLE, message)]
    summary = _format_comparison(candidate, served, version)
    if classes != candidate.classes:
        added = [name for name in candidate.classes if name not in classes]
        removed = [name for name in classes if name not in candidate.classes]
        message = (
            f"{summary} Their classes differ (added: {format_truncated_list(added) or 'none'}; "
            f"removed: {format_truncated_list(removed) or 'none'})."
        )
        return [Refusal(RefusalCode.CLASSES_DIFFER, message)]
    if not served or weights_fingerprint == candidate.weights_fingerprint:
        return []
    margin = min(served.margin, candidate.margin)
    if served.score - candidate.scores[served.view][served.metric] > margin:
        message = f"{summary} The loss exceeds the margin, {margin:g}."
        return [Refusal(RefusalCode.WORSE_THAN_SERVED, message)]
    return []


def _format_comparison(candidate: VersionRecord, served: VersionRecord | None, version: str) -> str:
    reference = served or candidate
    metric_name = ("TTA " if reference.view == "tta" else "") + METRIC_NAMES[reference.metric]
    score = candidate.scores[reference.view][reference.metric]
    text = f"The model of {candidate.study} scores {score:.4f} in {metric_name}."
    if not served:
        return f"{text} The served version, {version}, records no score."
    text += f" The served version, {version} of {served.study}, scores {served.score:.4f}."
    if served.data_fingerprint != candidate.data_fingerprint:
        text += (
            f" The scores are from different data: {candidate.data} "
            f"({candidate.data_fingerprint}) and {served.data} ({served.data_fingerprint})."
        )
    return text


def _list_numbered_paths(directory: Path) -> list[Path]:
    paths = (path for path in directory.glob("*") if re.fullmatch("[0-9]+", path.name))
    return sorted(paths, key=lambda path: int(path.name))


def _copy_and_sync(source_directory: Path, target_directory: Path) -> None:
    """Copy a directory tree to disk. `shutil.copytree` neither syncs nor keeps an error's errno."""
    for source in filter(Path.is_file, source_directory.rglob("*")):
        target = target_directory / source.relative_to(source_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        with target.open("rb") as file:
            os.fsync(file.fileno())
