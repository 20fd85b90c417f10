"""Runs whose workers crash, are interrupted, or reject the data."""

import signal

import numpy as np
import psutil
import pytest

from augreg.pipeline import api
from tests.helpers import ONE_CELL, ROOT, Project, save_image, wait_until


@pytest.fixture
def fault_flag_file(project_copy, tmp_path, monkeypatch):
    """Add the plug-ins of tests/fault_injection.py to the study. Deleting the file ends faults."""
    monkeypatch.setenv("TROUBLE", str(tmp_path))
    with (project_copy.directory / "study.yaml").open("a") as study:
        study.write(f"plugin_folder: {ROOT / 'tests'}\nregularizers:\n")
        for name in ("Killed", "OutOfMemory", "NotANumber", "Slow"):
            study.write(f"  {name}: {{kind: 'fault_injection:{name}'}}\n")
    (tmp_path / "on").touch()
    return tmp_path / "on"


def test_run_failed_cells_are_isolated_recorded_and_retried(project_copy, fault_flag_file):
    settings = (*ONE_CELL, "--set", "grid.regularization=[Killed,OutOfMemory,NotANumber,none]")
    stdout = project_copy.run_command("run", "study.yaml", *settings, status=1).stdout
    killed, out_of_memory, diverged, baseline = rows = project_copy.read_results()
    assert [row["status"] for row in rows] == ["failed", "failed", "diverged", "done"]
    assert "SIGKILL" in killed["reason"]
    assert out_of_memory["reason"] == "MemoryError: cannot allocate the batch"
    assert (diverged["accuracy"], diverged["epochs"]) == (None, 0)
    assert "1 of 1 treatment seeds diverged" in stdout
    assert "-- (1 diverged)" in project_copy.run_command("results", "--format", "markdown").stdout
    assert "failed last time" in project_copy.plan_cells(*settings)[0]["reason"]
    stderr = project_copy.run_command("predict", diverged["cell"], "photos", status=2).stderr
    assert "its status is diverged" in stderr

    fault_flag_file.unlink()
    stdout = project_copy.run_command("run", "study.yaml", *settings).stdout
    assert [row["weight_norm"] for row in project_copy.read_results()[:2]] == [
        baseline["weight_norm"]
    ] * 2
    assert "with one seed, training noise is unmeasured" in stdout


def test_run_after_sigint_and_sigkill_resumes_exactly(
    completed_project, project_copy, fault_flag_file
):
    settings = (*ONE_CELL, "--set", "grid.regularization=Slow")
    pid_file = fault_flag_file.with_name("pid")

    def start_training():
        pid_file.unlink(missing_ok=True)
        process = project_copy.start_command("run", "study.yaml", *settings)
        pid = wait_until(lambda: pid_file.exists() and pid_file.read_text())
        return process, psutil.Process(int(pid))

    process, worker = start_training()
    stderr = project_copy.run_command("run", "study.yaml", *settings, status=2).stderr
    assert "is busy with another run" in stderr
    assert project_copy.read_results()[0]["status"] == "pending"
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert not worker.is_running()
    assert project_copy.plan_cells(*settings)[0]["state"] == "partial"

    [checkpoint] = project_copy.workspace.glob("checkpoints/*/training.npz")
    first_mtime = checkpoint.stat().st_mtime_ns
    process, worker = start_training()
    wait_until(lambda: checkpoint.stat().st_mtime_ns > first_mtime)
    process.kill()
    process.communicate()
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)

    fault_flag_file.unlink()
    project_copy.run_command("run", "study.yaml", *settings)
    [row], uninterrupted_row = project_copy.read_results(), completed_project.read_results()[0]
    assert row["weight_norm"] == uninterrupted_row["weight_norm"]
    assert row["log_loss"] == uninterrupted_row["log_loss"]
    lineage = api.lineage(row["cell"], project_copy.workspace)
    [trainer] = [node for node in lineage if node.component == "Trainer"]
    assert trainer.facts["resumes"] == 2
    assert project_copy.count_completed_executions("Trainer") == 9
    assert not checkpoint.exists()


def test_run_with_anomalies_stops_before_training(tmp_path):
    for gray_level in range(40):
        path = tmp_path / "blank" / "ab"[gray_level % 2] / f"{gray_level}.png"
        save_image(np.full((4, 4), gray_level, np.uint8), path)
    project = Project(tmp_path)
    # In the second run Transform is cached, since it ran in parallel with the validation.
    for _ in range(2):
        stderr = project.run_command(
            "run", "demo", "--data", "blank", "--jobs", "2", status=2
        ).stderr
        assert "one flat colour" in stderr
    components = "ExampleValidator", "Transform", "SubsetSampler"
    assert list(map(project.count_completed_executions, components)) == [1, 1, 0]
