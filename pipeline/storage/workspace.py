"""Defines the workspace: a directory with ML Metadata and the artifacts that it references."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import ValidationError

from augreg.pipeline.storage import backup
from augreg.pipeline.storage.glob_safe_paths import get_glob_safe_path
from augreg.schemas.atomic_write import write_atomically
from augreg.schemas.errors import InputError
from augreg.schemas.records.workspace_manifest import (
    DEFAULT_WORKSPACE,
    FORMAT_VERSION,
    WORKSPACE_MANIFEST_FILE,
    WorkspaceManifest,
)


class UnsupportedUrlError(InputError):
    """A URL was given where a local path is required."""


class Workspace:
    """The directory that stores studies, models and results. Constructing it does not create it.

    Args:
        root: The workspace's directory.
        metadata: A `postgresql://USER@HOST[:PORT]/DATABASE` URL to use instead of SQLite. A new
            workspace stores it in its manifest, which is the default for later calls.

    Attributes:
        root: The absolute path of the directory.
        metadata: The PostgreSQL URL, or None for SQLite.

    Raises:
        InputError: If `root` is a URL, `metadata` is invalid or is passed for a SQLite workspace,
            or the workspace's manifest is missing, corrupt or of a newer format.
    """

    def __init__(self, root: str | Path = DEFAULT_WORKSPACE, metadata: str | None = None) -> None:
        self.root = resolve_local_path(root, "--workspace")
        self.artifacts = get_glob_safe_path(self.root) / "artifacts"
        self.cache = self.root / "cache"
        self.checkpoints = get_glob_safe_path(self.root) / "checkpoints"
        self.studies = self.root / "studies"
        self.tensorboard = self.root / "tensorboard"
        self.logs = self.root / "logs"
        self.sqlite = self.root / "metadata.sqlite"
        self.locks = self.root / "locks"
        self._manifest_path = self.root / WORKSPACE_MANIFEST_FILE
        manifest = self._read_manifest()
        stored_url = manifest.metadata if manifest else None
        self.metadata = validate_metadata_url(metadata) if metadata else stored_url
        if self.exists and not (manifest or self.metadata or self.sqlite.exists()):
            raise InputError(
                f"{self._manifest_path} is missing or corrupt. Run the study with --metadata to "
                "repair it."
            )
        if self.metadata and self.sqlite.exists():
            raise InputError(f"{self.root} keeps its metadata in SQLite. Use another workspace.")

    @property
    def exists(self) -> bool:
        """Whether `root` has a manifest, or `studies/` with `metadata.sqlite` or `locks/`."""
        has_run = self.studies.is_dir() and (self.sqlite.exists() or self.locks.is_dir())
        return self._manifest_path.exists() or has_run

    def create(self) -> None:
        """Create the directory and its manifest, unless the workspace exists.

        Raises:
            InputError: If `root` is a file, or a directory with unrelated files.
        """
        if not self.exists:
            names = [path.name for path in self.root.iterdir()] if self.root.is_dir() else []
            unrelated_names = [name for name in names if not name.startswith((".", "lost+found"))]
            # Another process may have created the workspace since the first check.
            if self.root.is_file() or (unrelated_names and not self.exists):
                raise InputError(
                    f"{self.root} is not empty and is no workspace. Pass an empty directory or an "
                    "existing workspace."
                )
        if not self.exists or (self.metadata and not self.studies.exists()):
            self.update_manifest()

    def update_manifest(self) -> None:
        """Write the current format version before a write, so that older releases reject it."""
        manifest = self._read_manifest()
        # A URL passed for a workspace in use, such as a forwarded port, is not persisted.
        url = manifest.metadata if manifest and self.studies.exists() else self.metadata
        if manifest != WorkspaceManifest(metadata=url):
            write_atomically(self._manifest_path, WorkspaceManifest(metadata=url).model_dump_json())

    def resolve_artifact_directory(self, uri: str) -> str:
        """Map an artifact's `uri`, recorded at any workspace location, to its directory here."""
        return "/".join([str(self.artifacts), *uri.split("/")[-3:]])

    @contextlib.contextmanager
    def lock_exclusively(self, *, back_up: bool = True) -> Iterator[None]:
        """Hold the workspace's write lock. The operating system releases it if the process exits.

        Args:
            back_up: Whether to restore a corrupt SQLite database on entry and back it up on exit.

        Raises:
            InputError: If another process holds the lock.
        """
        lock = self.lock("workspace")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise InputError(f"{self.root} is busy with another run; try again after it.") from None
        with contextlib.ExitStack() as stack:
            stack.callback(lock.release)
            if back_up and not self.metadata:
                stack.enter_context(backup.backup_scope(self.sqlite))
            yield

    def lock(self, name: str) -> FileLock:
        """Return the file lock called `name`, not yet acquired."""
        return FileLock(self.locks / name)

    def _read_manifest(self) -> WorkspaceManifest | None:
        try:
            manifest = WorkspaceManifest.model_validate_json(self._manifest_path.read_bytes())
        except (ValidationError, FileNotFoundError, NotADirectoryError):
            return None
        if manifest.format > FORMAT_VERSION:
            raise InputError(
                f"{self.root} has format {manifest.format}, and this augreg reads up to "
                f"{FORMAT_VERSION}. Upgrade augreg."
            )
        return manifest


WorkspaceLike = Workspace | str | Path


def to_workspace(workspace: WorkspaceLike) -> Workspace:
    """Convert a path to a `Workspace`, and return a `Workspace` unchanged."""
    return workspace if isinstance(workspace, Workspace) else Workspace(workspace)


def resolve_local_path(path: str | Path, parameter_name: str) -> Path:
    """Return `path` as an absolute path.

    Raises:
        UnsupportedUrlError: If `path` is a URL, even one whose `://` `Path` has collapsed to `:/`.
    """
    if match := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", str(path)):
        raise UnsupportedUrlError(
            f"{parameter_name}: expected a path on a file system, got a {match[1]}:// URL."
        )
    return Path(path).expanduser().resolve()


def validate_metadata_url(url: str) -> str:
    """Return `url` if it has the form postgresql://USER@HOST[:PORT]/DATABASE.

    Raises:
        InputError: Otherwise. The message omits `url`, which may contain a password.
    """
    try:
        parts = urlsplit(url)
        is_complete = parts.hostname and parts.username and parts.path[1:] and parts.port != 0
    except ValueError:
        parts, is_complete = urlsplit(""), False
    if parts.password or "password" in parts.query:
        raise InputError("leave the password out of the metadata URL, and set PGPASSWORD instead.")
    if parts.scheme not in ("postgresql", "postgres") or not is_complete or parts.query:
        raise InputError(
            "the metadata URL must be postgresql://USER@HOST[:PORT]/DATABASE. Options such as "
            "PGSSLMODE and the password, PGPASSWORD, come from the environment."
        )
    return url
