"""Executes tasks in local worker processes, so that a crash fails only one cell."""

import abc
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from itertools import takewhile
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Self

import psutil

from augreg.models.progress import Progress
from augreg.pipeline.environment import build_worker_environments
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.scheduling import (
    AffinityKey,
    get_affinity_key,
    select_next_task_index,
)
from augreg.pipeline.execution.worker_count import get_allowed_growth, get_default_worker_count
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.study_versions import get_record_path
from augreg.schemas.errors import InputError, RunError
from augreg.schemas.study.study_record import StudyRecord

Event = messages.Ready | messages.Started | Progress | messages.Finished | messages.Failed
Listener = Callable[[messages.Task, Event], None]
Outcomes = dict[messages.Task, messages.Finished | messages.Failed]

POLL_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 25
_MIN_FREE_DISK_BYTES = 2**20


class BaseExecutor(abc.ABC):
    """The log file and the failure handling that all executors have in common."""

    def __init__(self, record: StudyRecord, store: Store, run_id: str, listener: Listener) -> None:
        self._record, self._store, self._run_id, self._listener = record, store, run_id, listener
        store.workspace.logs.mkdir(exist_ok=True)
        # Pods share a run id, and appends to one file from several machines overwrite each other.
        self._log_path = store.workspace.logs / f"{run_id}-{socket.gethostname()}-{os.getpid()}.log"

    @abc.abstractmethod
    def drain(
        self, next_task: Callable[[int], messages.Task | None], *, stop_on_failure: bool = False
    ) -> Outcomes:
        """Execute the tasks from `next_task` until all slots are idle and it returns None.

        Args:
            next_task: Called with the index of an idle slot.
            stop_on_failure: Whether to start no further task after one has failed.

        Raises:
            InputError, RunError: If the study's code cannot be loaded, or the disk is full.
        """

    def run_or_raise(self, *tasks: messages.Task) -> messages.Finished:
        """Execute `tasks`, and return the outcome of the last one.

        Raises:
            InputError, RunError: For the first of `tasks` that failed.
        """
        pending = iter(tasks)
        outcomes = self.drain(lambda _: next(pending, None), stop_on_failure=True)
        return [self._require_finished(outcomes[task]) for task in tasks][-1]

    def _handle_failure(
        self, failure: messages.Failed, node_id: str | None, *, is_ready: bool
    ) -> None:
        """Record the failure of `node_id`, or raise it if every other task would fail too."""
        root = self._store.workspace.root
        if failure.is_disk_full or shutil.disk_usage(root).free < _MIN_FREE_DISK_BYTES:
            raise RunError(
                f"the disk that holds {root} is full. Finished cells and checkpoints are safe: "
                "free some space (see `augreg clean`) and run again."
            )
        if not is_ready:
            raise self._build_error(failure)
        if node_id:
            self._store.close_stale_executions(node_id, failure.reason)

    def _require_finished(self, outcome: messages.Finished | messages.Failed) -> messages.Finished:
        if isinstance(outcome, messages.Failed):
            raise self._build_error(outcome)
        return outcome

    def _build_error(self, failure: messages.Failed) -> Exception:
        if failure.is_bad_input:
            return InputError(failure.reason)
        return RunError(f"{failure.reason}. Details are in {self._log_path}.")


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(self, environment: dict[str, str], log_path: Path, job: object) -> None:
        self.connection, child_connection = Pipe()
        with log_path.open("ab") as log, child_connection:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "augreg.pipeline.execution.worker",
                    str(child_connection.fileno()),
                ],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment,
                pass_fds=[child_connection.fileno()],
                process_group=0,
            )
        self.connection.send(job)
        self.is_ready = False
        self.running_node_id: str | None = None
        self.affinity_keys: set[AffinityKey] = set()
        self._baseline_rss: int | None = None

    def receive_event(self) -> Event:
        """Wait for the worker's next event. Return `Failed` if the process has died."""
        try:
            event: Event = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            hint = ", most likely for lack of memory" if status == -signal.SIGKILL else ""
            return messages.Failed(f"the worker process died ({cause}){hint}")
        return event

    def exceeds_memory_limit(self, max_growth_bytes: int) -> bool:
        """Return whether private memory grew by over `max_growth_bytes` since the first call."""
        memory = psutil.Process(self.process.pid).memory_info()
        # Linux counts mapped features as resident, once for each mapping, but can evict them.
        rss = memory.rss - getattr(memory, "shared", 0)
        self._baseline_rss = self._baseline_rss or rss
        return bool(rss - self._baseline_rss > max_growth_bytes)

    def kill(self) -> None:
        """Kill the worker's process group, and close the connection."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.connection.close()


class Pool(BaseExecutor):
    """Starts workers on demand. On exit, lets them save checkpoints and then kills them.

    `create_executor` documents the constructor's parameters.
    """

    def __init__(
        self,
        record: StudyRecord,
        store: Store,
        run_id: str,
        jobs: int | None,
        listener: Listener,
        *,
        trains: bool = True,
    ) -> None:
        super().__init__(record, store, run_id, listener)
        workspace = store.workspace
        self._job = (
            workspace.root,
            workspace.metadata,
            get_record_path(workspace, record.version),
            run_id,
            trains,
        )
        self._environments = build_worker_environments(jobs or get_default_worker_count(record))
        self._max_growth_bytes = get_allowed_growth(len(self._environments))
        # Both by slot, which is an index into the environments.
        self._workers: dict[int, _Worker] = {}
        self._running_tasks: dict[int, messages.Task] = {}
        self._completed_node_ids: set[str] = set()
        self._last_finished_slot = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            busy_processes = [
                self._workers[slot].process for slot in self._running_tasks if slot in self._workers
            ]
            for process in busy_processes:
                process.terminate()
            deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
            for process in busy_processes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:
            for worker in self._workers.values():
                worker.kill()

    def run(self, tasks: Iterable[messages.Task]) -> Outcomes:
        """Execute `tasks` in the scheduler's order, and record each failure in ML Metadata."""
        pending = list(tasks)
        self._start_workers(len(pending))
        return self.drain(lambda slot: self._pop_next_task(pending, slot) if pending else None)

    def drain(
        self, next_task: Callable[[int], messages.Task | None], *, stop_on_failure: bool = False
    ) -> Outcomes:
        """Poll `next_task` for each idle slot, until all are idle and it returns None."""
        outcomes: Outcomes = {}
        next_poll_time, is_stopping = 0.0, False
        while True:
            if not is_stopping and time.monotonic() >= next_poll_time:
                self._fill_idle_slots(next_task)
                next_poll_time = time.monotonic() + POLL_SECONDS
            if not self._running_tasks:
                return outcomes
            slots = {self._workers[slot].connection: slot for slot in self._running_tasks}
            for connection in wait(slots, POLL_SECONDS):
                assert isinstance(connection, Connection)
                slot = slots[connection]
                task, event = self._running_tasks[slot], self._workers[slot].receive_event()
                self._handle_event(slot, event)
                self._listener(task, event)
                if not isinstance(event, Progress):  # an idle slot's task may be unblocked
                    next_poll_time = 0.0
                if isinstance(event, messages.Finished | messages.Failed):
                    outcomes[task] = event
                    is_stopping |= stop_on_failure and isinstance(event, messages.Failed)

    def _fill_idle_slots(self, next_task: Callable[[int], messages.Task | None]) -> None:
        # The worker that finished the data's nodes has the backbone for the first cell's features.
        slots = range(len(self._environments))
        for slot in sorted(slots, key=lambda slot: slot != self._last_finished_slot):
            if slot in self._running_tasks:
                continue
            if not (task := next_task(slot)):
                return
            self._assign_task(slot, task)

    def _pop_next_task(self, pending: list[messages.Task], slot: int) -> messages.Task | None:
        running_node_ids = {
            node_id for task in self._running_tasks.values() for node_id in self._list_nodes(task)
        } - self._completed_node_ids
        keys_by_slot = {index: worker.affinity_keys for index, worker in self._workers.items()}
        worker_keys = keys_by_slot.pop(slot, set())
        other_keys = set().union(*keys_by_slot.values())
        index = select_next_task_index(
            pending, self._record.cells, running_node_ids, worker_keys, other_keys
        )
        return None if index is None else pending.pop(index)

    def _list_nodes(self, task: messages.Task) -> list[str]:
        """Return the node ids of a cell's task in execution order, and none for other tasks."""
        return self._record.cells[task.index].in_order if isinstance(task, messages.RunCell) else []

    def _ensure_worker(self, slot: int) -> None:
        """Start a worker in `slot` unless a live one is there."""
        if slot in self._workers and self._workers[slot].process.poll() is not None:
            self._workers.pop(slot).kill()
        if slot not in self._workers:
            self._workers[slot] = _Worker(self._environments[slot], self._log_path, self._job)

    def _start_workers(self, task_count: int) -> None:
        """Start a worker per task, so that each imports TensorFlow while it waits for one."""
        for slot in range(min(len(self._environments), task_count)):
            self._ensure_worker(slot)

    def _assign_task(self, slot: int, task: messages.Task) -> None:
        self._ensure_worker(slot)
        if isinstance(task, messages.PrepareData):
            self._start_workers(len(self._record.cells))
        elif isinstance(task, messages.RunCell):
            self._workers[slot].affinity_keys.add(get_affinity_key(self._record.cells[task.index]))
        self._running_tasks[slot] = task
        self._workers[slot].running_node_id = None
        self._workers[slot].connection.send(task)

    def _handle_event(self, slot: int, event: Event) -> None:
        worker, task = self._workers[slot], self._running_tasks[slot]
        if isinstance(event, messages.Ready):
            worker.is_ready = True
        elif isinstance(event, messages.Started):
            worker.running_node_id = event.node
            self._completed_node_ids.update(
                takewhile(lambda node_id: node_id != event.node, self._list_nodes(task))
            )
        elif isinstance(event, messages.Finished):
            self._completed_node_ids.update(self._list_nodes(task))
            self._last_finished_slot = slot
            del self._running_tasks[slot]
            if isinstance(task, messages.RunCell) and worker.exceeds_memory_limit(
                self._max_growth_bytes
            ):
                self._workers.pop(slot).kill()
        elif isinstance(event, messages.Failed):
            del self._running_tasks[slot]
            self._workers.pop(slot).kill()
            self._handle_failure(event, worker.running_node_id, is_ready=worker.is_ready)
