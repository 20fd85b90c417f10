"""The worker process: it imports TFX once, then executes the tasks that its parent sends."""

import errno
import gc
import importlib
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from augreg.models.hardware import prepare_for_tensorflow
from augreg.models.progress import Progress, progress_scope
from augreg.pipeline.execution import messages
from augreg.pipeline.fingerprint.cache_keys import (
    add_plugin_directory_to_path,
    find_changed_modules,
)
from augreg.pipeline.fingerprint.revisions import get_modules
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.postgresql import RECONNECT_TIMEOUT_SECONDS
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.errors import InputError, RunError
from augreg.schemas.migrations import parse_study_record
from augreg.schemas.records.node_specs import ALL_SPECS
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.study.study_record import StudyRecord

_PROGRESS_INTERVAL_SECONDS = 0.2
# TensorFlow and Beam drop the error number, and keep only the system's text for it.
_DISK_FULL_TEXT = os.strerror(errno.ENOSPC)
# The lines that precede the cause in the message of a failed graph.
_TENSORFLOW_PREAMBLE = re.compile(
    r'Graph execution error|Detected at node|File "|<stack traces|Node: |\d+ root error'
)


class _ProgressSender:
    """Sends progress to the parent, at most once per `_PROGRESS_INTERVAL_SECONDS`."""

    def __init__(self, parent: Connection) -> None:
        self._parent, self._last_send_time = parent, 0.0

    def __call__(self, progress: Progress) -> None:
        if time.monotonic() - self._last_send_time > _PROGRESS_INTERVAL_SECONDS:
            self._last_send_time = time.monotonic()
            self._parent.send(progress)


def _exit_with_parent() -> None:
    """Kill this process group at the end of standard input, a pipe that only the parent holds."""
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def load_study_code(record: StudyRecord) -> None:
    """Import all code of the study now, so that an edit during the run has no effect.

    Raises:
        InputError: An import failed, or the installed code differs from that in `record`.
    """
    add_plugin_directory_to_path(record.study)
    for module in (name for code_id in record.code for name in get_modules(code_id)):
        try:
            importlib.import_module(module)
        except Exception as error:
            raise InputError(f"importing {module} failed: {_format_error(error)}") from error
    if changed := find_changed_modules(record):
        raise InputError(
            f"the code differs from that which the study started with ({', '.join(changed)}). "
            "Start it again."
        )


def execute_task(
    task: messages.Task,
    record: StudyRecord,
    store: Store,
    run_id: str,
    on_start: Callable[[str], None],
) -> str:
    """Launch the unfinished nodes of `task` in this process.

    Args:
        task: The task.
        record: The study that it belongs to.
        store: The workspace's ML Metadata.
        run_id: The TFX run under which the executions are recorded.
        on_start: Called with the id of each node before it is launched.

    Returns:
        The id of the task's last node.
    """
    from augreg.pipeline.execution.launcher import launch_nodes
    from augreg.pipeline.graph import Graph

    graph = Graph(record, store.workspace)
    match task:
        case messages.PrepareData(data_node_ids):
            node_ids = list(data_node_ids)
        case messages.Preflight(planned):
            # It launches no node, so a failure is not recorded against any cell.
            _run_preflight(planned, record, store)
            return planned.subset
        case messages.SampleSubset(planned):
            graph.add_cell(planned)
            node_ids = [planned.subset]
        case messages.RunCell(index) | messages.TrainFinal(index):
            planned = (record.cells if isinstance(task, messages.RunCell) else record.finals)[index]
            graph.add_cell(planned)
            node_ids = planned.in_order
        case messages.WriteReport(advisor_id, report_id):
            graph.add_report(advisor_id, report_id)
            node_ids = [advisor_id, report_id]
        case messages.Export(planned, calibration):
            node_ids = graph.add_export(planned, calibration)
        case messages.Push(planned, evaluated_cells, threshold, request, calibration):
            exporter_id = graph.add_export(planned, calibration)[-1]
            node_ids = graph.add_push(
                planned, exporter_id, evaluated_cells, threshold, request, run_id
            )
    launch_nodes(graph, node_ids, store, run_id, on_start)
    return node_ids[-1]


def _run_preflight(planned: CellNodeIds, record: StudyRecord, store: Store) -> None:
    from augreg.components.preflight import run_preflight

    transform_outputs = store.get_outputs(record.nodes.transform)
    sampler_outputs = store.get_outputs(planned.subset)
    assert transform_outputs and sampler_outputs
    examples_directory = transform_outputs["transformed_examples"].path
    run_preflight(planned.cell, record.data, examples_directory, sampler_outputs["subset"].path)


def _format_error(error: BaseException) -> str:
    """Return the type of `error` and the line of its message that names the cause."""
    stripped = map(str.strip, str(error).splitlines())
    lines = [line for line in stripped if line and not _TENSORFLOW_PREAMBLE.match(line)] or [""]
    # TensorFlow puts the cause between stack frames, and Beam puts it after a traceback.
    resource_errors = [line for line in lines if "OOM" in line or _DISK_FULL_TEXT in line]
    cause = (resource_errors or [lines[-1] if lines[0].startswith("Traceback") else lines[0]])[0]
    return f"{type(error).__name__}: {cause}"[:500]


def describe_failure(error: BaseException) -> messages.Failed:
    """Print the traceback of `error`, and return the message that reports it.

    An InputError or RunError in the chain of causes is reported in its own words.
    """
    traceback.print_exception(error)
    cause: BaseException | None = error
    while cause and not isinstance(cause, InputError | RunError):
        cause = cause.__cause__
    reason = str(cause) if cause else _format_error(error)
    return messages.Failed(
        reason, is_bad_input=isinstance(cause, InputError), is_disk_full=_DISK_FULL_TEXT in reason
    )


def _serve_tasks(parent: Connection) -> None:
    """Initialize from the first message of `parent`, then execute a task per message."""
    root, metadata, record_path, run_id, trains = parent.recv()
    try:
        record = parse_study_record(Path(record_path).read_bytes())
        store = Store(Workspace(root, metadata), wait=RECONNECT_TIMEOUT_SECONDS)
        # The imports create millions of permanent objects, so garbage collection is wasted.
        gc.disable()
        if trains:
            load_study_code(record)
        importlib.import_module("augreg.pipeline.execution.launcher")
        for spec in ALL_SPECS:
            importlib.import_module(spec.factory_path[0])
        gc.freeze()
        gc.enable()
        from augreg.models.device import get_training_device

        device = get_training_device()
    except Exception as error:
        parent.send(describe_failure(error))
        return
    parent.send(messages.Ready(device.name, device.thread_count))

    def send_started(node_id: str) -> None:
        parent.send(messages.Started(node_id))

    with progress_scope(_ProgressSender(parent)):
        while True:
            task = parent.recv()
            try:
                last_node_id = execute_task(task, record, store, run_id, send_started)
                parent.send(messages.Finished(last_node_id))
            except Exception as error:
                parent.send(describe_failure(error))


def main() -> None:
    """Serve the connection whose file descriptor is the last command-line argument."""
    prepare_for_tensorflow()
    descriptor = int(sys.argv.pop())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _serve_tasks(Connection(descriptor))
    except (KeyboardInterrupt, EOFError):
        pass
    except BaseException:
        traceback.print_exc()
    # TensorFlow can hang or crash while the interpreter shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
