"""Tests in this directory run the installed command with real worker processes."""

import subprocess

import pytest

from tests.e2e.releases import Release
from tests.helpers import ROOT


def pytest_itemcollected(item):
    item.add_marker("e2e")


@pytest.fixture(scope="session")
def extract_release(tmp_path_factory):
    """A function that extracts a commit from the git history, and returns its `Release`."""

    def extract_commit(commit):
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs commit {commit} in this clone's history")
        directory = tmp_path_factory.mktemp("release") / "augreg"
        directory.mkdir()
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
        return Release(directory)

    return extract_commit
