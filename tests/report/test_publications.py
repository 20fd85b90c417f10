"""Pushes and refusals in ML Metadata, in `augreg lineage`, and on the report's pages."""

import csv
import dataclasses
import io
import shutil

import pytest
from playwright.sync_api import expect

from augreg.pipeline import api
from augreg.pipeline.analysis import publications
from augreg.pipeline.analysis.publications import PushState, list_publications
from augreg.pipeline.storage.pushes import list_pushes
from tests.helpers import Project
from tests.report.browsing import crawl_report, follow_link

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(published_project):
    return api.read_results(None, published_project.workspace)


def test_list_pushes_has_gate_refusal_version_and_earlier_refusal(published_project, results):
    by_gate, published, before_gate = list_pushes(results.store)
    assert (by_gate.gate.is_blessed, by_gate.gate.min_score) == (False, 0.999)
    assert published.version == str(published_project.version)
    assert published.gate.score == pytest.approx(
        published_project.served_row.get_score("plain"), abs=1e-5
    )
    assert before_gate.cell == published_project.worst_row.cell
    assert [refusal.code for refusal in before_gate.refusals] == [api.RefusalCode.WORSE_THAN_SERVED]


@pytest.mark.parametrize(
    ("offset", "expected"),
    [(0, PushState.SERVED), (1, PushState.REPLACED), (-1, PushState.MISSING)],
)
def test_list_publications_state_follows_the_directory(
    published_project, results, tmp_path, monkeypatch, offset, expected
):
    name = published_project.version.name
    shutil.copytree(published_project.version, tmp_path / str(int(name) + offset))
    moved = dataclasses.replace(
        list_pushes(results.store)[1], directory=str(tmp_path), version=str(tmp_path / name)
    )
    monkeypatch.setattr(publications, "list_pushes", lambda store: [moved])
    assert [publication.state for publication in list_publications(results)] == [expected]


def test_lineage_refused_best_ends_with_gate_and_pusher(published_project):
    *_, gate, pusher = (
        node
        for node in api.lineage("best", published_project.workspace)
        if node.settings.get("cell") != published_project.served_row.cell
    )
    assert (gate.component, gate.facts["passed"]) == ("Gate", False)
    assert (pusher.component, pusher.facts["published"]) == ("Pusher", False)
    assert gate.node in pusher.parents


def test_lineage_cell_refused_before_gate_prints_the_reason(published_project, results):
    stdout = published_project.run_command("lineage", published_project.worst_row.cell).stdout
    assert list_pushes(results.store)[-1].refusals[0].message in stdout


@pytest.mark.parametrize("is_copy", [False, True])
def test_lineage_pushed_directory_runs_from_source_to_version(published_project, tmp_path, is_copy):
    directory = published_project.version.parent
    if is_copy:
        directory = shutil.copytree(published_project.version, tmp_path / "renamed")
    nodes = {node.component: node for node in api.lineage(directory, published_project.workspace)}
    assert nodes.keys() >= {"ExampleGen", "SubsetSampler", "Trainer", "Gate", "Pusher"}
    assert nodes["Trainer"].settings["cell"] == published_project.served_row.cell
    assert nodes["Pusher"].facts["published"] == str(published_project.version)


def test_lineage_pushed_directory_images_option_lists_its_training_images(published_project):
    stdout, expected = (
        published_project.run_command("lineage", model, "--images").stdout
        for model in ("serving/", published_project.served_row.cell)
    )
    roles = [row["role"] for row in csv.DictReader(io.StringIO(stdout))]
    assert roles.count("train") == published_project.served_row.train_examples
    assert stdout == expected


def test_lineage_pushed_directory_without_workspace_prints_its_record(
    published_project, results, tmp_path
):
    process = Project(tmp_path).run_command("lineage", published_project.version.parent)
    assert results.version.name in process.stdout
    assert "--workspace" in process.stderr
    assert not list(tmp_path.iterdir())


def test_lineage_pushed_directory_without_workspace_lists_stored_images(
    published_project, tmp_path
):
    stdout = Project(tmp_path).run_command("lineage", published_project.version, "--images").stdout
    assert stdout.count(",train\n") == published_project.served_row.train_examples


def test_lineage_calibrated_model_has_no_other_trainer(published_project):
    components = [node.component for node in api.lineage("best", published_project.workspace)]
    assert components.count("Trainer") == components.count("Calibrator") == 1


def test_lineage_directory_without_model_is_invalid_input(published_project):
    assert "photos/" in published_project.run_command("lineage", "photos/", status=2).stderr


def test_index_first_screen_shows_served_version_and_its_score(
    open_report, published_project, results
):
    page, row = open_report(results), published_project.served_row
    served = page.locator(".publication", has=page.locator(".served"))
    expect(served).to_be_in_viewport()
    expect(served).to_contain_text(str(published_project.version))
    expect(served).to_contain_text(f"{100 * row.get_score('plain'):.2f}%")
    expect(page.locator(".publication .refused")).to_have_count(1)
    expect(page.locator("#cell-table-1 tr:has(.served) a")).to_have_text(row.cell[-6:])
    follow_link(served.get_by_role("link", name=f"{row.train_examples} images"))
    assert len(page.locator("pre").first.inner_text().split("\n")) == row.train_examples


def test_lineage_page_runs_to_served_version_and_shows_refusals(
    open_report, published_project, results
):
    page = open_report(results)
    follow_link(page.get_by_role("link", name="Lineage", exact=True))
    expect(page.locator("#graph .chosen.served")).to_contain_text(published_project.version.name)
    assert page.locator("#graph a b").all_inner_texts()[-6:-1] == [
        *("Trainer", "Exporter", "Evaluator", "Gate", "Pusher")
    ]
    expect(page.locator("#details").get_by_role("link")).to_have_count(1)
    before_gate, _, by_gate = page.locator(".publication").all()
    follow_link(by_gate.get_by_role("link"))
    expect(page.locator("#graph a.refused b")).to_contain_text(["Gate", "Pusher"])
    expect(page.locator("#graph a.refused", has_text="99.90")).to_have_count(2)
    follow_link(before_gate.get_by_role("link"))
    expect(page.locator("#graph .chosen.refused b")).to_have_text("PushCheck")
    expect(page.locator("#details")).to_contain_text(published_project.worst_row.cell)


def test_report_with_pushes_has_no_dead_link_or_console_error(page, results, tmp_path):
    crawl_report(page, api.write_report([results], tmp_path))
