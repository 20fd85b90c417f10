"""Backs up and restores the SQLite database, the only record of a workspace's finished cells."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from augreg.pipeline.warnings import warn
from augreg.schemas.atomic_write import atomic_write_path

_CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextlib.contextmanager
def backup_scope(database_path: Path) -> Iterator[None]:
    """Restore a missing or corrupt database from its backup on entry, and back it up on exit."""
    backup_path = database_path.with_suffix(".backup")
    if not _passes_integrity_check(database_path):
        _restore_database(database_path, backup_path)
    try:
        yield
    finally:
        # A failed backup must not mask the run's own exception. The previous backup is kept.
        with contextlib.suppress(OSError, sqlite3.Error):
            if _passes_integrity_check(database_path):
                _copy_database(database_path, backup_path)


def _restore_database(database_path: Path, backup_path: Path) -> None:
    if database_path.exists() and database_path.stat().st_size:
        corrupt_path = database_path.replace(database_path.with_suffix(".damaged"))
        warn(f"{database_path} is corrupt, and was renamed to {corrupt_path.name}.")
    if _passes_integrity_check(backup_path):
        # SQLite would apply the old file's rollback journal to the restored database.
        Path(f"{database_path}-journal").unlink(missing_ok=True)
        _copy_database(backup_path, database_path)
        warn(f"{database_path} is restored from the backup written at the end of the last run.")


def _passes_integrity_check(database_path: Path) -> bool:
    if not database_path.exists() or not database_path.stat().st_size:
        return False
    try:
        with _open_database(database_path) as connection:
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",))
    except sqlite3.DatabaseError as error:
        # Other errors, such as a lock timeout, do not indicate corruption.
        return error.sqlite_errorcode & 0xFF not in _CORRUPTION_ERROR_CODES


def _copy_database(source_path: Path, target_path: Path) -> None:
    with (
        atomic_write_path(target_path) as temporary_path,
        _open_database(source_path) as source,
        _open_database(temporary_path) as target,
    ):
        source.backup(target)


def _open_database(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path))
