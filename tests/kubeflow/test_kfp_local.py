"""Runs the compiled YAML itself under kfp.local, against a real PostgreSQL."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from augreg.kubeflow import stages
from augreg.kubeflow.work_queue import WorkQueue
from augreg.pipeline import api
from augreg.pipeline.execution.run import Session
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.storage.metadata_store import Store
from tests.helpers import DROP_PRIVILEGES_PREFIX, ONE_CELL, PASSWORD, ROOT, Project, wait_until

pytestmark = pytest.mark.e2e
RUNNER_SCRIPT = """
from kfp import components, local
local.init(local.SubprocessRunner(use_venv=False), pipeline_root="outputs")
components.load_component_from_file("pipeline.yaml")()
"""


class Cluster(Project):
    """A project with a shared volume, whose pipeline runs under kfp.local."""

    def __init__(self, directory, photos, database):
        super().__init__(directory)
        self.volume = directory / "volume"
        self.workspace = self.volume / "workspace"
        shutil.copytree(photos / "photos", self.volume / "photos")
        shutil.copy(ROOT / "tests/fault_injection.py", self.volume)
        (self.volume / "study.yaml").write_text(
            (photos / "study.yaml").read_text()
            + f"kubeflow: {{gpus: 0, mount_path: {self.volume}, metadata: '{database}', "
            + "retries: 0, spares: 1, cpu: 1}\n"
            + "regularizers: {Slow: {kind: 'fault_injection:Slow'}, "
            + "Killed: {kind: 'fault_injection:Killed'}}\n"
        )

    def submit(self, *settings):
        arguments = ("volume/study.yaml", "--image", "i", "--out", "pipeline.yaml", *ONE_CELL)
        self.run_command(
            "kubeflow", "compile", *arguments, *(f"--set={setting}" for setting in settings)
        )
        with (self.directory / "pods.log").open("ab") as log:
            command = [sys.executable, "-c", RUNNER_SCRIPT]
            return subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)

    def wait_for_exit(self, process):
        return process.wait(), (self.directory / "pods.log").read_text()[-3000:]

    def read_results(self):
        return super().read_results("--workspace", self.workspace)


@pytest.fixture
def cluster(completed_project, postgresql, tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", str(tmp_path))
    return Cluster(tmp_path, completed_project.directory, postgresql)


@pytest.mark.database
def test_pipeline_two_shards_match_local_results_and_lineage(completed_project, cluster):
    status, log = cluster.wait_for_exit(cluster.submit("grid.seed=[0,1]"))
    assert status == 0, log
    for row, local in zip(
        cluster.read_results(), completed_project.read_results()[:2], strict=True
    ):
        for name in ("cell", "weight_norm", "accuracy", "log_loss_tta"):
            assert row[name] == local[name]
        lineages = [
            [(step.node, step.parents) for step in api.lineage(row["cell"], project.workspace)]
            for project in (cluster, completed_project)
        ]
        assert lineages[0] == lineages[1]
    assert (
        len(Store(api.Workspace(cluster.workspace)).mlmd.get_contexts_by_type("pipeline_run")) == 1
    )
    assert "(n = 2)" in next(cluster.directory.glob("outputs/**/results")).read_text()
    assert "<html" in next(cluster.directory.glob("outputs/**/page")).read_text()
    assert not (cluster.workspace / "metadata.sqlite").exists()
    files = (path for path in cluster.directory.rglob("*") if path.is_file())
    assert not [path for path in files if PASSWORD.partition("'")[2].encode() in path.read_bytes()]


@pytest.mark.database
def test_pipeline_killed_shard_finishes_without_retries(completed_project, cluster):
    (cluster.directory / "on").touch()
    run = cluster.submit("grid.regularization=Slow")
    wait_until(lambda: list(cluster.workspace.glob("checkpoints/*/training.npz")))
    worker = int(wait_until(lambda: (cluster.directory / "pid").read_text()))
    (cluster.directory / "hurry").touch()
    psutil.Process(worker).parent().send_signal(signal.SIGKILL)
    _, log = cluster.wait_for_exit(run)
    [resumed], uninterrupted = cluster.read_results(), completed_project.read_results()[0]
    for name in ("status", "weight_norm", "log_loss_tta"):
        assert resumed[name] == uninterrupted[name], log
    [trainer] = [
        node
        for node in api.lineage(resumed["cell"], cluster.workspace)
        if node.component == "Trainer"
    ]
    assert trainer.facts["resumes"] == 1
    assert (
        next(cluster.directory.glob("outputs/**/results"))
        .read_text()
        .startswith("The study is com")
    )
    # One log for the data, one for each shard and one for the report.
    assert len(list(cluster.workspace.glob("logs/*.log"))) == 4


@pytest.mark.database
def test_prepare_after_killed_attempt_resumes(cluster):
    # kfp.local runs the two in either order, and fails the run if either fails.
    study = api.load_study(cluster.volume / "study.yaml", settings=[ONE_CELL[1]])
    script = "import sys; from augreg.kubeflow import stages; stages.prepare(sys.argv[1], 'run')"
    command = [sys.executable, "-c", script, study.model_dump_json()]
    with subprocess.Popen(command) as early_prepare:
        wait_until(lambda: list(cluster.workspace.glob("artifacts/StatisticsGen*")))
        early_prepare.kill()
    assert cluster.count_completed_executions("Transform") == 0
    subprocess.run(command, check=True)
    assert (
        cluster.count_completed_executions("Transform"),
        cluster.count_completed_executions("ExampleGen"),
    ) == (1, 1)


@pytest.mark.database
def test_pipeline_failed_cell_fails_run_and_writes_report(cluster):
    (cluster.directory / "on").touch()
    status, log = cluster.wait_for_exit(cluster.submit("grid.regularization=Killed"))
    assert status != 0, log
    assert (cluster.directory / "pods.log").read_text().count(
        "failed: the worker process died"
    ) == 1
    table = next(cluster.directory.glob("outputs/**/results")).read_text()
    assert table.startswith("Without a result: 1 of 1 cell.")


@pytest.mark.database
def test_run_shard_missing_gpu_or_changed_code_fails_before_training(cluster, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    settings = [ONE_CELL[1], "grid.regularization=Slow", "kubeflow.gpus=1"]
    study = api.load_study(cluster.volume / "study.yaml", settings=settings)
    workspace = api.Workspace(cluster.workspace, study.kubeflow.metadata)
    Session.start(resolve_study(study, workspace), Store(workspace), "run")
    original_handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(api.RunError, match="sees none"):
        stages.run_shard(study.model_dump_json(), "run")
    with (cluster.volume / "fault_injection.py").open("a") as module:
        module.write("EDITED = True\n")
    with pytest.raises(api.RunError, match="code differs from the prepare task's: fault_injection"):
        stages.run_shard(study.model_dump_json(), "run")
    signal.signal(signal.SIGTERM, original_handler)
    assert cluster.count_completed_executions("Trainer") == 0


@pytest.mark.database
def test_work_queue_retries_failures_and_defers_crashing_cell(cluster):
    settings = [ONE_CELL[1], "grid.seed=[0,1,2]"]
    study = api.load_study(cluster.volume / "study.yaml", settings=settings)
    workspace = api.Workspace(cluster.workspace, study.kubeflow.metadata)
    session = Session.start(resolve_study(study, workspace), Store(workspace), "run")

    def claim_all_cells(pod):
        return [task.index for task in iter(pod.claim_next_cell, None)]

    for _ in range(2):
        assert WorkQueue(session, retries=1).claim_next_cell().index == 0  # the pod then crashes
    first, second = WorkQueue(session, retries=1), WorkQueue(session, retries=1)
    assert (claim_all_cells(first), claim_all_cells(second)) == ([1, 2, 0], [])
    first.release(2, has_failed=True)
    assert claim_all_cells(second) == [2]
    second.release(2, has_failed=True)
    assert claim_all_cells(first) == []
    idle = [WorkQueue(session, retries=1) for _ in range(4)]
    assert [pod.should_stand_by() for pod in idle] == [True, True, True, False]


def test_check_volume_read_only_mount_reports_user_setting(tmp_path):
    study = api.load_study("demo", settings=[f"kubeflow.mount_path={tmp_path}"])
    script = "import sys; from augreg.kubeflow import stages; stages.check_volume(sys.argv[1])"
    tmp_path.chmod(0o555)
    command = [*DROP_PRIVILEGES_PREFIX, sys.executable, "-c", script, study.model_dump_json()]
    assert "Set kubeflow.user" in subprocess.run(command, capture_output=True, text=True).stderr
