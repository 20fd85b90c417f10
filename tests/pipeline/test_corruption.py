"""Commands name each missing or truncated file of a workspace, and `run` recomputes it."""

import contextlib
import os
import re
import subprocess

import pytest

from augreg.pipeline import api
from augreg.pipeline.storage.metadata_store import Store
from tests.helpers import COMMAND, DROP_PRIVILEGES_PREFIX, ONE_CELL

REPRODUCIBLE_FIELDS = ("cell", "status", "accuracy", "log_loss_tta", "weight_norm")


def delete_file(path):
    path.unlink()


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


@contextlib.contextmanager
def temporarily_corrupt(corrupt_file, path):
    content = path.read_bytes()
    corrupt_file(path)
    yield
    path.write_bytes(content)


def read_reproducible_fields(project):
    return [[row[field] for field in REPRODUCIBLE_FIELDS] for row in project.read_results()]


def list_first_cell_files(project):
    """Return the node id for each non-empty output file that the first cell depends on."""
    results = api.read_results(workspace=project.workspace)
    return {
        path: node_id
        for node_id in results.record.nodes.in_order + results.record.cells[0].in_order
        for output in results.finished[node_id].values()
        for path in output.path.rglob("*")
        if path.is_file() and path.stat().st_size
    }


@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file])
def test_read_results_corrupt_artifact_file_is_named(project_copy, corrupt_file, capsys):
    node_ids = list_first_cell_files(project_copy)
    assert {"predictions.npz", "saved_model.pb", "history.json"} <= {path.name for path in node_ids}
    for path, node_id in node_ids.items():
        with temporarily_corrupt(corrupt_file, path):
            results = api.read_results(workspace=project_copy.workspace)
        assert node_id not in results.finished
        assert str(path) in capsys.readouterr().err
        is_cell_specific = re.match("Trainer|Exporter|Evaluator", node_id)
        statuses = [row.status for row in results.rows]
        assert statuses == ["pending" if is_cell_specific else "done"] + ["done"] * 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("corrupt_file", "directory_name"), [(delete_file, "Daten [v2] *?"), (truncate_file, "plain")]
)
def test_run_corrupt_artifacts_are_recomputed(
    completed_project, project_snapshot, tmp_path, monkeypatch, corrupt_file, directory_name
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    project = project_snapshot.copy_to(tmp_path / directory_name)
    cell = project.read_results()[0]["cell"]
    report_pages = project.workspace.glob("artifacts/Report-*/**/*.html")
    for path in [*list_first_cell_files(project), *report_pages]:
        corrupt_file(path)
    assert "missing or cut short" in project.run_command("results").stderr
    assert "missing or cut short" in project.run_command("predict", cell, "photos", status=2).stderr
    project.run_command("view", "--out", "report")
    project.run_command("clean", "--yes")
    project.run_command("run", "study.yaml", "--jobs", "1")
    assert read_reproducible_fields(project) == read_reproducible_fields(completed_project)
    assert project.count_completed_executions("Trainer") == 9
    assert project.run_command("results").stderr == ""
    if "[" in directory_name:
        project.run_command("predict", cell, "photos/test/1")
        assert api.eval_result(cell, project.workspace).slicing_metrics


def test_invalidate_downstream_artifacts_affects_only_descendants_of_model(project_copy):
    results = api.read_results(workspace=project_copy.workspace)
    cell_nodes, store = results.record.cells[0], Store(api.Workspace(project_copy.workspace))
    store.invalidate_downstream_artifacts(cell_nodes.subset)
    assert store.read_finished_nodes().keys() == results.finished.keys()
    store.invalidate_downstream_artifacts(cell_nodes.trainer)
    store.relocate()
    invalidated = results.finished.keys() - store.read_finished_nodes().keys()
    assert invalidated == set(cell_nodes.in_order[cell_nodes.in_order.index(cell_nodes.trainer) :])


@pytest.mark.slow
@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file])
def test_run_corrupt_bookkeeping_files_are_restored_without_training(
    completed_project, project_copy, corrupt_file
):
    expected = read_reproducible_fields(completed_project)
    for pattern, is_required in (
        ("studies/*.json", True),
        ("metadata.sqlite", True),
        ("metadata.backup", False),
        ("augreg-workspace.json", False),
        ("cache/*/*", False),
    ):
        for path in list(project_copy.workspace.glob(pattern)):
            corrupt_file(path)
        stderr = project_copy.run_command("results", status=2 if is_required else 0).stderr
        assert (path.name in stderr) == is_required
        assert "(8 done, 0 partial, 0 new)" in project_copy.run_command("run", "study.yaml").stderr
        assert path.exists() or "cache" in pattern
    assert read_reproducible_fields(project_copy) == expected
    assert project_copy.count_completed_executions("Trainer") == 8


@pytest.mark.slow
def test_commands_truncated_study_record_never_fall_back_to_older_version(project_copy):
    project_copy.run_command("run", "study.yaml", *ONE_CELL, "--jobs", "1")
    truncate_file(api.read_results(workspace=project_copy.workspace).version.path)
    for arguments in (["results"], ["results", "study.yaml"], ["clean", "--yes"]):
        assert "is missing or cut short" in project_copy.run_command(*arguments, status=2).stderr
    assert "record damaged" in project_copy.run_command("studies").stdout


@pytest.mark.slow
def test_commands_read_only_workspace_succeed(project_copy):
    manifest = project_copy.workspace / "augreg-workspace.json"
    manifest.write_text('{"format":1,"metadata":null}')
    cell = project_copy.read_results()[0]["cell"]
    subprocess.run(["chmod", "-R", "a-w", project_copy.workspace], check=True)
    assert subprocess.run(
        [*DROP_PRIVILEGES_PREFIX, "touch", project_copy.workspace / "new"], capture_output=True
    ).stderr
    for command in ("results", "studies", f"lineage {cell}", f"predict {cell} photos/test/1"):
        subprocess.run(
            [*DROP_PRIVILEGES_PREFIX, COMMAND, *command.split()],
            cwd=project_copy.directory,
            check=True,
        )
    subprocess.run(["chmod", "-R", "u+w", project_copy.workspace], check=True)
    project_copy.plan_cells()
    assert '"format":1' in manifest.read_text()
    project_copy.run_command("run", "study.yaml")
    assert '"format":2' in manifest.read_text()
