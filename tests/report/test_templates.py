"""Renders the templates without a browser. An undefined name in a template raises."""

from augreg.pipeline.report.writer import write_report
from augreg.pipeline.storage.results import read_results
from tests.fake_results import add_outcomes, make_pending_results


def test_write_report_real_run_writes_every_kind_of_page(completed_project, tmp_path):
    results = read_results(workspace=completed_project.workspace)
    write_report([results], tmp_path)
    names = {path.stem for path in tmp_path.rglob("*.html")}
    assert names >= {"index", "labels", "lineage", *(row.cell for row in results.rows)}
    assert {name.partition("-")[0] for name in names} >= {"configuration", "comparison", "files"}


def test_write_report_folds_sizes_and_failures_writes_page_per_cell(tmp_path):
    def get_outcome(row):
        if row.seed == 2 and row.augmentation == "none":
            return "failed"
        return 0.5 + row.train_percent / 400 + (0 if row.augmentation == "none" else 0.15)

    grid = {"train_percent": [10, 100], "regularization": "none"}
    study = make_pending_results(tmp_path, grid, data={"source": "digits", "folds": 2})
    index = write_report([add_outcomes(study, get_outcome)], tmp_path / "report")
    assert 'class="equivalent-data' in index.read_text()
    assert 'class="failure"' in index.read_text()
    assert {path.stem for path in index.parent.rglob("*.html")} >= {row.cell for row in study.rows}
