"""Executes tasks in the calling process, so that tests import TensorFlow and TFX only once."""

import contextlib
import importlib
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from augreg.models.hardware import prepare_for_tensorflow
from augreg.models.progress import progress_scope
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.pool import BaseExecutor, Event, Listener, Outcomes
from augreg.pipeline.execution.worker import describe_failure, execute_task, load_study_code
from augreg.pipeline.storage.metadata_store import Store
from augreg.schemas.study.study_record import StudyRecord


@contextlib.contextmanager
def plugin_import_scope() -> Iterator[None]:
    """On exit, restore `sys.path` and unload the modules imported from directories added to it.

    Otherwise a later study would get this study's plug-in if their modules have the same name.
    """
    original_path, original_modules = sys.path.copy(), set(sys.modules)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        added_directories = [Path(entry) for entry in sys.path if entry not in original_path]
        sys.path[:] = original_path
        for name in sys.modules.keys() - original_modules:
            if any(_is_imported_from(name, directory) for directory in added_directories):
                del sys.modules[name]


def _is_imported_from(module_name: str, directory: Path) -> bool:
    """Return whether the loaded module was found through the `sys.path` entry `directory`."""
    spec = getattr(sys.modules[module_name], "__spec__", None)
    if not spec:
        return False
    path = directory.joinpath(*module_name.split("."))
    return spec.origin == f"{path}.py" or str(path) in (spec.submodule_search_locations or ())


class InProcessExecutor(BaseExecutor):
    """Executes one task at a time, with the same events and ML Metadata records as `Pool`.

    Unlike a worker, it does not isolate crashes, it inherits TensorFlow's thread settings from the
    process, and it shares the process's caches of traced graphs with earlier runs.
    """

    def __init__(
        self,
        record: StudyRecord,
        store: Store,
        run_id: str,
        listener: Listener,
        *,
        trains: bool = True,
    ) -> None:
        super().__init__(record, store, run_id, listener)
        self._trains = trains
        self._is_ready = False
        self._running_node_id: str | None = None
        self._exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(plugin_import_scope())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def run(self, tasks: Iterable[messages.Task]) -> Outcomes:
        """Execute `tasks` in order, and record each failure in ML Metadata."""
        pending = iter(tasks)
        return self.drain(lambda _: next(pending, None))

    def drain(
        self, next_task: Callable[[int], messages.Task | None], *, stop_on_failure: bool = False
    ) -> Outcomes:
        """Execute the tasks from `next_task(0)` until it returns None."""
        outcomes: Outcomes = {}
        while task := next_task(0):
            outcomes[task] = outcome = self._execute(task)
            if isinstance(outcome, messages.Failed):
                self._handle_failure(outcome, self._running_node_id, is_ready=self._is_ready)
            self._listener(task, outcome)
            if stop_on_failure and isinstance(outcome, messages.Failed):
                break
        return outcomes

    def _execute(self, task: messages.Task) -> messages.Finished | messages.Failed:
        stdout, stderr = sys.stdout, sys.stderr

        def notify(event: Event) -> None:
            with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
                self._listener(task, event)

        def on_start(node_id: str) -> None:
            self._running_node_id = node_id
            notify(messages.Started(node_id))

        self._running_node_id = None
        with self._worker_io_scope(), progress_scope(notify):
            try:
                if not self._is_ready:
                    notify(self._initialize())
                return messages.Finished(
                    execute_task(task, self._record, self._store, self._run_id, on_start)
                )
            except Exception as error:
                return describe_failure(error)

    def _initialize(self) -> messages.Ready:
        """Import the study's code and select the device, as a worker does when it starts."""
        prepare_for_tensorflow()
        if self._trains:
            load_study_code(self._record)
        from augreg.models.device import get_training_device

        device = get_training_device()
        self._is_ready = True
        return messages.Ready(device.name, device.thread_count)

    @contextlib.contextmanager
    def _worker_io_scope(self) -> Iterator[None]:
        """Send Python's output to the log, and hide the command's arguments, which Beam parses."""
        # Libraries keep the stream that they see on import, so it must never be closed.
        output = io.StringIO()
        original_argv, sys.argv = sys.argv, sys.argv[:1]
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                yield
        finally:
            sys.argv = original_argv
            with self._log_path.open("a", errors="backslashreplace") as log:
                log.write(output.getvalue())
