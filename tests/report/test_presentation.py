"""How the pages read: in print, on a phone, in dark mode, and with awkward studies."""

import itertools
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from augreg.pipeline import api
from augreg.pipeline.report import view_model
from tests.fake_results import add_outcomes, make_pending_results
from tests.report.browsing import crawl_report, follow_link

pytestmark = pytest.mark.browser

A4_WIDTH = 718  # in CSS pixels, inside Chromium's default margins
# The lowest WCAG contrast ratio between an element's text and the nearest background behind it.
CONTRAST_SCRIPT = """() => {
  const getLuminance = (color) => color.match(/[\\d.]+/g).slice(0, 3)
    .map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
  const getBackground = (element) => {
    const color = getComputedStyle(element).backgroundColor;
    return color.startsWith("rgba") ? getBackground(element.parentElement) : color;
  };
  return Math.min(...[...document.querySelectorAll("main :not(svg, svg *)")]
    .filter((element) => element.textContent.trim())
    .map((element) => [getComputedStyle(element).color, getBackground(element)].map(getLuminance))
    .map(([text, background]) => text / background)
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """The report of a wide grid, with pending and failed cells and one huge weight norm."""

    def get_outcome(row):
        if row.network == "wrn":
            return "failed" if row.augmentation == "none" else "pending"
        is_outlier = (row.seed, row.train_percent, row.augmentation) == (0, 100, "none")
        accuracy = 0.6 + row.train_percent / 1000 + 0.1 * (row.augmentation != "none")
        return {"accuracy": accuracy, "weight_norm": 2038 if is_outlier else 20 + row.seed}

    grid = {
        "network": ["allcnn", "wrn"],
        "regularization": "decay+dropout+label-smoothing",
        "train_percent": [1, 80, 100],
        "seed": [0, 1],
    }
    directory = tmp_path_factory.mktemp("wide")
    results = add_outcomes(make_pending_results(directory, grid), get_outcome)
    return api.write_report([results], directory / "report")


@pytest.fixture
def index_page(page, index):
    page.goto(index.as_uri())
    return page


def test_report_pending_and_failed_cells_has_no_dead_link_or_console_error(page, index):
    crawl_report(page, index)


def test_index_in_print_keeps_bars_and_whole_tables(index_page):
    index_page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    index_page.emulate_media(media="print", color_scheme="dark")
    expect(index_page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(index_page.locator(".bar").first).to_have_css("print-color-adjust", "exact")
    assert index_page.evaluate("document.documentElement.scrollWidth") == A4_WIDTH
    assert index_page.locator(".scroll").evaluate_all(
        "boxes => boxes.every(box => box.scrollHeight <= box.clientHeight + 1)"
    )


def test_index_on_a_phone_sorts_by_a_column(index_page):
    index_page.set_viewport_size({"width": 390, "height": 800})
    table = index_page.locator("#cell-table-1")
    table.get_by_role("button", name="Weight norm").click()
    expect(table.locator("tbody tr").first).to_contain_text("2038.0")


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_index_follows_color_scheme_with_legible_text(index_page, scheme, is_dark):
    index_page.emulate_media(color_scheme=scheme)
    color = index_page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (max(map(int, re.findall(r"\d+", color))) < 64) is is_dark
    assert index_page.evaluate(CONTRAST_SCRIPT) >= 4.5


def test_weight_norm_chart_outlier_does_not_flatten_other_bars(index_page):
    section = index_page.locator(".sections > section", has_text="Weight norms")
    widths = section.locator(".bar").evaluate_all("bars => bars.map(bar => bar.style.width)")
    assert min(float(width.rstrip("%")) for width in widths) > 50
    expect(section.locator(".clipped")).to_contain_text("2,038")


def test_data_size_chart_close_tick_labels_do_not_overlap(index_page):
    plot = index_page.locator(".sections > section", has_text="Less data").locator(".plot").first
    boxes = [tick.bounding_box() for tick in plot.locator(".tick").all()]
    assert len(boxes) >= 2
    assert all(left["x"] + left["width"] < right["x"] for left, right in itertools.pairwise(boxes))


def test_index_backticks_become_code(open_report, tmp_path):
    study = make_pending_results(tmp_path, {"augmentation": "light", "regularization": "dropout"})
    page = open_report(add_outcomes(study, lambda row: 0.8))
    expect(page.locator(".findings p code")).to_have_text("none")
    assert "`" not in page.locator("main").inner_text()


def test_cell_page_links_to_its_class_table(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    follow_link(page.locator("#cell-table-1 a").first)
    follow_link(page.get_by_role("link", name="Classes"))
    expect(page.locator("#by-class")).to_be_in_viewport()


def test_index_folds_shows_tfdv_once_for_all_images(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    statistics = page.locator("h3:has-text('TFDV') + dl")
    expect(statistics.locator("dd").first).to_have_text("60")
    expect(statistics).to_contain_text("size < 5 mm (20)")


def test_lineage_page_boxes_differ_and_mark_diverged_trainers(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    follow_link(page.get_by_role("link", name="Lineage"))
    follow_link(page.locator("#graph a", has_text="SubsetSampler").first)
    expect(page.locator("#graph a.diverged", has_text="Trainer")).to_have_count(1)
    steps = page.evaluate("steps")
    assert sum(step["component"] == "FeatureExtractor" for step in steps) == 3
    # The cache key is the last resort of a caption, and this study must not need it.
    assert not [step["caption"] for step in steps if step["caption"].endswith("]")]
    assert len({(step["component"], step["caption"]) for step in steps}) == len(steps)


def test_report_similarity_groups_are_counted_and_shown(open_report, frozen_project, monkeypatch):
    directory = frozen_project.directory / "photos"
    names = sorted(str(path.relative_to(directory)) for path in directory.glob("*/*.png"))[:25]
    groups = [names[:7], *(names[start : start + 2] for start in range(7, 25, 2))]
    records = [SimpleNamespace(names=tuple(group)) for group in groups]
    monkeypatch.setattr(view_model, "list_similarity_groups", lambda results: records)
    page = open_report(frozen_project.results)
    expect(page.locator(".groups p")).to_contain_text("25 of 60")
    follow_link(page.get_by_role("link", name="All groups"))
    expect(page.locator("[data-sets=groups] .thumbnail")).to_have_count(len(names))
    sets = page.locator("[data-sets=groups] .set").all()
    assert [item.locator("small").all_inner_texts() for item in sets] == groups


def test_index_coverage_table_starts_at_the_accuracy_on_all_images(page, frozen_project):
    page.goto(frozen_project.report.as_uri())
    accuracy = frozen_project.results.verdict().recommended.accuracy
    first_row = page.locator(".coverage tbody tr").first
    expect(first_row.locator("td")).to_have_text(["0", "100.0", f"{100 * accuracy:.1f}"])
