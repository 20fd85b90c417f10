"""The interface for executing tasks, and the choice of its implementation."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Protocol, Self

from augreg.pipeline.execution import messages
from augreg.pipeline.execution.in_process import InProcessExecutor
from augreg.pipeline.execution.pool import Listener, Outcomes, Pool
from augreg.pipeline.storage.metadata_store import Store
from augreg.schemas.study.study_record import StudyRecord

_IS_IN_PROCESS = ContextVar("is_in_process", default=False)


class Executor(Protocol):
    """Executes the tasks of one run. Use it as a context manager, which releases its resources."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...

    def run(self, tasks: Iterable[messages.Task]) -> Outcomes:
        """Execute all `tasks`, and record each failure in ML Metadata instead of raising it."""

    def drain(self, next_task: Callable[[int], messages.Task | None]) -> Outcomes:
        """Execute the tasks from `next_task(slot)` until all slots are idle and it returns None."""

    def run_or_raise(self, *tasks: messages.Task) -> messages.Finished:
        """Execute `tasks`, and return the last one's outcome or raise the first failure."""


@contextlib.contextmanager
def in_process_scope() -> Iterator[None]:
    """Make `create_executor` return an `InProcessExecutor` in the current thread."""
    token = _IS_IN_PROCESS.set(True)
    try:
        yield
    finally:
        _IS_IN_PROCESS.reset(token)


def is_in_process_scope_active() -> bool:
    """Return whether the caller is inside `in_process_scope`."""
    return _IS_IN_PROCESS.get()


def create_executor(
    record: StudyRecord,
    store: Store,
    run_id: str,
    jobs: int | None,
    listener: Listener,
    *,
    trains: bool = True,
) -> Executor:
    """Create a worker pool, or an in-process executor inside `in_process_scope`.

    Args:
        record: The study version that the tasks refer to.
        store: The metadata store of the workspace.
        run_id: The pipeline run under which executions are recorded.
        jobs: The number of worker processes, or None for the machine's default.
        listener: Called with a task and each of its events.
        trains: Whether to import the study's code, and require that it matches the cache keys.
    """
    if is_in_process_scope_active():
        return InProcessExecutor(record, store, run_id, listener, trains=trains)
    return Pool(record, store, run_id, jobs, listener, trains=trains)
