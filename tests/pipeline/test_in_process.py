"""The in-process executor, and the in-process command runner of the tests."""

import importlib
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from augreg.pipeline import api
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.in_process import plugin_import_scope
from tests.helpers import ONE_CELL, ROOT, Project


@pytest.mark.slow
def test_run_in_process_matches_worker_pool(completed_project, project_copy):
    shutil.rmtree(project_copy.workspace)
    events = []
    study = api.load_study(project_copy.directory / "study.yaml", settings=[ONE_CELL[1]])
    api.run(study, project_copy.workspace, listener=lambda _, event: events.append(event))
    [row], expected = project_copy.read_results(), completed_project.read_results()[0]
    for field in ("cell", "weight_norm", "accuracy", "log_loss_tta", "threads"):
        assert row[field] == expected[field]
    assert isinstance(events[0], messages.Ready)
    assert isinstance(events[-1], messages.Finished)
    assert len(list(project_copy.workspace.glob(f"logs/*-{os.getpid()}.log"))) == 1


@pytest.mark.slow
def test_run_in_process_failed_cell_is_recorded_and_stops_no_other(
    project_copy, tmp_path, monkeypatch
):
    monkeypatch.setenv("TROUBLE", str(tmp_path))
    (tmp_path / "on").touch()
    shutil.copy(ROOT / "tests/fault_injection.py", project_copy.directory)
    settings = (
        *ONE_CELL,
        "--set=regularizers.failing.kind=fault_injection:OutOfMemory",
        "--set=grid.regularization=[failing,none]",
        "--set=grid.seed=2",
    )
    project_copy.run_command("run", "study.yaml", *settings, status=1)
    failed_row, other_row = project_copy.read_results()
    assert (failed_row["status"], other_row["status"]) == ("failed", "done")
    assert failed_row["reason"].startswith("MemoryError")
    assert "fault_injection" not in sys.modules


@pytest.mark.parametrize("module_name", ["scoped_plugin", "scoped_package.plugin"])
def test_plugin_import_scope_equal_module_names_load_separately(tmp_path, module_name):
    for value in ("first", "second"):
        path = tmp_path / value / f"{module_name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(f"VALUE = {value!r}")
        with plugin_import_scope():
            sys.path.insert(0, str(tmp_path / value))
            assert value == importlib.import_module(module_name).VALUE


def test_plugin_import_scope_keeps_modules_from_other_directories(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/installed_library.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    with plugin_import_scope():
        sys.path.insert(0, str(tmp_path))
        library = importlib.import_module("installed_library")
    assert sys.modules.pop("installed_library") is library


def test_command_in_process_restores_process_state(tmp_path, monkeypatch):
    monkeypatch.delenv("GLOG_minloglevel", raising=False)  # the command sets it

    def get_process_state():
        return dict(os.environ), Path.cwd(), sys.argv.copy(), signal.getsignal(signal.SIGTERM)

    expected = get_process_state()
    Project(tmp_path).run_command("results", status=2)
    assert get_process_state() == expected
