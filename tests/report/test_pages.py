"""The report of a real run."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from augreg.pipeline import api
from augreg.pipeline.storage.predictions import load_prediction_array
from tests.helpers import CLASSES, TEST_IMAGE_COUNT
from tests.report.browsing import follow_link, list_gallery_files

pytestmark = pytest.mark.browser

DECODE_BACKGROUNDS = """elements => Promise.all(elements.map(element => {
    const src = getComputedStyle(element).backgroundImage.slice('url("'.length, -'")'.length);
    return Object.assign(new Image(), {src}).decode();
}))"""


@pytest.fixture(scope="module")
def results(completed_project):
    return api.read_results(workspace=completed_project.workspace)


@pytest.fixture(scope="module")
def report(completed_project, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    completed_project.run_command("view", "--out", directory)
    return directory / "index.html"


@pytest.fixture
def index_page(page, report):
    page.goto(report.as_uri())
    return page


def open_cell(index_page, row):
    follow_link(index_page.locator("#cell-table-1").get_by_role("link", name=row.cell[-6:]))
    return index_page


def test_index_offline_shows_decision_in_first_viewport(page, report, results):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    verdict = api.verdict_of(api.Configurations(results))
    assert page.locator("h1").inner_text() == "photos & <co>"
    section = page.locator(".verdict")
    text = " ".join(section.inner_text().split())
    assert all(line.replace("`", "") in text for line in verdict.headlines)
    assert not re.search("BN|TTA|Hunter|corrected", section.inner_text())
    expect(section.get_by_text("augreg push best")).to_be_in_viewport()
    expect(page.get_by_text("Method and terms")).to_be_in_viewport()
    assert not [url for url in requests if url.startswith("http")]


def test_confusion_matrix_click_shows_images_with_their_thumbnails(
    index_page, results, completed_project
):
    row = results.rows[-1]
    page = open_cell(index_page, row)
    expect(page.locator("#overall")).to_contain_text(f"{100 * row.accuracy_tta:.2f}")
    expected = [mistake.file for mistake in api.mistakes(row.cell, completed_project.workspace)]
    assert list_gallery_files(page.locator("#chosen-images")) == expected

    matrix = page.locator(".matrix").first
    assert matrix.locator("tbody th").all_inner_texts() == CLASSES
    counts = np.reshape(matrix.locator("tbody td").all_inner_texts(), (7, 7)).astype(int)
    assert (counts.sum(), counts.trace() / TEST_IMAGE_COUNT) == (TEST_IMAGE_COUNT, row.accuracy)
    label, predicted = np.unravel_index((counts * (1 - np.eye(7))).argmax(), (7, 7))
    matrix.locator("tbody tr").nth(int(label)).locator("td").nth(int(predicted)).get_by_role(
        "button"
    ).click()
    mask = (load_prediction_array(row, "labels") == label) & (
        load_prediction_array(row, "plain").argmax(1) == predicted
    )
    files = list_gallery_files(page.locator("#chosen-images"))
    assert sorted(files) == sorted(
        name.decode() for name in load_prediction_array(row, "names")[mask]
    )
    page.locator("#chosen-images .thumbnail").evaluate_all(DECODE_BACKGROUNDS)
    for index, file in enumerate(files[:3]):
        screenshot = Image.open(
            io.BytesIO(page.locator("#chosen-images .thumbnail").nth(index).screenshot())
        )
        original = Image.open(completed_project.directory / "photos" / file)
        resized = np.asarray(
            screenshot.convert("RGB").resize(original.size, Image.Resampling.NEAREST), float
        )
        assert np.abs(resized - np.asarray(original)).mean() < 18  # two images differ by 40 or so


def test_comparison_page_galleries_match_mistakes_against_control(
    index_page, results, completed_project
):
    follow_link(index_page.get_by_role("link", name="heavier augmentation, with no regularizer"))
    expect(index_page.locator("h1")).to_contain_text("heavier augmentation")
    cells = {row.augmentation: row.cell for row in results.rows if row.regularization == "none"}
    changes = api.mistakes(
        cells["heavier"], completed_project.workspace, against=cells["none"], all_seeds=True
    )
    for element_id, change in (("fixed", "mended"), ("regressed", "broken")):
        expect(index_page.locator(f"#{element_id} p")).to_contain_text("mistake")
        assert list_gallery_files(index_page.locator(f"#{element_id}")) == [
            item.file for item in changes if item.change == change
        ]


def test_label_errors_page_gallery_matches_mistakes_without_cell(index_page, completed_project):
    follow_link(index_page.get_by_role("link", name="The whole list"))
    expect(index_page.locator("#label-errors p")).to_contain_text("image")
    expected = [mistake.file for mistake in api.mistakes(None, completed_project.workspace)]
    assert list_gallery_files(index_page.locator("#label-errors")) == expected


def test_lineage_page_from_cell_links_to_all_models_and_files(
    index_page, results, completed_project
):
    row = results.rows[-1]
    page = open_cell(index_page, row)
    follow_link(page.get_by_role("link", name="Lineage"))
    details = page.locator("#details")
    expect(details).to_contain_text(row.cell)
    for component in ("Evaluator", "Trainer", "ExampleGen", "SubsetSampler"):
        follow_link(page.locator("#graph a", has_text=component).last)
        expect(details.locator("h2")).to_have_text(component)
        assert not re.search(r"blessed|value.range|[{}]|\b1 models", details.inner_text())
    expect(page.locator("#graph a", has_text="Trainer")).to_have_count(4)
    follow_link(page.get_by_role("link", name="Every image of its subset"))
    expect(page.locator("h1")).to_contain_text("Subset: 50%")
    trained = page.locator("pre").first.inner_text().split("\n")
    assert len(set(trained)) == row.train_examples
    assert all((completed_project.directory / "photos" / name).exists() for name in trained)

    follow_link(page.get_by_role("link", name="Lineage"))
    follow_link(page.get_by_role("link", name="Every file that was read"))
    expect(page.locator("h1")).to_have_text("Source files")
    files = page.locator("pre").inner_text().split("\n")
    assert sorted(files) == sorted(map(str, completed_project.directory.glob("photos/*/*/*.png")))


def test_tfma_views_offline_load_with_class_names(index_page, results):
    page = open_cell(index_page, results.rows[0])
    page.get_by_text("Plot view, TTA").click()
    expect(page.locator("tfma-nb-plot").get_by_text("71", exact=True).first).to_be_visible()
    # The classes 1, 10 and 2 have the numbers 0, 1 and 2.
    assert page.locator(".key li").all_inner_texts() == [
        f"{i} is {c}" for i, c in enumerate(CLASSES)
    ]
    page.get_by_text("Slicing view").click()
    view = page.locator("tfma-nb-slicing-metrics")
    expect(view).to_contain_text("Sort by")
    for entry in view.evaluate("view => view.data"):
        assert ("macro_f1" in entry["metrics"][""][""]) == ("class" not in entry["slice"])
    # Offline, TFMA's own scripts may complain that Google Charts is missing.
    page.errors[:] = [item for item in page.errors if isinstance(item, str)]


def test_index_copied_alone_has_valid_links_and_images(page, report, tmp_path):
    page.goto(shutil.copy(report, tmp_path / "copied.html").as_uri())
    targets = page.eval_on_selector_all(
        "a[href]", "links => links.map(a => a.getAttribute('href'))"
    )
    assert targets
    assert all(target.startswith("#") and page.locator(target).count() for target in targets)
    widths = page.eval_on_selector_all("img", "images => images.map(item => item.naturalWidth)")
    assert len(widths) > 16
    assert min(widths) > 0
    expect(page.get_by_text("This file holds thumbnails of your images")).to_be_visible()
    expect(page.get_by_text("heavier: originals above, augmented below")).to_be_visible()


def test_view_no_thumbnails_option_writes_no_image(completed_project, page, tmp_path):
    completed_project.run_command("view", "--out", tmp_path, "--no-thumbnails")
    assert not list(tmp_path.rglob("*.jpg"))
    jpeg = base64.b64encode(b"\xff\xd8\xff").decode()
    assert f"base64,{jpeg}" not in (tmp_path / "index.html").read_text()
    page.goto((tmp_path / "index.html").as_uri())
    assert page.locator("img, .privacy").count() == 0
    follow_link(page.get_by_role("link", name="All of them"))
    expect(page.locator("#chosen-images figure").first).to_contain_text(".png")
    assert page.locator(".thumbnail").count() == 0


def test_report_narrow_viewport_has_no_horizontal_overflow(index_page, report):
    index_page.set_viewport_size({"width": 390, "height": 800})
    for table in (".configurations", "#cell-table-1"):
        for cell in index_page.locator(f"{table} tbody tr").first.locator("td:visible").all():
            box = cell.bounding_box()
            assert box["x"] + box["width"] <= 390
            assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    for kind in (
        "photos_",
        "configuration-",
        "comparison-",
        "lineage",
        "labels",
        "files-",
        "index",
    ):
        index_page.goto(next(report.parent.rglob(f"{kind}*.html")).as_uri())
        assert index_page.evaluate("document.documentElement.scrollWidth") == 390
