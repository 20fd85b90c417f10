"""Runs earlier releases of augreg, and compares their output with that of the current code."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tests.helpers import find_code_block

COMMIT_0_1 = "13b1c8e"
COMMIT_0_2 = "3517c02"


@dataclass(frozen=True)
class Release:
    """The source tree of a release, in a directory that is importable as `augreg`."""

    directory: Path

    def run_command(self, project, *arguments):
        """Run this release's command in `project`, and return its standard output."""
        environment = os.environ | {"PYTHONPATH": str(self.directory.parent)}
        return project.run_command(*arguments, env=environment).stdout

    def find_example(self, page, containing):
        """Return the only code block of this release's `page` that contains the text."""
        return find_code_block(self.directory / page, containing)


def read_files(directory):
    """Return the content of each file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_results(release, project, study_name):
    """Assert that the current code reads the rows that `release` reads, and return them."""
    expected = json.loads(release.run_command(project, "results", "--format", "json"))
    rows = project.read_results()
    assert [{field: row[field] for field in expected[0]} for row in rows] == expected
    assert {row["status"] for row in rows} == {"done"}
    [version] = re.findall(r"@[0-9a-f]{8}", release.run_command(project, "studies"))
    assert project.read_results(f"{study_name}{version}") == rows
    return rows


def assert_same_lineage(release, project, cell):
    """Assert that the current code lists the nodes that `release` lists, and return their ids."""
    node_id_pattern = re.compile(r"^\w+-[0-9a-f]{16}", re.MULTILINE)
    node_ids = node_id_pattern.findall(project.run_command("lineage", cell).stdout)
    assert node_ids == node_id_pattern.findall(release.run_command(project, "lineage", cell))
    return node_ids
