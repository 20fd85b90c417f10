"""The report of studies that would be slow to train, on synthetic predictions."""

import dataclasses

import numpy as np
import pytest
from playwright.sync_api import expect

from augreg.pipeline import api
from augreg.pipeline.storage.predictions import load_prediction_array
from augreg.schemas.records.dataset_summary import ClosePair
from tests.fake_results import add_outcomes, make_pending_results
from tests.report.browsing import follow_link

pytestmark = pytest.mark.browser

NETWORKS = ["allcnn", "allcnn-shallower", "allcnn-deeper"]
FACTOR_SECTIONS = (
    "Augmentation and regularization",
    "Gain from test-time augmentation",
    "Weight norms",
)


def get_accuracy(row):
    return 0.45 + 0.2 * np.log10(row.train_percent) + 0.1 * (row.augmentation != "none")


def find_section(page, title):
    return page.locator(".sections > section", has=page.get_by_role("heading", name=title))


def replace_data(results, **changes):
    record = results.record.model_copy(
        update={"data": results.record.data.model_copy(update=changes)}
    )
    return dataclasses.replace(results, record=record)


@pytest.fixture(scope="module")
def large_study(tmp_path_factory):
    grid = {"network": NETWORKS, "train_percent": [1, 10, 100]}
    return add_outcomes(
        make_pending_results(tmp_path_factory.mktemp("large"), grid), get_accuracy, image_count=1500
    )


def test_index_failed_and_diverged_cells_are_marked_and_explained(open_report, tmp_path):
    def get_outcome(row):
        if row.network == "wrn":
            return "failed"
        return "diverged" if (row.seed, row.regularization) == (1, "dropout") else 0.8

    page = open_report(
        add_outcomes(make_pending_results(tmp_path, {"network": ["allcnn", "wrn"]}), get_outcome)
    )
    diverged, failed = find_section(page, FACTOR_SECTIONS[0]).locator("figure").all()
    expect(diverged.locator(".bar.partial")).to_have_count(2)
    expect(diverged).to_contain_text("1 of 3 seeds diverged")
    expect(failed.locator("figcaption")).to_contain_text("wrn")
    expect(failed.get_by_text("3 of 3 seeds failed")).to_have_count(4)
    expect(find_section(page, "Depth and network")).to_contain_text("3 of 3 seeds failed")
    expect(page.locator(".verdict")).to_contain_text(
        "12 cells failed: synthetic reason why it failed"
    )
    expect(page.locator(".verdict")).to_contain_text("2 cells diverged: synthetic reason")


def test_report_pending_study_has_index_and_lineage(open_report, tmp_path):
    page = open_report(make_pending_results(tmp_path))
    expect(page.locator(".decision")).to_contain_text("no configuration has finished")
    follow_link(page.get_by_role("link", name="Lineage"))
    expect(page.locator("#details")).to_contain_text("not finished")


def test_charts_large_grid_shows_all_panels_on_one_scale(open_report, large_study):
    page = open_report(large_study)
    for summary in page.locator(".sections summary").all():
        summary.click()
    for title in (*FACTOR_SECTIONS, "Classes helped and hurt"):
        captions = find_section(page, title).locator("figcaption:visible").all_inner_texts()
        assert len(set(captions)) == 9
        assert sum(" 1% of the data" in caption for caption in captions) == 3
    assert find_section(page, "Depth and network").locator("figure:visible").count() == 6
    assert find_section(page, "Less data").locator("figure:visible").count() == 6

    scores = find_section(page, FACTOR_SECTIONS[0])
    widths = scores.locator(".bar").evaluate_all(
        "bars => bars.map(bar => bar.getBoundingClientRect().width)"
    )
    pixels_per_point = np.divide(
        widths, np.array(scores.locator(".value").all_inner_texts(), float)
    )
    assert pixels_per_point.max() / pixels_per_point.min() < 1.01
    assert len(set(scores.locator(".axis").all_inner_texts())) == 1


def test_comparison_chart_dot_positions_match_the_axis(open_report, large_study):
    page = open_report(large_study)
    centers_script = (
        "marks => marks.map(m => (box => box.x + box.width / 2)(m.getBoundingClientRect()))"
    )
    ticks = page.locator(".comparisons .axis").first.locator("span")
    dots = page.locator(".comparisons .dot:visible").evaluate_all(centers_script)
    values = np.interp(
        dots, ticks.evaluate_all(centers_script), np.array(ticks.all_inner_texts(), float)
    )
    primary = api.verdict_of(api.Configurations(large_study)).primary
    assert values == pytest.approx([100 * item.estimate.mean for item in primary[:12]], abs=0.2)


def test_cell_table_filter_matches_whole_values_and_survives_navigation(open_report, large_study):
    page = open_report(large_study)
    visible_rows, search_box = (
        page.locator("#cell-table-1 tbody tr:visible"),
        page.get_by_label("Filter the cells"),
    )
    for query, count in (
        ("100", 36),
        ("10", 36),
        ("allcnn", 36),
        ("heav", 54),
        ("no augmentation", 54),
        ("no aug", 54),
        ("seed 1", 36),
        ("seed 7", 0),
        ("no regularizer, seed 1, 10%", 6),
        ("100 heavier dropout", 9),
    ):
        search_box.fill(query)
        expect(visible_rows).to_have_count(count)
        expect(page.locator("output")).to_contain_text(f"{count} of 108")
    follow_link(visible_rows.first.get_by_role("link"))
    expect(page.locator("#overall")).to_contain_text("Accuracy")
    page.go_back()
    expect(visible_rows).to_have_count(9)

    search_box.fill("")
    page.locator("#cell-table-1").get_by_role("button", name="Plain").click()
    scores = visible_rows.locator("[data-label=Plain]").all_inner_texts()
    assert (
        scores == sorted((f"{100 * row.accuracy:.2f}" for row in large_study.rows), key=float)[::-1]
    )


def test_cell_table_filter_start_of_an_id_matches_its_cell(open_report, large_study):
    page = open_report(large_study)
    short_ids = [row.cell[-6:] for row in large_study.rows]
    numeric_id = next(short_id for short_id in short_ids if short_id[:4].isdigit())
    for query, short_id in (
        (numeric_id[:4], numeric_id),
        (large_study.rows[0].cell[:-3], short_ids[0]),
    ):
        page.get_by_label("Filter the cells").fill(query)
        expect(page.locator("#cell-table-1 tbody tr:visible a")).to_have_text([short_id])


def test_charts_long_configuration_names_are_not_truncated(open_report, tmp_path):
    prefix = "decay+dropout+input-noise+label-smoothing+"
    page = open_report(
        add_outcomes(
            make_pending_results(
                tmp_path, {"regularization": [prefix + "max-norm", prefix + "weight-noise"]}
            ),
            get_accuracy,
        )
    )
    groups = find_section(page, FACTOR_SECTIONS[0]).locator(".group")
    assert groups.all_inner_texts() == [prefix + "max-norm", prefix + "weight-noise"]
    assert all(
        groups.evaluate_all("labels => labels.map(item => item.scrollWidth <= item.clientWidth)")
    )


@pytest.mark.parametrize(
    "classes",
    [
        ["x" * 107, "a class whose name has 38 characters .", "short"],
        ["犬", "猫", "ねずみ"],
        [f"class {i}" for i in range(100)],
    ],
    ids=["long", "japanese", "many"],
)
def test_confusion_matrix_long_or_many_class_names_fits_and_counts(open_report, tmp_path, classes):
    counts = (10,) * len(classes)
    study = replace_data(
        make_pending_results(tmp_path, {"seed": 0}),
        classes=tuple(classes),
        train_counts=counts,
        test_counts=counts,
    )
    results = add_outcomes(study, lambda row: 0.7)
    page = open_report(results)
    follow_link(page.locator("#cell-table-1 a").first)
    matrix = page.locator(".matrix").first
    expect(matrix.locator("td button").last).to_be_visible()
    assert matrix.evaluate("table => table.parentNode.scrollWidth <= table.parentNode.clientWidth")
    assert set(
        matrix.locator("th").evaluate_all("all => all.map(th => getComputedStyle(th).writingMode)")
    ) == {"horizontal-tb"}
    columns, rows = (matrix.locator(f"{part} th").all_inner_texts() for part in ("thead", "tbody"))
    if len(classes) > 30:
        assert columns.pop() == "other"
    counts = np.reshape(matrix.locator("tbody td").all_inner_texts(), (len(rows), -1)).astype(int)
    assert counts.sum(1).min() == 1000 // len(classes)
    assert all(
        column in (row, row.split(" ")[0]) for row, column in zip(rows, columns, strict=True)
    )

    labels, predicted = (
        load_prediction_array(results.rows[0], "labels"),
        load_prediction_array(results.rows[0], "plain").argmax(1),
    )
    label, predicted_name, count = (
        page.locator(".confused tbody tr").first.locator("td").all_inner_texts()
    )
    _, sizes = np.unique((labels * 1000 + predicted)[labels != predicted], return_counts=True)
    assert int(count) == sizes.max()
    assert int(count) == np.sum(
        (labels == classes.index(label)) & (predicted == classes.index(predicted_name))
    )


def test_report_folds_shows_fold_images_per_cell_and_all_per_configuration(open_report, tmp_path):
    study = make_pending_results(tmp_path, data={"source": "digits", "folds": 3})
    results = add_outcomes(study, lambda row: 0.9, image_count=300)
    page = open_report(
        replace_data(
            results, closest_pairs=(ClosePair(test="a.png", train="b.png", similarity=0.9),)
        )
    )
    expect(page.locator(".configurations tbody tr")).to_have_count(4)
    expect(page.locator(".closest")).to_contain_text("b.png")
    follow_link(page.locator(".configurations a").first)
    expect(page.locator("#cell-table tbody tr")).to_have_count(9)
    assert sum(map(int, page.locator(".matrix tbody td").all_inner_texts())) == 300
    link = page.locator("#cell-table a").last
    [row] = [row for row in results.rows if row.cell.endswith(link.inner_text())]
    follow_link(link)
    expect(page.locator("h1")).to_contain_text("fold")
    wrong_names = load_prediction_array(row, "names")[
        load_prediction_array(row, "plain").argmax(1) != load_prediction_array(row, "labels")
    ]
    expect(page.locator("#chosen-images small")).to_have_count(len(wrong_names))
    assert set(page.locator("#chosen-images small").all_inner_texts()) == {
        name.decode() for name in wrong_names
    }


def test_index_unfinished_study_first_screen_shows_provisional_decision(open_report, tmp_path):
    results = add_outcomes(
        make_pending_results(tmp_path), lambda row: 0.8 if row.augmentation == "none" else "pending"
    )
    verdict = api.verdict_of(api.Configurations(results))
    assert verdict.recommended.provisional
    expect(
        open_report(results).locator(".decision").get_by_text(verdict.decision[1])
    ).to_be_in_viewport()
