"""The queue from which pods claim a run's cells, through file locks on the shared volume.

Cells are not assigned to pods in advance. A crashed pod's locks are released, and another pod
claims its cells.
"""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from augreg.pipeline.execution import messages
from augreg.pipeline.execution.run import Session
from augreg.schemas.atomic_write import write_atomically
from augreg.schemas.base import compute_digest

# An idle pod can replace one that crashes, but it holds GPUs while it waits.
_MAX_STANDBY_PODS = 3
# The suffixes of each cell's counter files.
_CRASH_COUNTER = "deaths"
_FAILURE_COUNTER = "failures"


class WorkQueue:
    """One pod's handle on the unfinished cells of a run."""

    def __init__(self, session: Session, retries: int) -> None:
        self._session, self._retries = session, retries
        self._directory = session.store.workspace.locks / f"run-{compute_digest(session.run_id)}"
        self._pending_indices = session.list_unfinished_cells()
        self._cell_locks: dict[int, FileLock] = {}
        self._standby_lock: FileLock | None = None

    def claim_next_cell(self) -> messages.RunCell | None:
        """Lock and return a cell that no pod holds, or None. `release` unlocks it."""
        # A cell that crashed its pod, for instance by exhausting memory, is likely to do so again.
        # Once its crashes exceed `retries`, it is claimed only after all other cells.
        for max_crash_count in (self._retries, None):
            for index in [
                index for index in self._pending_indices if index not in self._cell_locks
            ]:
                if lock := _try_acquire_any([self._get_path(index, "lock")]):
                    if self._should_run(index, max_crash_count):
                        self._cell_locks[index] = lock
                        self._increment_counter(index, _CRASH_COUNTER, 1)  # undone by `release`
                        self._release_standby_lock()
                        return messages.RunCell(index)
                    lock.release()
        return None

    def release(self, index: int, *, has_failed: bool) -> None:
        """Unlock the cell at `index`, and count a failure if `has_failed`."""
        self._increment_counter(index, _CRASH_COUNTER, -1)
        if has_failed:
            self._increment_counter(index, _FAILURE_COUNTER, 1)
        self._cell_locks.pop(index).release()

    def should_stand_by(self) -> bool:
        """Return whether this idle pod should wait, to replace an active pod that crashes."""
        lock_paths = [
            self._get_path(slot_index, "standby") for slot_index in range(_MAX_STANDBY_PODS)
        ]
        self._standby_lock = self._standby_lock or _try_acquire_any(lock_paths)
        return bool(self._pending_indices and self._standby_lock)

    def _release_standby_lock(self) -> None:
        if self._standby_lock:
            self._standby_lock.release()
        self._standby_lock = None

    def _should_run(self, index: int, max_crash_count: int | None) -> bool:
        """Return whether to run the cell now. Dequeue it if it is finished or out of retries."""
        node_ids = self._session.record.cells[index].in_order
        is_finished = all(map(self._session.store.get_outputs, reversed(node_ids)))
        if is_finished or self._read_counter(index, _FAILURE_COUNTER) > self._retries:
            self._pending_indices.remove(index)
            return False
        return (
            max_crash_count is None or self._read_counter(index, _CRASH_COUNTER) <= max_crash_count
        )

    def _read_counter(self, index: int, counter_name: str) -> int:
        path = self._get_path(index, counter_name)
        return int(path.read_text()) if path.exists() else 0

    def _increment_counter(self, index: int, counter_name: str, increment: int) -> None:
        write_atomically(
            self._get_path(index, counter_name),
            str(self._read_counter(index, counter_name) + increment),
        )

    def _get_path(self, index: int, suffix: str) -> Path:
        return self._directory / f"{index}.{suffix}"


def _try_acquire_any(paths: Sequence[Path]) -> FileLock | None:
    """Acquire and return the first free lock among `paths`, or None."""
    for lock in map(FileLock, paths):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            continue
        return lock
    return None
