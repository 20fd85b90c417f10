"""TFMA's slicing view, with a stand-in for Google Charts."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from augreg.pipeline.storage.predictions import load_prediction_array
from tests.report.browsing import follow_link

STAND_IN = Path(__file__).with_name("google_charts.js")


def test_slicing_view_rows_match_the_cells_predictions(page, frozen_project):
    row, classes = frozen_project.results.rows[0], frozen_project.results.record.data.classes
    page.route("**/charts/loader.js", lambda route: route.fulfill(path=STAND_IN))
    page.goto(frozen_project.report.as_uri())
    follow_link(page.locator("#cell-table-1 a").first)
    page.get_by_text("Slicing view").click()
    table_rows = page.locator("tfma-metrics-table tr")
    expect(table_rows.nth(1)).to_be_visible()
    header, *rows = table_rows.evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    metrics = {name: dict(zip(header[1:], values, strict=True)) for name, *values in rows}

    labels = load_prediction_array(row, "labels")
    for eval_mode in ("plain", "tta"):
        is_correct = load_prediction_array(row, eval_mode).argmax(1) == labels
        masks = {
            f"class_X_view:{name}_X_{eval_mode}": labels == index
            for index, name in enumerate(classes)
        }
        for name, mask in (masks | {f"view:{eval_mode}": labels >= 0}).items():
            assert int(metrics[name]["example_count"]) == mask.sum()
            assert float(metrics[name]["accuracy"]) == pytest.approx(
                is_correct[mask].mean(), abs=1e-5
            )
    assert "size < 5 mm" in classes
    assert "size < 5 mm" in str(page.evaluate("columnChartRows"))
