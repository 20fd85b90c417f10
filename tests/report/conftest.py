"""Fixtures for a real browser without network access, and for the projects that it opens."""

import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from playwright.sync_api import expect, sync_playwright

from augreg.pipeline import api
from tests.helpers import Project, save_image
from tests.models import tiny_backbones

expect.set_options(timeout=30_000)  # milliseconds; other test workers share the CPU

FROZEN_CLASSES = ["<img src=x onerror=alert(1)>", '=a, &lt; "b"', "size < 5 mm"]
FROZEN_STUDY = """\
data: {source: photos, folds: 2, image_size: [120, 160], similarity_groups: false}
networks:
  mine: {kind: pretrained, source: weights}
grid:
  - {network: mine, augmentation: [none, crop], learning_rate: 0.01}
  - {network: mine, learning_rate: 1e38}
training: {batch_size: 16, epochs: 10}
evaluation: {tta_views: 1}
"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs a browser: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Yield a page that fails the test if a script raises, or if a user's text runs as one."""
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
        page, errors = context.new_page(), []
        page.on("dialog", lambda dialog: errors.append("a class name ran as a script"))
        page.on("pageerror", lambda error: errors.append(error))
        page.errors = errors
        yield page
    assert errors == []


@pytest.fixture
def open_report(page, tmp_path):
    """Return a function that writes the report of some results and opens its index."""

    def open_index(results, **options):
        page.goto(api.write_report([results], tmp_path / "report", **options).as_uri())
        return page

    return open_index


def _build_once(shared_directory, name, build):
    """Return `build(directory)`, which only the first of the session's xdist workers calls."""
    pickle_path = shared_directory / f"{name}.pickle"
    with FileLock(shared_directory / f"{name}.lock"):
        if not pickle_path.exists():
            directory = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=shared_directory))
            pickle_path.write_bytes(pickle.dumps(build(directory)))
    return pickle.loads(pickle_path.read_bytes())


@pytest.fixture(scope="session")
def published_project(project_snapshot, shared_directory):
    """A project in which the Gate refused `best`, one cell is served, and a worse was refused."""

    def push_models(directory):
        project = project_snapshot.copy_to(directory / "project")
        rows = api.read_results(None, project.workspace).rows
        worst_row, *_, served_row = sorted(rows, key=lambda row: row.get_score("plain"))
        project.run_command("push", "best", "serving", "--threshold", "0.999", status=1)
        stdout = project.run_command("push", served_row.cell, "serving").stdout
        project.run_command("push", worst_row.cell, "serving", status=1)
        project.worst_row, project.served_row = worst_row, served_row
        project.version = Path(stdout.strip())
        return project

    return _build_once(shared_directory, "published", push_models)


@pytest.fixture(scope="session")
def frozen_project(shared_directory, tmp_path_factory):
    """A frozen network in folds, on photos larger than a thumbnail, of which six are mislabelled.

    The cells of one configuration diverge.
    """

    def run_study(directory):
        project, rng = Project(directory), np.random.default_rng(0)
        for index in range(60):
            blocks = rng.normal(70 + 110 * np.eye(3)[index % 3], 25, (3, 4, 3))
            pixels = np.kron(blocks, np.ones((40, 40, 1))).clip(0, 255).astype(np.uint8)
            label = FROZEN_CLASSES[(index + (index < 6)) % 3]
            save_image(pixels, directory / "photos" / label / f"{index}.png")
        tiny_backbones.write_dinov2(directory / "weights")
        (directory / "study.yaml").write_text(FROZEN_STUDY)
        project.run_command("run", "study.yaml")
        return project

    project = _build_once(shared_directory, "frozen", run_study)
    project.results = api.read_results(None, project.workspace)
    project.report = api.write_report([project.results], tmp_path_factory.mktemp("report"))
    return project
