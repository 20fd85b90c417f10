"""`augreg view` as a server and as a writer of files, while a workspace changes."""

import contextlib
import http.client
import os
import re
import socket
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from augreg.pipeline import api
from augreg.pipeline.storage.metadata_store import Store
from tests.report.browsing import follow_link

# A second study that reuses a subset. `zero` is dropout at strength 0, so it shares `none`'s model.
OTHER_STUDY = """\
name: other
data: {source: photos}
regularizers: {zero: {kind: dropout, strength: 0}}
grid: {network: allcnn-shallower, regularization: [none, zero], train_percent: 50}
training: {epochs: 1, width: 0.1, batch_size: 16, learning_rate: 0.05}
evaluation: {tta_views: 1}
"""


@contextlib.contextmanager
def start_server(project):
    server = project.start_command("view", env=os.environ | {"BROWSER": "true"})
    try:
        yield server.stdout.readline().strip()
    finally:
        server.terminate()
        server.communicate()


@pytest.mark.slow
def test_view_server_foreign_host_header_is_forbidden(completed_project):
    with start_server(completed_project) as url:
        address = urlsplit(url)
        assert address.hostname == "127.0.0.1"
        for host, status in ((address.netloc, 200), ("rebound.example", 403)):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request("GET", "/", headers={"Host": host})
            assert connection.getresponse().status == status


@pytest.mark.slow
def test_view_server_busy_port_exits_with_its_number(completed_project):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        stderr = completed_project.run_command("view", "--port", port, status=2).stderr
    assert f"port {port}: it is in use" in stderr


@pytest.mark.slow
def test_view_out_existing_index_is_replaced_only_if_a_report(completed_project, tmp_path):
    for _ in range(2):
        completed_project.run_command("view", "--out", tmp_path)
    (tmp_path / "index.html").write_text("mine")
    completed_project.run_command("view", "--out", tmp_path, status=2)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.e2e
@pytest.mark.browser
def test_view_server_changing_workspace_updates_pages_and_lineage(project_copy, browser):
    results = api.read_results(workspace=project_copy.workspace)
    row, planned = results.rows[0], results.record.cells[0]
    predictions = results.finished[planned.evaluator]["evaluation"].path / "predictions.npz"
    moved_path = predictions.rename(project_copy.directory / "moved.npz")
    Store(api.Workspace(project_copy.workspace)).close_stale_executions(
        planned.evaluator, "out of memory"
    )
    with start_server(project_copy) as url, browser.new_context() as context:
        page = context.new_page()
        page.goto(url)
        follow_link(page.locator("#cell-table-1").get_by_role("link", name=row.cell[-6:]))
        expect(page.locator(".note")).to_contain_text("Status: ")
        address = page.url
        assert row.cell in address
        follow_link(page.get_by_role("link", name="Lineage"))
        expect(page.locator("#graph .chosen")).to_contain_text("Evaluator")
        expect(page.locator("#details")).to_contain_text("failed: out of memory")

        moved_path.rename(predictions)
        (project_copy.directory / "other.yaml").write_text(OTHER_STUDY)
        project_copy.run_command("run", "other.yaml")
        page.goto(address)
        expect(page.locator("#overall")).to_contain_text(f"{100 * row.accuracy:.2f}")
        expect(page.locator("main")).to_contain_text(row.cell)

        page.goto(url)
        expect(page.locator("h1")).to_have_text("other")
        cells = [item["cell"] for item in project_copy.read_results()]
        follow_link(page.locator("#cell-table-1 a").last)
        follow_link(page.get_by_role("link", name="Lineage"))
        for cell in cells:
            link = page.locator("#details").get_by_role("link", name=cell)
            expect(link).to_have_attribute("href", f"{cell}.html")
        follow_link(page.locator("#graph a", has_text="SubsetSampler"))
        expect(page.locator("#graph .chosen")).to_contain_text("5 models")
        expect(page.locator("#details").get_by_text(re.compile("of another study"))).to_have_count(
            4
        )


@pytest.mark.slow
def test_view_server_reload_after_push_shows_the_new_model(project_copy, browser):
    row = api.read_results(workspace=project_copy.workspace).rows[0]
    with start_server(project_copy) as url, browser.new_context() as context:
        index_page, lineage_page = context.new_page(), context.new_page()
        index_page.goto(url)
        expect(index_page.locator(".publication")).to_have_count(0)
        lineage_page.goto(index_page.get_by_role("link", name="Lineage").evaluate("a => a.href"))
        version = api.push(row.cell, project_copy.directory / "serving", project_copy.workspace)
        for page in (lineage_page, index_page):
            page.reload()
            expect(page.locator(".publication")).to_contain_text(str(version))
