"""Numbered model versions under a bucket's prefix, in TensorFlow Serving's layout.

A bucket has no atomic rename, and TensorFlow Serving lists a version as soon as one key starts with
its number. It cannot load the version without the graph file, though, whereas it does load a graph
whose variables are missing. So a version is uploaded under a name that is not a number, and then
copied within the store. The graph file is the last to be written and the first to be removed.
"""

import contextlib
import re
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from augreg.components.remote.client import AccessDeniedError, Client, StorageError

GRAPH_FILE = "saved_model.pb"
_DRAFT_PREFIX, _CLAIM_PREFIX = ".draft-", ".claim-"
_CLAIM_PATTERN = re.escape(_CLAIM_PREFIX)
# A push that started earlier than this is assumed to be dead.
_MAX_PUSH_SECONDS = 24 * 3600


class ServingBucket:
    """The versions under `url`, an s3:// or gs:// URL. A failed request raises `StorageError`."""

    def __init__(self, url: str) -> None:
        self._client = Client(url)
        self._filesystem = self._client.filesystem

    def find_served_version(self) -> str | None:
        """Return the highest all-digit name that has a graph file, if there is one."""
        return select_served_version(self._client.list_objects())

    def download_files(self, version: str, names: Collection[str], directory: Path) -> None:
        """Download those of the files `names` that `version` has into `directory`."""
        objects = self._client.list_objects()
        for name in names:
            if remote := objects.get(key := f"{version}/{name}"):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).write_bytes(b"".join(self._client.iter_chunks(key, remote.size)))

    def add_version(self, model_directory: Path, validate: Callable[[], None]) -> str:
        """Upload a SavedModel as a new version, and return that version's URL.

        Args:
            model_directory: The SavedModel.
            validate: Called before the version's number appears, and again before the version
                becomes loadable. It may raise to cancel.
        """
        paths = filter(Path.is_file, model_directory.rglob("*"))
        names = [path.relative_to(model_directory).as_posix() for path in paths]
        names.sort(key=lambda name: (name == GRAPH_FILE, name))
        draft = f"{_DRAFT_PREFIX}{int(time.time())}-{uuid.uuid4().hex}"
        try:
            for name in names:
                with self._client.translate_errors():
                    target = self._client.get_path(f"{draft}/{name}")
                    self._filesystem.put_file(str(model_directory / name), target)
            validate()
            version = self._claim_version()
            self._publish_draft(draft, version, names, validate)
        finally:
            with contextlib.suppress(StorageError):
                self._remove_objects(f"{draft}/{name}" for name in names)
        with contextlib.suppress(StorageError):
            self._remove_objects([f"{_CLAIM_PREFIX}{version}"])
            self._remove_abandoned_pushes()
        return f"{self._client.url}/{version}"

    def _claim_version(self) -> str:
        """Reserve the Unix time, or the next free number above it, by a conditional write."""
        while True:
            numbers = _parse_numbers(self._client.list_objects(), f"(?:{_CLAIM_PATTERN})?")
            version = str(max([int(time.time()), *(number + 1 for number in numbers)]))
            claim = f"{_CLAIM_PREFIX}{version}"
            try:
                with self._client.translate_errors():
                    self._filesystem.pipe_file(self._client.get_path(claim), b"", mode="create")
            except AccessDeniedError:
                raise
            except StorageError:
                # Stores report a failed precondition in several ways, so check for its cause.
                if not {claim, f"{version}/{GRAPH_FILE}"} & self._client.list_objects().keys():
                    raise
                continue
            # A concurrent push may have published this number, and released its claim.
            if int(version) not in _parse_numbers(self._client.list_objects()):
                return version
            self._remove_objects([claim])

    def _publish_draft(
        self, draft: str, version: str, names: list[str], validate: Callable[[], None]
    ) -> None:
        """Copy `names`, which end with the graph file, from `draft` to `version`, or roll back."""
        try:
            for name in names:
                if name == GRAPH_FILE:
                    validate()
                source, target = (
                    self._client.get_path(f"{key}/{name}") for key in (draft, version)
                )
                with self._client.translate_errors():
                    self._filesystem.cp_file(source, target)
        except BaseException as error:
            keys = [f"{version}/{name}" for name in reversed(names)]
            try:
                self._remove_objects([*keys, f"{_CLAIM_PREFIX}{version}"])
            except StorageError as rollback_error:
                raise StorageError(
                    f"{error if isinstance(error, StorageError) else rollback_error} Objects may "
                    f"remain in {self._client.url}/{version}, which is loadable only if it is "
                    f"complete and has {GRAPH_FILE}."
                ) from None
            raise

    def _remove_abandoned_pushes(self) -> None:
        """Remove old drafts and claims, and the incomplete versions that those claims name."""
        names, deadline = list(self._client.list_objects()), time.time() - _MAX_PUSH_SECONDS
        for name in names:
            match = re.match(rf"{re.escape(_DRAFT_PREFIX)}([0-9]+)-[0-9a-f]{{32}}/", name)
            if match and int(match[1]) < deadline:
                self._remove_objects([name])
        for number in _parse_numbers(names, _CLAIM_PATTERN):
            if number < deadline:
                if f"{number}/{GRAPH_FILE}" not in names:
                    self._remove_objects(name for name in names if name.startswith(f"{number}/"))
                self._remove_objects([f"{_CLAIM_PREFIX}{number}"])

    def _remove_objects(self, names: Iterable[str]) -> None:
        """Remove those of `names` that exist, in order. Stop at the first failure."""
        for name in names:
            with self._client.translate_errors(), contextlib.suppress(FileNotFoundError):
                self._filesystem.rm_file(self._client.get_path(name))


def select_served_version(names: Iterable[str]) -> str | None:
    """Return the highest all-digit directory among the object `names` that has a graph file."""
    matches = (re.fullmatch(rf"([0-9]+)/{re.escape(GRAPH_FILE)}", name) for name in names)
    return max((match[1] for match in matches if match), key=int, default=None)


def _parse_numbers(names: Iterable[str], prefix_pattern: str = "") -> set[int]:
    """Return the numbers that, after `prefix_pattern`, form the first segment of one of `names`."""
    matches = (re.match(rf"{prefix_pattern}([0-9]+)(/|$)", name) for name in names)
    return {int(match[1]) for match in matches if match}
