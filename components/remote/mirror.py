"""Keeps a local copy of a remote object or prefix in the user's cache directory."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path, PurePosixPath
from threading import Event, Lock

from filelock import FileLock

from augreg.components.remote.client import Client, NotFoundError, RemoteObject, StorageError
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import format_truncated_list
from augreg.schemas.urls import get_base_name, is_url

_THREAD_COUNT = 10  # the size of botocore's connection pool
# A smaller object is downloaded in one request, so it cannot mix two versions.
_MIN_RESUMABLE_BYTES = 2**20


class Mirror:
    """The local copy of `url`, a result of `register_url`. Only `update` uses the network.

    A journal records each downloaded object's remote version and local status. A file is kept
    while both match, so an update downloads only what is new, changed or locally modified.

    Attributes:
        path: The file or directory, which has the URL's base name.
        derived_directory: For files made from the content. It is removed if the content changes.
    """

    def __init__(self, url: str) -> None:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.url = url
        self._directory = cache_directory.absolute() / "augreg/mirrors" / compute_digest(url)
        self.path = self._directory / "content" / get_base_name(url)
        self.derived_directory = self._directory / "derived"
        self._partial_directory = self._directory / "partial"
        self._journal_path = self._directory / "journal.jsonl"
        self._complete_marker = self._directory / "complete"

    @property
    def is_complete(self) -> bool:
        """Whether `path` holds exactly the objects of one listing."""
        return self._complete_marker.exists() and self.path.exists()

    def update(self) -> Path:
        """Make `path` equal to the remote content, and return it.

        Raises:
            StorageError: If a request fails, there is no object, or a key is not a valid path. The
                next update continues with what was downloaded.
        """
        client = Client(self.url)
        with FileLock(self._directory / "lock"):
            objects = _select_files(self.url, client.list_objects())
            journal = self._read_journal()
            outdated = {
                name: remote
                for name, remote in objects.items()
                if not (remote.version and self._format_entry(name, remote) in journal)
            }
            deleted_names = set(self._iter_local_names()) - objects.keys()
            if outdated or deleted_names or not self.is_complete:
                self._complete_marker.unlink(missing_ok=True)
                self._remove_files(deleted_names | outdated.keys())
                current_entries = (self._format_entry(*item) for item in objects.items())
                self._journal_path.write_text("".join(filter(None, current_entries)))
                self._download_objects(client, outdated)
                if len(list(self._iter_local_names())) != len(objects):
                    raise StorageError(
                        f"{self.url} has keys that {self._directory} cannot distinguish, such as "
                        "keys that differ only in case."
                    )
                shutil.rmtree(self._partial_directory, ignore_errors=True)
                self._complete_marker.touch()
        return self.path

    def _read_journal(self) -> set[str]:
        with contextlib.suppress(FileNotFoundError):
            return set(self._journal_path.read_text(errors="replace").splitlines(keepends=True))
        return set()

    def _format_entry(self, name: str, remote: RemoteObject) -> str | None:
        """Return the journal's line for the local file `name`, or None if there is none."""
        if not (path := self.path / name).is_file():
            return None
        status = path.stat()
        return json.dumps([name, *remote, status.st_size, status.st_mtime_ns]) + "\n"

    def _iter_local_names(self) -> Iterator[str]:
        if self.path.is_file():
            yield ""
        for parent, _, filenames in os.walk(self.path):
            directory = Path(parent).relative_to(self.path)
            yield from ((directory / filename).as_posix() for filename in filenames)

    def _remove_files(self, names: set[str]) -> None:
        """Remove `names` and all empty directories, which would be read as empty classes."""
        shutil.rmtree(self.derived_directory, ignore_errors=True)
        for path in filter(Path.is_file, (self.path / name for name in names)):
            path.unlink()
        for parent, _, _ in os.walk(self.path, topdown=False):
            if not any(Path(parent).iterdir()):
                Path(parent).rmdir()

    def _download_objects(self, client: Client, objects: dict[str, RemoteObject]) -> None:
        from tqdm import tqdm

        if not objects:
            return
        self._partial_directory.mkdir(exist_ok=True)
        total_bytes = sum(remote.size or 0 for remote in objects.values())
        subject = f"{len(objects):,} objects of " if len(objects) > 1 else ""
        print(f"Downloading {subject}{self.url} to {self.path}", file=sys.stderr, flush=True)
        lock, is_cancelled = Lock(), Event()

        def report_bytes(byte_count: int) -> None:
            if is_cancelled.is_set():
                raise InterruptedError
            with lock:
                progress.update(byte_count)

        def download_and_record(name: str) -> None:
            self._download_object(client, name, objects[name], report_bytes)
            with lock:
                journal.write(self._format_entry(name, objects[name]) or "")

        with (
            tqdm(total=total_bytes, unit="B", unit_scale=True, disable=None) as progress,
            self._journal_path.open("a", buffering=1) as journal,
            ThreadPoolExecutor(_THREAD_COUNT) as executor,
        ):
            try:
                for future in as_completed(
                    [executor.submit(download_and_record, name) for name in objects]
                ):
                    future.result()
            finally:
                is_cancelled.set()
                executor.shutdown(cancel_futures=True)

    def _download_object(
        self, client: Client, name: str, remote: RemoteObject, report_bytes: Callable[[int], None]
    ) -> None:
        """Download one object, continuing a partial file of the same version."""
        partial_path = self._partial_directory / compute_digest(name, remote)
        is_resumable = bool(remote.version) and (remote.size or 0) >= _MIN_RESUMABLE_BYTES
        with partial_path.open("ab" if is_resumable else "wb") as file:
            report_bytes(offset := file.tell())
            if offset != remote.size:
                for chunk in client.iter_chunks(name, remote.size, offset):
                    report_bytes(file.write(chunk))
        has_expected_size = remote.size in (None, partial_path.stat().st_size)
        if not has_expected_size or (is_resumable and client.describe_object(name) != remote):
            partial_path.unlink()
            raise StorageError(
                f"{name or self.path.name} in {self.url} changed during its download. Try again."
            )
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        partial_path.replace(self.path / name)


def get_local_path(location: str) -> Path:
    """Return the path `location`, or the path of its mirror if it is a URL. Download nothing."""
    return Mirror(location).path if is_url(location) else Path(location)


def require_local_path(location: str) -> Path:
    """Return `get_local_path(location)`, after completing a missing or interrupted mirror."""
    if is_url(location) and not Mirror(location).is_complete:
        Mirror(location).update()
    return get_local_path(location)


def _select_files(url: str, objects: dict[str, RemoteObject]) -> dict[str, RemoteObject]:
    """Return `objects` without directory markers, if each name is a path inside the mirror."""
    directories = {str(parent) for name in objects for parent in PurePosixPath(name).parents}
    # Hadoop represents a directory by an empty object with the directory's name.
    files = {
        name: remote for name, remote in objects.items() if remote.size or name not in directories
    }
    if not files:
        raise NotFoundError(f"{url}: there is no object with this key or prefix.")
    if invalid_names := [
        ascii(name)
        for name in files
        if name and (name in directories or "\0" in name or {"", ".", ".."} & set(name.split("/")))
    ]:
        raise StorageError(
            f"{url} has keys that are not file paths: {format_truncated_list(invalid_names)}. "
            "Rename each key that has an empty or dot segment, or is also a directory."
        )
    return files
