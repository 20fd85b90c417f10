"""Runs the installed `augreg` command, and measures its time and memory."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from ml_metadata import MetadataStore
from ml_metadata.proto import metadata_store_pb2

from augreg.schemas.records.steps import Step, parse_step

COMMAND = str(Path(sys.executable).parent / "augreg")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gb: float  # of the command and its workers together
    worker_gb: float  # the peak of the largest process
    stdout: str


def run_augreg(
    directory: Path,
    *arguments: object,
    expected_status: int = 0,
    package_root: Path | None = None,
    kill_condition: Callable[[], object] | None = None,
) -> Measurement:
    """Run `augreg` with `arguments` in `directory`, and measure it.

    Args:
        directory: The working directory.
        *arguments: The command-line arguments.
        expected_status: The expected exit status.
        package_root: A directory with another version of the package, for PYTHONPATH.
        kill_condition: Polled during the run. The command is killed once it returns true.

    Raises:
        RuntimeError: The command exited with another status.
    """
    start_time, peak_total_bytes, peak_process_bytes = time.perf_counter(), 0, 0
    environment = os.environ | ({"PYTHONPATH": str(package_root)} if package_root else {})
    with tempfile.TemporaryFile("w+") as output:
        command = [COMMAND, *map(str, arguments)]
        process = psutil.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            if kill_condition and kill_condition():
                process.kill()
                expected_status = -signal.SIGKILL
            with contextlib.suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                sizes = [member.memory_info().rss for member in processes]
                peak_total_bytes = max(peak_total_bytes, sum(sizes))
                peak_process_bytes = max(peak_process_bytes, *sizes)
                process.wait(0.25)
        seconds = time.perf_counter() - start_time
        if process.returncode != expected_status:
            raise RuntimeError(f"{command} ended with status {process.returncode}")
        output.seek(0)
        return Measurement(seconds, peak_total_bytes / 1e9, peak_process_bytes / 1e9, output.read())


def write_study(directory: Path, **study: object) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "study.yaml").write_text(json.dumps(study))


def read_results(directory: Path) -> list[dict[str, Any]]:
    return list(json.loads(run_augreg(directory, "results", "--format", "json").stdout))


def plan_and_run(directory: Path, study: str) -> tuple[Measurement, str]:
    """Run `study` in a new workspace. Return the measurement, and a summary with the estimate."""
    estimate = json.loads(run_augreg(directory, "plan", study, "--json").stdout)["seconds"]
    shutil.rmtree(directory / "augreg-workspace", ignore_errors=True)
    measurement = run_augreg(directory, "run", study)
    return measurement, (
        f"{measurement.seconds:.0f} s (planned {estimate:.0f}), {measurement.peak_gb:.1f} GB, "
        f"{measurement.worker_gb:.1f} GB in one worker"
    )


def read_cell_end_times(directory: Path) -> list[float]:
    """Return the sorted end times of the Evaluator executions in ML Metadata, in seconds."""
    config = metadata_store_pb2.ConnectionConfig()
    config.sqlite.filename_uri = str(directory / "augreg-workspace" / "metadata.sqlite")
    return sorted(
        execution.last_update_time_since_epoch / 1000
        for execution in MetadataStore(config).get_executions()
        if parse_step(execution.custom_properties["node"].string_value) is Step.EVALUATOR
    )
