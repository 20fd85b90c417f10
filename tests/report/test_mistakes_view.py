"""The lists of mistakes: their counts, their filters, the image viewer and the saved CSV."""

import dataclasses
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from sklearn.metrics.pairwise import cosine_similarity

from augreg.pipeline import api
from augreg.pipeline.analysis import error_analysis, selector
from augreg.pipeline.analysis.neighbors import NEIGHBOR_COUNT, search_neighbors
from augreg.pipeline.storage.predictions import load_prediction_array
from tests.fake_results import add_outcomes, make_pending_results
from tests.helpers import CLASSES, Project
from tests.report.browsing import follow_link, list_gallery_files


def list_wrong_names(row, eval_mode, label):
    labels, names = (load_prediction_array(row, name) for name in ("labels", "names"))
    mask = (labels == label) & (load_prediction_array(row, eval_mode).argmax(1) != label)
    return sorted(name.decode() for name in names[mask])


def select_from(results, monkeypatch):
    """Make commands read `results`, whose predictions are synthetic, and not the workspace's."""
    monkeypatch.setattr(selector, "read_results", lambda *_: results)
    monkeypatch.setattr(
        selector,
        "find_done_cell",
        lambda cell, *_: (results, [row.cell for row in results.rows].index(cell)),
    )


@pytest.fixture
def unpaired_results(tmp_path):
    """One finished seed against three, where the two cells of seed 0 predict the same."""
    study = make_pending_results(tmp_path, {"regularization": "none"})
    results = add_outcomes(
        study, lambda row: "pending" if row.seed and row.augmentation != "none" else 0.8
    )
    control, treatment = (row for row in results.rows if row.seed == 0)
    copy = treatment.model_copy(update={"evaluation_path": control.evaluation_path})
    return dataclasses.replace(
        results, rows=[copy if row is treatment else row for row in results.rows]
    )


def test_comparison_page_unpaired_seeds_are_left_out(open_report, unpaired_results):
    page = open_report(unpaired_results)
    follow_link(page.locator(".comparisons a").first)
    expect(page.get_by_role("status")).to_have_count(2)
    expect(page.locator("figure")).to_have_count(0)


def test_mistakes_against_unpaired_seeds_are_left_out(unpaired_results, monkeypatch):
    select_from(unpaired_results, monkeypatch)
    control, treatment = (row.cell for row in unpaired_results.rows if row.seed == 0)
    assert api.mistakes(treatment, against=control, all_seeds=True) == []


def test_index_mistake_count_agrees_with_the_score(open_report, tmp_path):
    results = add_outcomes(make_pending_results(tmp_path), lambda row: 0.9)
    expected = round(1000 * (1 - api.verdict_of(api.Configurations(results)).recommended.measured))
    expect(open_report(results).locator(".error-count")).to_contain_text(f"{expected} of 1,000")


def test_report_and_command_perfect_model_say_no_mistakes(open_report, tmp_path, monkeypatch):
    results = add_outcomes(make_pending_results(tmp_path), lambda row: 1.0)
    page = open_report(results)
    expect(page.locator(".error-count")).to_contain_text("no mistakes")
    follow_link(page.locator("#cell-table-1 a").first)
    expect(page.get_by_role("status")).to_contain_text("no mistakes")
    select_from(results, monkeypatch)
    assert "no mistakes" in Project(tmp_path).run_command("mistakes", "best").stdout


@pytest.mark.parametrize(("accuracy", "has_list"), [(0.25, False), (0.8, True)])
def test_find_suspected_label_errors_needs_accurate_models(tmp_path, accuracy, has_list):
    analysis = api.Configurations(
        add_outcomes(make_pending_results(tmp_path), lambda row: accuracy)
    )
    assert all(map(analysis.has_learned, analysis.rows))
    assert bool(error_analysis.find_suspected_label_errors(analysis)) is has_list


def test_filters_class_and_mode_survive_reload_and_can_be_cleared(open_report, completed_project):
    results = api.read_results(None, completed_project.workspace)
    page, row = open_report(results), results.rows[-1]
    follow_link(page.locator("#cell-table-1 a").last)
    gallery, worst_class = page.locator("#chosen-images"), page.locator(".classes td button").first
    name = worst_class.inner_text()
    worst_class.click()
    assert sorted(list_gallery_files(gallery)) == list_wrong_names(
        row, "plain", CLASSES.index(name)
    )
    page.get_by_label("Evaluation").select_option("tta")
    page.reload()
    assert parse_qs(urlsplit(page.url).query) == {"class": [name], "mode": ["tta"]}
    assert sorted(list_gallery_files(gallery)) == list_wrong_names(row, "tta", CLASSES.index(name))
    page.get_by_role("button", name="All mistakes", exact=True).click()
    assert len(list_gallery_files(gallery)) == round(row.test_examples * (1 - row.accuracy_tta))
    page.go_back()
    expect(page.locator("select[name=class]")).to_have_value(name)


def test_save_csv_equals_the_commands_csv(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    follow_link(page.get_by_role("link", name="All of them"))
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as CSV").click()
    saved = Path(download.value.path()).read_text()
    assert '"\'=a, &lt; ""b"""' in saved
    expected = frozen_project.run_command("mistakes", "best", "--format", "csv").stdout
    assert saved == expected.replace(",1.0\n", ",1\n")


def test_index_thumbnail_click_opens_stored_image_beside_neighbors(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    thumbnail = page.locator(".gallery img").first
    name = thumbnail.get_attribute("alt")
    thumbnail.click()
    image = page.locator("#viewer img")
    expect(image).to_have_js_property("naturalWidth", 160)
    assert image.bounding_box()["width"] == 160
    paths = frozen_project.report.parent.rglob(image.get_attribute("src"))
    stored, original = map(Image.open, (*paths, frozen_project.directory / "photos" / name))
    assert np.abs(np.asarray(stored, float) - np.asarray(original)).mean() < 3

    # The most confident mistake is mislabelled. Its color follows its number, and not its label.
    neighbors = page.locator(".neighbors figure small").all_inner_texts()
    assert len(neighbors) == NEIGHBOR_COUNT
    assert name not in neighbors
    assert {int(Path(other).stem) % 3 for other in neighbors} == {int(Path(name).stem) % 3}
    expect(page.locator(".other-label").first).to_be_visible()


def test_viewer_arrow_key_and_escape_update_the_url(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    follow_link(page.get_by_role("link", name="All of them"))
    names = list_gallery_files(page.locator("#chosen-images"))
    page.locator("button.open").first.click()
    page.keyboard.press("ArrowRight")
    assert parse_qs(urlsplit(page.url).query) == {"image": [names[1]]}
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("image="))
    expect(page.locator("#viewer")).to_be_hidden()


@pytest.mark.slow
def test_write_report_full_size_files_are_only_of_listed_images(frozen_project):
    count = len(list(frozen_project.report.parent.rglob("image-*.jpg")))
    assert len(api.mistakes("best", frozen_project.workspace)) <= count < 40


def test_search_neighbors_matches_scikit_learn_without_the_own_group():
    features = np.random.default_rng(0).normal(size=(600, 8)).astype(np.float32)
    group_ids, candidates = np.arange(600) // 4, list(range(200, 600))
    matches = search_neighbors(features, group_ids, np.arange(300), candidates)
    for query, row in enumerate(cosine_similarity(features[:300], features)):
        allowed = [index for index in candidates if group_ids[index] != group_ids[query]]
        expected = sorted(allowed, key=lambda index: -row[index])[:NEIGHBOR_COUNT]
        assert [index for index, _ in matches[query]] == expected
        assert [value for _, value in matches[query]] == pytest.approx(row[expected], abs=1e-5)
