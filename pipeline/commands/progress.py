"""Shows a run's progress on standard error: live at a terminal, and as lines in a log."""

import time
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from augreg.models import progress
from augreg.pipeline.execution import messages
from augreg.pipeline.formatting.terminal import print_stderr
from augreg.pipeline.formatting.units import format_count
from augreg.pipeline.warnings import escape_control_characters
from augreg.schemas.records.steps import Step, parse_step
from augreg.schemas.study.study_record import StudyRecord

if TYPE_CHECKING:  # `predict` imports this module, and these would double its start-up time
    from augreg.pipeline.execution.pool import Event
    from augreg.pipeline.planning.plan import Plan

_LOG_INTERVAL_SECONDS = 30
# A task's first line waits only until its throughput has been measured.
_FIRST_LOG_DELAY_SECONDS = 2


def report_final_training(task: object, event: object) -> None:
    """Print a line when a final model starts to train. This is a listener for worker events."""
    if isinstance(event, messages.Started) and parse_step(event.node) is Step.TRAINER:
        print_stderr("Training the recommended configuration on all the images.")


class ProgressDisplay:
    """A listener for worker events, with one progress bar per running task."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=12),
            TextColumn("{task.fields[state]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._bar_ids: dict[messages.Task, TaskID] = {}
        self._next_log_times: dict[messages.Task, float] = {}
        self._cell_ids: list[str] = []
        self._ended_count = self._total_count = 0
        self._reported_devices: set[messages.Ready] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars.live.is_started:
            self._bars.stop()

    def start_plan(self, record: StudyRecord, plan: "Plan") -> None:
        """Start the display, and add the unfinished cells of `plan` to the total."""
        self._cell_ids = [cell_nodes.cell.id for cell_nodes in record.cells]
        self._total_count += sum(cell.state != "done" for cell in plan.cells)
        self._bars.start()

    def __call__(self, task: messages.Task, event: "Event") -> None:
        name = self._cell_ids[task.index] if isinstance(task, messages.RunCell) else "study"
        if task not in self._bar_ids:
            self._bar_ids[task] = self._bars.add_task(name, total=None, state="")
        bar_id = self._bar_ids[task]
        if isinstance(event, messages.Ready) and event not in self._reported_devices:
            self._reported_devices.add(event)
            threads = format_count(event.threads, "thread")
            self._console.print(f"Running on {event.device} with {threads}.")
        elif isinstance(event, messages.Started):
            self._bars.update(bar_id, state=parse_step(event.node).value)
        elif isinstance(event, progress.Progress):
            self._bars.update(bar_id, completed=event.step, total=event.steps, state=str(event))
            now = time.monotonic()
            next_log_time = self._next_log_times.setdefault(task, now + _FIRST_LOG_DELAY_SECONDS)
            if self._bars.disable and now > next_log_time:
                self._next_log_times[task] = now + _LOG_INTERVAL_SECONDS
                self._console.print(f"{name}: {event}")
        elif isinstance(event, messages.Finished | messages.Failed):
            self._bars.remove_task(self._bar_ids.pop(task))
            if isinstance(task, messages.RunCell):
                self._ended_count += 1
                outcome = (
                    f"failed: {event.reason}" if isinstance(event, messages.Failed) else "finished"
                )
                self._console.print(
                    escape_control_characters(
                        f"[{self._ended_count}/{self._total_count}] {name} {outcome}"
                    )
                )
