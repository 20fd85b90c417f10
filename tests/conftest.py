"""Shared fixtures, automatic markers, and the order of the test files.

One small pipeline run serves many tests, and those that modify it get a copy. A test that is not
marked `e2e` executes commands and pipeline tasks in its own process.
"""

import contextlib
import glob
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from pathlib import Path

import pytest
from filelock import FileLock

from augreg.pipeline.execution.executor import in_process_scope
from tests.helpers import PASSWORD, Project, run_study

os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Test files already run in parallel, and these models take longer to compile than to train.
os.environ["AUGREG_JOBS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
for name in ("AUGREG_WORKSPACE", "AUGREG_METADATA"):
    os.environ.pop(name, None)

_MARKER_BY_FIXTURE = {"postgresql_server": "database", "browser": "browser", "s3_server": "storage"}
# Rough durations, which only decide the order of the files.
_SECONDS_BY_MARKER = {
    "e2e": 60,
    "network": 20,
    "statistical": 10,
    "slow": 8,
    "storage": 3,
    "browser": 3,
}
_DEFAULT_SECONDS = 0.5


def pytest_itemcollected(item):
    """Mark a test by the fixtures that it uses."""
    for fixture, marker in _MARKER_BY_FIXTURE.items():
        if fixture in item.fixturenames:
            item.add_marker(marker)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Put the slowest files first, so that all xdist workers finish at about the same time."""
    seconds_by_file = Counter()
    for item in items:
        durations = [_SECONDS_BY_MARKER.get(marker.name, 0) for marker in item.iter_markers()]
        seconds_by_file[item.path] += max([_DEFAULT_SECONDS, *durations])
    items.sort(key=lambda item: (-seconds_by_file[item.path], item.path))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Select the executor for a test. Unlike a fixture, a hook also covers module fixtures."""
    with contextlib.nullcontext() if item.get_closest_marker("e2e") else in_process_scope():
        return (yield)


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A temporary directory that is the same for all xdist workers of the session."""
    base_directory = tmp_path_factory.getbasetemp()
    return base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory


@pytest.fixture(scope="session")
def completed_project(shared_directory):
    """A project with eight finished cells on small photos with unusual class names.

    It is built once per session, by real worker processes. Tests must not modify or move it.
    """
    pickle_path = shared_directory / "project.pickle"
    with FileLock(shared_directory / "project.lock"):
        if not pickle_path.exists():
            project = run_study(Path(tempfile.mkdtemp(prefix="project-", dir=shared_directory)))
            project.copy_to(shared_directory / "snapshot")
            pickle_path.write_bytes(pickle.dumps(project))
    return pickle.loads(pickle_path.read_bytes())


@pytest.fixture(scope="session")
def project_snapshot(completed_project, shared_directory):
    """The source for copies. Commands create temporary files in the original while it is copied."""
    return Project(shared_directory / "snapshot")


@pytest.fixture
def project_copy(project_snapshot, tmp_path):
    """A private copy of the finished project, as if it had come from another machine."""
    return project_snapshot.copy_to(tmp_path / "copy")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real image datasets."""
    if not (directory := os.environ.get("AUGREG_REAL_DATA")):
        pytest.skip("needs real images: see AUGREG_REAL_DATA in CONTRIBUTING.md")
    return Path(directory)


@pytest.fixture(scope="session")
def cifar(real_data):
    """A function that writes real CIFAR images in a layout, and returns their directory."""

    def write_dataset(dataset, layout, directory, *limits):
        script = real_data / "unpack"
        command = [sys.executable, script, dataset, layout, directory, *map(str, limits)]
        subprocess.run(command, check=True, capture_output=True)
        return directory

    return write_dataset


@pytest.fixture(scope="session")
def postgresql_server():
    """The port of a temporary server, and a function that runs a PostgreSQL program for it."""
    bin_directories = sorted(glob.glob("/usr/lib/postgresql/*/bin"))  # noqa: PTH207
    if not bin_directories:
        pytest.skip("needs PostgreSQL: apt-get install postgresql")
    # The server refuses to run as root, and its own user cannot access pytest's directories.
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        if user:
            shutil.chown(directory, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run_program(program, *arguments):
            command = [f"{bin_directories[-1]}/{program}", *arguments]
            environment = os.environ | {"PGPASSWORD": PASSWORD, "LC_ALL": "C.UTF-8"}
            subprocess.run(command, user=user, cwd=directory, env=environment, check=True)

        Path(directory, "password").write_text(PASSWORD)
        authentication = ("--username=augreg", "--pwfile=password", "--auth=scram-sha-256")
        run_program("initdb", *authentication, "-N", "db")
        options = f"-p {port} -h 127.0.0.1 -k {directory} -F"
        run_program("pg_ctl", "start", "--wait", "-D", "db", "-l", "log", "-o", options)
        yield port, run_program
        run_program("pg_ctl", "stop", "-D", "db", "-m", "immediate")


@pytest.fixture
def postgresql(postgresql_server, monkeypatch):
    """The URL of an empty database, with its password in the environment."""
    port, run_program = postgresql_server
    database = f"test_{uuid.uuid4().hex}"
    run_program("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "augreg", database)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    return f"postgresql://augreg@127.0.0.1:{port}/{database}"
