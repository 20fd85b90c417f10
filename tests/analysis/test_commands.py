"""Reading a finished study from the command line, Python and a notebook."""

import csv
import io
import json
import shutil
import subprocess

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from augreg.pipeline import api
from augreg.pipeline.storage.predictions import load_prediction_array
from tests.helpers import ROOT, find_code_block


@pytest.fixture(scope="module")
def results(completed_project):
    return api.read_results(workspace=completed_project.workspace)


def find_misclassified_names(probabilities, row):
    is_wrong = probabilities.argmax(1) != load_prediction_array(row, "labels")
    return {name.decode() for name in load_prediction_array(row, "names")[is_wrong]}


def test_run_output_ends_with_output_of_verdict_command(completed_project):
    fields = json.loads(completed_project.run_command("verdict", "--json").stdout)
    printed = completed_project.run_command("verdict", "study.yaml").stdout
    assert completed_project.first_run.stdout.endswith(printed)
    assert all(headline in printed for headline in fields["headlines"])
    assert completed_project.first_run.stdout.count("(n = 2)") == 4
    assert fields["recommended"]["network"] == "allcnn-shallower"
    assert fields["contrasts"][1]["treatment"]["regularization"] == "decay+dropout"
    assert all(item["low"] < item["mean"] < item["high"] for item in fields["contrasts"])


def test_read_results_verdict_method_matches_the_command(completed_project, results):
    printed = json.loads(completed_project.run_command("verdict", "--json").stdout)
    assert results.verdict().as_json() | {"data_changed": False} == printed


@pytest.mark.e2e
def test_verdict_after_push_best_shows_final_models_test_score(project_copy):
    pushed = project_copy.run_command("push", "best", "serving")
    recommended = json.loads(project_copy.run_command("verdict", "--json").stdout)["recommended"]
    assert f"{recommended['test_score']:.4f}" in pushed.stderr


def test_mistakes_one_cell_lists_errors_by_descending_confidence(completed_project, results):
    row = results.rows[0]
    printed = completed_project.run_command("mistakes", row.cell, "--format", "csv").stdout
    mistakes = list(csv.DictReader(io.StringIO(printed)))
    assert list(mistakes[0]) == ["file", "label", "predicted", "probability"]
    plain = load_prediction_array(row, "plain")
    assert {item["file"] for item in mistakes} == find_misclassified_names(plain, row)
    confidence = plain.max(1)[plain.argmax(1) != load_prediction_array(row, "labels")]
    assert [float(item["probability"]) for item in mistakes] == pytest.approx(
        sorted(confidence)[::-1], abs=1e-6
    )
    assert "=apple" not in {item[key] for item in mistakes for key in ("label", "predicted")}


def test_mistakes_against_control_lists_fixed_and_regressed_images(completed_project, results):
    errors = {
        row.cell: find_misclassified_names(load_prediction_array(row, "plain"), row)
        for row in results.rows
    }
    control, treatment = results.rows[0].cell, results.rows[-1].cell
    changes = api.mistakes(treatment, completed_project.workspace, against=control)
    assert {item.file for item in changes if item.change == "mended"} == errors[control] - errors[
        treatment
    ]
    assert {item.file for item in changes if item.change == "broken"} == errors[treatment] - errors[
        control
    ]


def test_mistakes_best_lists_errors_of_mean_probabilities(completed_project, results):
    cells = api.verdict_of(api.Configurations(results)).recommended.cells
    expected = find_misclassified_names(
        sum(load_prediction_array(row, "plain") for row in cells), cells[0]
    )
    assert {item.file for item in api.mistakes("best", completed_project.workspace)} == expected


def test_mistakes_without_cell_lists_errors_of_all_models(completed_project, results):
    errors = [
        find_misclassified_names(load_prediction_array(row, "plain"), row) for row in results.rows
    ]
    suspected = {item.file for item in api.mistakes(None, completed_project.workspace)}
    assert suspected == set.intersection(*errors) != set()


def test_lineage_images_option_lists_all_training_images(completed_project, results):
    images = list(
        csv.DictReader(
            io.StringIO(completed_project.run_command("lineage", "best", "--images").stdout)
        )
    )
    trained = {item["file"] for item in images if item["role"] == "train"}
    assert len(trained) == results.rows[0].train_examples
    assert all((completed_project.directory / "photos" / name).exists() for name in trained)


def test_lineage_cell_prints_settings_without_internal_properties(completed_project, results):
    printed = completed_project.run_command("lineage", results.rows[-1].cell).stdout
    assert "dropout (strength 0.5" in printed
    assert not any(word in printed for word in ("{", "blessed", "value_range"))


def test_compare_documented_example_prints_documented_output(capsys):
    exec(find_code_block("docs/statistics.md", "api.compare("), {})
    assert capsys.readouterr().out.strip() in (ROOT / "docs/statistics.md").read_text()


def test_comparisons_real_run_are_paired_and_corrected(results):
    analysis = api.Configurations(results)
    augmentation, regularization = api.verdict_of(analysis).primary
    rows = sorted(
        results.rows, key=lambda row: (row.augmentation != "none", row.regularization != "none")
    )
    means = np.reshape([row.accuracy for row in rows], (2, 2, 2)).mean(-1)
    assert augmentation.estimate.mean == pytest.approx(means[1, 0] - means[0, 0])
    assert regularization.estimate.mean == pytest.approx(means[1, 1] - means[1, 0])
    assert augmentation.estimate.seed_count == 2
    assert 0.95 < augmentation.level < 0.975


@pytest.mark.e2e
def test_run_requested_comparison_and_eval_mode_are_used(project_copy):
    arms = "{treatment: {augmentation: heavier}, control: {regularization: dropout+decay}}"
    settings = ("--set", f"evaluation.comparisons={arms}", "--set", "evaluation.view=tta")
    printed = project_copy.run_command("run", "study.yaml", *settings).stdout
    rows = sorted(
        project_copy.read_results(), key=lambda row: (row["augmentation"], row["regularization"])
    )
    scores = [row["accuracy_tta"] for row in rows]
    assert f"{100 * (np.mean(scores[2:4]) - np.mean(scores[4:6])):+.1f} points, 95%" in printed
    assert "Differences are in TTA balanced accuracy" in printed
    assert "corrected" not in printed


@pytest.mark.slow
def test_results_latex_with_two_studies_compiles(completed_project, results, tmp_path):
    name = results.version.name
    table = completed_project.run_command("results", name, name, "--format", "latex").stdout
    assert table.count("(n = 2)") == 8
    assert r"photos \& \textless{}co\textgreater{}" in table
    if not shutil.which("pdflatex"):
        pytest.skip("needs LaTeX: apt-get install texlive-latex-base")
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
    assert (tmp_path / "t.pdf").exists()


@pytest.mark.slow
def test_notebook_finished_study_renders_tfma_views(completed_project):
    notebook = nbformat.read(ROOT / "docs/results.ipynb", as_version=4)
    NotebookClient(
        notebook, resources={"metadata": {"path": str(completed_project.directory)}}
    ).execute()
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    text = " ".join(output.get("data", {}).get("text/plain", "") for output in outputs)
    for expected in ("café", "tta", "SlicingMetricsViewer", "PlotViewer", "TimeSeriesViewer"):
        assert expected in text
