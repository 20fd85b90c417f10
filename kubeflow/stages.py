"""The entry points of the pods, which share a volume, a database and one TFX run id.

Compiled pipelines import this module and its public functions by name, so those names are frozen.
"""

import os
import shutil
import signal
import time
from pathlib import Path

from augreg.kubeflow.work_queue import WorkQueue
from augreg.models.hardware import get_cpu_count
from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.commands.progress import ProgressDisplay
from augreg.pipeline.environment import hide_gpus, set_default_thread_count, set_download_directory
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.pool import POLL_SECONDS, Event
from augreg.pipeline.execution.run import Session, find_failed_steps
from augreg.pipeline.execution.worker_count import get_default_worker_count
from augreg.pipeline.fingerprint.cache_keys import find_changed_modules, resolve_study
from augreg.pipeline.formatting.tables import format_markdown
from augreg.pipeline.formatting.units import format_count
from augreg.pipeline.formatting.verdict import compute_verdict
from augreg.pipeline.planning.plan import plan_record
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.postgresql import RECONNECT_TIMEOUT_SECONDS
from augreg.pipeline.storage.results import StudyResults, make_report_id
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.errors import InputError, RunError
from augreg.schemas.study.config import Study

# Until one pod has connected, a refused connection may mean a wrong password, not an outage.
_FIRST_CONNECTION_TIMEOUT_SECONDS = 180


def check_volume(study_json: str) -> None:
    """Raise InputError unless this pod's user can write to the shared volume."""
    volume = Path(Study.model_validate_json(study_json).kubeflow.mount_path)
    if not os.access(volume, os.W_OK | os.X_OK):
        volume_stat = volume.stat()
        raise InputError(
            f"user {os.getuid()} cannot write to the volume, which belongs to user "
            f"{volume_stat.st_uid} and group {volume_stat.st_gid}. Set kubeflow.user and "
            "kubeflow.group to ids that can, or apply kubeflow/manifests/own-volume.yaml once."
        )


def prepare(study_json: str, run_id: str) -> None:
    """Validate and ingest the data, fetch pretrained weights, and create the database tables."""
    study, workspace = _initialize_pod(study_json)
    workspace.create()
    # Two submissions may start together, and should not both create tables or unpack data.
    with workspace.lock("prepare"):
        store = Store(workspace, wait=_FIRST_CONNECTION_TIMEOUT_SECONDS)
        session = Session.start(resolve_study(study, workspace, may_download=True), store, run_id)
        with session.create_pool() as pool:
            session.prepare_data(pool, session.record.cells)


def run_shard(study_json: str, run_id: str) -> None:
    """Claim and train cells until none is left.

    Raises:
        RunError: This pod's code differs from the prepare task's, or a requested GPU is missing.
    """
    study, workspace = _initialize_pod(study_json, trains=True)
    session = Session.join(Store(workspace, wait=RECONNECT_TIMEOUT_SECONDS), run_id)
    if changed_modules := find_changed_modules(session.record):
        raise RunError(
            f"this pod's code differs from the prepare task's: {', '.join(changed_modules)}."
        )
    queue, display = WorkQueue(session, study.kubeflow.retries), ProgressDisplay()
    display.start_plan(session.record, plan_record(session.record, session.store, None))

    def handle_event(task: messages.Task, event: Event) -> None:
        if study.kubeflow.gpus and isinstance(event, messages.Ready) and event.device == "CPU":
            raise RunError("this pod asked for a GPU, and TensorFlow sees none.")
        display(task, event)
        if isinstance(task, messages.RunCell) and isinstance(
            event, messages.Finished | messages.Failed
        ):
            queue.release(task.index, has_failed=isinstance(event, messages.Failed))

    worker_count = study.kubeflow.gpus or _configure_cpu_workers(session, study)
    with display, session.create_pool(worker_count, handle_event) as pool:
        session.check_gpu(pool)
        pool.drain(lambda _: queue.claim_next_cell())
        while queue.should_stand_by():
            time.sleep(POLL_SECONDS)
            pool.drain(lambda _: queue.claim_next_cell())


def finish(study_json: str, run_id: str) -> None:
    """Write the report. This task's outcome determines the state of the KFP run.

    Raises:
        RunError: A cell has no result, or another node failed.
    """
    _, workspace = _initialize_pod(study_json)
    session = Session.join(Store(workspace, wait=RECONNECT_TIMEOUT_SECONDS), run_id)
    if failure_message := _describe_failures(_write_report(session)):
        raise RunError(f"{failure_message} Details are in {session.store.workspace.logs}.")


def report(study_json: str, run_id: str, table_path: str, report_path: str) -> None:
    """Write the outputs for KFP's UI, whether or not the other tasks succeeded.

    Args:
        study_json: The study.
        run_id: The id of the KFP run.
        table_path: Receives the status, the verdict and the results table, as Markdown.
        report_path: Receives the HTML report.
    """
    _, workspace = _initialize_pod(study_json)
    session = Session.join(Store(workspace, wait=_FIRST_CONNECTION_TIMEOUT_SECONDS), run_id)
    results = _write_report(session)
    outputs = session.store.get_outputs(make_report_id(results))
    assert outputs
    shutil.copyfile(outputs["report"].path / "index.html", report_path)
    status_line = _describe_failures(results) or "The study is complete: every cell has its result."
    headlines = compute_verdict(StudyAnalysis(results)).headlines
    Path(table_path).write_bytes(
        "\n\n".join([status_line, *headlines, format_markdown([results])]).encode()
    )


def _configure_cpu_workers(session: Session, study: Study) -> int:
    """Set the thread count and return the worker count for the cores that the pod reserved.

    The pod sees all cores of its node, which may be more.
    """
    core_count = min(get_cpu_count(), study.kubeflow.cores)
    worker_count = get_default_worker_count(session.record, core_count)
    set_default_thread_count(max(1, core_count // worker_count))
    return worker_count


def _write_report(session: Session) -> StudyResults:
    with session.create_pool(trains=False) as pool:
        return session.write_report(pool)


def _describe_failures(results: StudyResults) -> str | None:
    """Return a message about unfinished cells or failed nodes, or None if there are none."""
    unfinished_count = sum(row.status in ("failed", "pending") for row in results.rows)
    if unfinished_count:
        total = format_count(len(results.rows), "cell")
        return f"Without a result: {unfinished_count:,} of {total}. Submit again to retry."
    if failed_nodes := find_failed_steps(results):
        return f"These steps failed: {', '.join(failed_nodes)}. Submit again to retry."
    return None


def _initialize_pod(study_json: str, *, trains: bool = False) -> tuple[Study, Workspace]:
    """Set this process's signal handler and environment, and return the study and workspace."""
    # Kubernetes announces preemption with SIGTERM. Workers then try to save a checkpoint.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    study = Study.model_validate_json(study_json)
    volume = Path(study.kubeflow.mount_path)
    # Datasets and pretrained weights are fetched once, by the prepare task.
    set_download_directory(volume / "downloads")
    if not (trains and study.kubeflow.gpus):
        # A pod that asked for no GPU may still run on a node that has some.
        hide_gpus()
    return study, Workspace(volume / "workspace", study.kubeflow.metadata)
