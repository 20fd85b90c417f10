"""Runs the unfinished nodes of a study: the data set's, then the cells', then the report."""

import datetime
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from augreg.models.hardware import list_visible_gpus
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.budget import Budget
from augreg.pipeline.execution.executor import Executor, create_executor
from augreg.pipeline.execution.pool import Event, Listener
from augreg.pipeline.execution.scheduling import plan_data_stages
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.fingerprint.dag import list_data_nodes
from augreg.pipeline.planning.plan import Plan, plan_record, resolve_with_added_seeds
from augreg.pipeline.storage import study_versions
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.results import (
    StudyResults,
    make_advisor_id,
    make_report_id,
    read_version,
)
from augreg.pipeline.storage.workspace import WorkspaceLike, to_workspace
from augreg.pipeline.warnings import warn
from augreg.schemas.errors import RunError
from augreg.schemas.parts.weights import fetch_weights
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import order_by_seed
from augreg.schemas.study.study_record import StudyRecord


def ignore_event(*_: object) -> None:
    """Do nothing. This is the default callback."""


def generate_run_id() -> str:
    """Return a unique run id that starts with the local time."""
    return f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def run(
    study: Study,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    jobs: int | None = None,
    budget: float | None = None,
    on_plan: Callable[[StudyRecord, Plan], None] = ignore_event,
    listener: Listener = ignore_event,
) -> StudyResults:
    """Run the unfinished cells in worker processes, then the report. A failed cell stops no other.

    Args:
        study: The study.
        workspace: The workspace, which is created if necessary and locked during the run.
        jobs: The number of workers; by default one per GPU, or one per core as memory allows.
        budget: A time limit in seconds. After the study's seeds, further seeds are added as long
            as a complete replicate of the grid fits.
        on_plan: Called before anything is recorded, and again before seeds are added. It may raise
            to cancel the run.
        listener: Called with each task's events.

    Returns:
        The results of all cells, including failed ones.

    Raises:
        InputError: The study or its data is invalid.
        RunError: A step that all cells need failed, or the disk is full.
    """
    time_budget = Budget(budget or 0)
    workspace = to_workspace(workspace)
    workspace.create()
    with workspace.lock_exclusively():
        record = resolve_with_added_seeds(study, workspace, may_download=True)
        store = Store(workspace)
        while True:
            plan = plan_record(record, store, jobs)
            on_plan(record, plan)
            results = _run_record(record, store, jobs, listener, time_budget)
            failed_steps = find_failed_steps(results)
            for node_id, reason in failed_steps.items():
                warn(f"the step {node_id} failed: {reason}")
            if failed_steps or any(row.status == "failed" for row in results.rows):
                return results
            replicate_count = time_budget.count_affordable_replicates(record, plan.round_seconds)
            if not replicate_count:
                return results
            extra_rounds = record.extra_rounds + replicate_count
            record = resolve_study(study, workspace, extra_rounds=extra_rounds, may_download=True)


def find_failed_steps(results: StudyResults) -> dict[str, str]:
    """Return the reason, by node id, for each step that a run left unfinished and no row reports.

    A cell that has a score stays `done` when the features or the subset behind it are lost and
    cannot be recomputed.
    """
    unfinished = [
        node_id
        for planned, row in zip(results.record.cells, results.rows, strict=True)
        if row.status not in ("failed", "pending")
        for node_id in planned.in_order
        if node_id not in results.finished
    ]
    failures = results.store.read_failures(results.finished) if unfinished else {}
    return {node_id: failures.get(node_id, "it did not run") for node_id in unfinished}


def _run_record(
    record: StudyRecord, store: Store, jobs: int | None, listener: Listener, time_budget: Budget
) -> StudyResults:
    session = Session.start(record, store, generate_run_id())
    event_times: list[float] = []

    def record_event(task: messages.Task, event: Event) -> None:
        if isinstance(task, messages.RunCell) and isinstance(
            event, messages.Started | messages.Finished
        ):
            event_times.append(time.monotonic())
        listener(task, event)

    with session.create_pool(jobs, record_event) as executor:
        unfinished = session.list_unfinished_cells()
        session.prepare_data(executor, [record.cells[index] for index in unfinished])
        start_time = time.monotonic()
        session.check_gpu(executor)
        executor.run(map(messages.RunCell, unfinished))
        results = session.write_report(executor)
    if event_times:
        cell_seconds = event_times[-1] - event_times[0]
        time_budget.record_throughput(
            len(unfinished), cell_seconds, time.monotonic() - start_time - cell_seconds
        )
    return results


@dataclass(frozen=True)
class Session:
    """The three stages of one run: data, cells and report. On Kubeflow each has its own pods."""

    record: StudyRecord
    store: Store
    run_id: str

    @classmethod
    def start(cls, record: StudyRecord, store: Store, run_id: str) -> "Session":
        """Record the study and a new run of it in ML Metadata."""
        store.relocate()
        study_versions.register_study(store, record)
        study_versions.register_run(store, record, run_id)
        return cls(record, store, run_id)

    @classmethod
    def join(cls, store: Store, run_id: str) -> "Session":
        """Return the session that another process started under `run_id`."""
        return cls(study_versions.find_version_of_run(store, run_id).load(), store, run_id)

    def create_pool(
        self, jobs: int | None = 1, listener: Listener = ignore_event, *, trains: bool = True
    ) -> Executor:
        """Return the executor of this run's tasks.

        Args:
            jobs: The number of workers, or None for the default.
            listener: Called with each task's events.
            trains: Whether the workers must verify that their code matches the record.
        """
        return create_executor(self.record, self.store, self.run_id, jobs, listener, trains=trains)

    def prepare_data(self, executor: Executor, cells: Sequence[CellNodeIds]) -> None:
        """Fetch the pretrained weights that `cells` need, and run the data set's nodes."""
        # This process downloads, so that the progress is visible and a failure stops the run.
        for planned in cells:
            if weights := planned.cell.training.network.weights:
                fetch_weights(weights)
        if not all(map(self.store.get_outputs, self.record.nodes.in_order)):
            for tasks in plan_data_stages(list_data_nodes(self.record)):
                executor.run_or_raise(*tasks)

    def check_gpu(self, executor: Executor) -> None:
        """On a GPU, try the study's first cell, so that a device fault fails once, not per cell.

        Raises:
            InputError, RunError: Its first training step or its first evaluation batch failed.
        """
        if not (list_visible_gpus() and self.list_unfinished_cells()):
            return
        planned = self.record.cells[0]
        executor.run_or_raise(messages.SampleSubset(planned))
        try:
            executor.run_or_raise(messages.Preflight(planned))
        except RunError as error:
            raise RunError(f"a trial of {planned.cell.id} failed on the GPU: {error}") from None

    def list_unfinished_cells(self) -> list[int]:
        """Return the indices of the unfinished cells, ordered by seed.

        An interrupted study then has about as many seeds of one configuration as of another.
        """
        cells, finished_ids = self.record.cells, self.store.read_finished_nodes().keys()
        indices = order_by_seed([planned.cell for planned in cells])
        return [index for index in indices if not finished_ids >= set(cells[index].in_order)]

    def write_report(self, executor: Executor) -> StudyResults:
        """Return the current results, and write their next steps and report unless those exist."""
        results = read_version(
            self.store, study_versions.find_version(self.store, self.record.version)
        )
        node_ids = make_advisor_id(results), make_report_id(results)
        if results.finished.keys() >= set(node_ids):
            return results
        executor.run_or_raise(messages.WriteReport(*node_ids))
        return replace(results, finished=self.store.read_finished_nodes())
