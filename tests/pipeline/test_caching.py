"""No work is repeated, and no stale result is shown."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from augreg.pipeline import api
from tests.helpers import ONE_CELL, find_code_block, make_random_image, save_image


def get_states(cells):
    return [cell["state"] for cell in cells]


def test_plan_renamed_study_with_reordered_seeds_is_done(project_copy):
    cells = project_copy.plan_cells("--set", "grid.seed=[1,0]", "--set", "name=another")
    assert get_states(cells) == ["done"] * 8


def test_plan_added_regularizer_adds_only_its_cells(project_copy):
    cells = project_copy.plan_cells(
        "--set", "grid.regularization=[l1,none]", "--set", "grid.seed=0"
    )
    assert get_states(cells) == ["new", "done", "new", "done"]
    assert all(cell["seconds"] > 0 and cell["bytes"] > 0 for cell in cells[::2])


def test_plan_changed_setting_is_named_as_reason(project_copy):
    cells = project_copy.plan_cells("--set", "training.epochs=7")
    assert {cell["reason"] for cell in cells} == {"settings changed: epochs"}


def test_plan_changed_image_outdates_every_cell(project_copy):
    save_image(make_random_image(0, (12, 16, 3)), project_copy.directory / "photos/train/1/0.png")
    assert [(cell["state"], cell["outdated"]) for cell in project_copy.plan_cells()] == [
        ("new", True)
    ] * 8


def test_run_changed_image_at_terminal_asks_before_retraining(project_copy):
    expected = project_copy.read_results()
    save_image(make_random_image(0, (12, 16, 3)), project_copy.directory / "photos/train/1/0.png")
    primary_fd, secondary_fd = pty.openpty()
    os.write(primary_fd, b"n\n")
    stderr = project_copy.run_command("run", "study.yaml", stdin=secondary_fd, status=1).stderr
    assert "Outdated, so 8 finished cells will train again: the data" in stderr
    assert project_copy.read_results() == expected


@pytest.mark.slow
def test_clean_after_push_deletes_only_orphaned_artifacts(completed_project, project_copy):
    cell = project_copy.read_results()[0]["cell"]
    stderr = project_copy.run_command(
        "push", cell, "serving", "--threshold", "0.999", status=1
    ).stderr
    assert "not pushed" in stderr
    assert not (project_copy.directory / "serving").exists()
    version = project_copy.run_command("push", cell, "serving").stdout.strip()
    assert next((project_copy.directory / "serving").glob("[0-9]*/saved_model.pb")).parent.samefile(
        version
    )

    orphan = next(project_copy.workspace.glob("artifacts/Trainer-*/model")) / "999"
    checkpoint = project_copy.workspace / "checkpoints/Trainer-unfinished"
    for directory in (orphan, checkpoint):
        save_image(make_random_image(0), directory / "file.png")
    assert str(orphan) in project_copy.run_command("clean").stdout
    assert orphan.exists()
    project_copy.run_command("clean", "--yes", "--older-versions")
    assert not orphan.exists()
    assert checkpoint.exists()
    assert list(project_copy.workspace.glob("artifacts/Pusher-*/pushed_model/*/saved_model.pb"))
    assert (
        get_states(project_copy.plan_cells())
        == get_states(completed_project.plan_cells())
        == ["done"] * 8
    )


def test_clean_missing_metadata_deletes_nothing(project_copy):
    (project_copy.workspace / "metadata.sqlite").unlink()
    assert (
        "metadata.sqlite is missing" in project_copy.run_command("clean", "--yes", status=2).stderr
    )
    assert len(list(project_copy.workspace.glob("artifacts/Trainer-*"))) == 8


def test_results_deleted_evaluation_is_pending(project_copy):
    shutil.rmtree(project_copy.read_results()[0]["evaluation_path"])
    row = project_copy.read_results()[0]
    assert (row["status"], row["accuracy"]) == ("pending", None)
    assert get_states(project_copy.plan_cells()) == ["partial"] + ["done"] * 7


@pytest.mark.slow
def test_local_dag_runner_matches_worker_pool(completed_project, project_copy):
    shutil.rmtree(project_copy.workspace)
    study = f'load_study("study.yaml", settings=[{ONE_CELL[1]!r}])'
    example = find_code_block("docs/running.md", "LocalDagRunner")
    script = example.replace('load_study("demo")', study)
    subprocess.run([sys.executable, "-c", script], cwd=project_copy.directory, check=True)
    [row], expected = project_copy.read_results(), completed_project.read_results()[0]
    for field in ("cell", "weight_norm", "accuracy", "log_loss_tta"):
        assert row[field] == expected[field]
    assert get_states(project_copy.plan_cells(*ONE_CELL)) == ["done"]
    assert list(project_copy.workspace.glob("artifacts/Report-*/report/*/index.html"))


def test_results_newer_workspace_format_is_refused(project_copy):
    (project_copy.workspace / "augreg-workspace.json").write_text(
        json.dumps({"format": 3, "more": 1})
    )
    assert "format 3" in project_copy.run_command("results", status=2).stderr


def test_plan_other_epochs_and_seeds_uses_measured_throughput(completed_project, tmp_path):
    settings = ["training.epochs=1000", "grid.seed=[5,6]"]
    study = api.load_study(completed_project.directory / "study.yaml", settings=settings)
    calibrated_plan = api.plan(study, completed_project.workspace)
    uncalibrated_plan = api.plan(study, tmp_path)
    assert calibrated_plan.calibrated is True
    assert uncalibrated_plan.calibrated is False
    assert calibrated_plan.cells[0].seconds != uncalibrated_plan.cells[0].seconds
