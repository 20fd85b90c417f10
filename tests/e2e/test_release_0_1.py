"""Workspaces of augreg 0.1 still open, and the examples in its docs still run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.releases import COMMIT_0_1, assert_same_lineage, assert_same_results, read_files
from tests.helpers import STUDY, Project, write_photos

STUDY_NAME = "photos & <co>"
GRID = (
    "grid=[{network: allcnn-shallower, augmentation: heavier, regularization: decay+dropout, "
    "train_percent: 50}, {network: quick, train_percent: 50}]"
)


@pytest.fixture(scope="module")
def release(extract_release):
    return extract_release(COMMIT_0_1)


def run_released_study(release, directory, *options):
    """Run the study with `release`, and return the project."""
    project = Project(directory)
    write_photos(directory / "photos")
    (directory / "study.yaml").write_text(STUDY)
    release.run_command(project, "run", "study.yaml", "--set", GRID, *options)
    assert json.loads((project.workspace / "augreg-workspace.json").read_text())["format"] == 1
    return project


@pytest.fixture(scope="module")
def released_project(release, tmp_path_factory):
    return run_released_study(release, tmp_path_factory.mktemp("released"))


def assert_same_results_and_lineage(release, project):
    cell = assert_same_results(release, project, STUDY_NAME)[0]["cell"]
    assert len(assert_same_lineage(release, project, cell)) == 9


def test_workspace_results_and_lineage_match_release(release, released_project):
    assert_same_results_and_lineage(release, released_project)


def test_workspace_on_postgresql_results_and_lineage_match_release(release, postgresql, tmp_path):
    project = run_released_study(release, tmp_path, "--metadata", postgresql)
    assert_same_results_and_lineage(release, project)


def test_predict_and_view_released_workspace_write_nothing(release, released_project, tmp_path):
    project = released_project
    rows = project.read_results()
    arguments = "predict", rows[0]["cell"], "photos/test/10", "--tta", "--format", "csv"
    expected = release.run_command(project, *arguments)
    files_before = read_files(project.workspace)
    assert project.run_command(*arguments).stdout == expected
    project.run_command("view", "--out", tmp_path)
    project.run_command("verdict")
    pages = "".join(page.read_text() for page in tmp_path.rglob("*.html"))
    assert all(f"{100 * row['accuracy']:.2f}" in pages for row in project.read_results())
    assert read_files(project.workspace) == files_before


def test_evaluate_released_cell_reproduces_its_test_accuracy(released_project):
    project = released_project
    row = project.read_results()[0]
    evaluation = json.loads(project.run_command("evaluate", row["cell"], "photos", "--json").stdout)
    assert evaluation["accuracy"] == pytest.approx(row["accuracy"])
    assert evaluation["training_images"] is None


def test_verdict_released_workspace_reports_only_real_data_changes(released_project):
    def has_data_changed():
        return json.loads(released_project.run_command("verdict", "--json").stdout)["data_changed"]

    image = next((released_project.directory / "photos").rglob("*.png"))
    moved_image = image.rename(image.with_name("moved.png"))
    is_changed_after_move = has_data_changed()
    moved_image.rename(image)
    assert is_changed_after_move
    assert not has_data_changed()


def test_push_and_run_released_workspace_keep_its_results(released_project, tmp_path):
    project = released_project.copy_to(tmp_path / "copy")
    released_rows = project.read_results()
    [version] = re.findall(r"@[0-9a-f]{8}", project.run_command("studies").stdout)
    push = project.run_command("push", released_rows[1]["cell"], "serving")
    assert f"{released_rows[1]['accuracy']:.4f}" in push.stderr
    assert Path(push.stdout.strip(), "saved_model.pb").exists()

    # The changelog's upgrade steps, which reproduce the release's numbers.
    settings = (
        GRID,
        "augmentations.heavier.interpolation=bilinear",
        "regularizers.decay.strength=published",
    )
    options = [argument for setting in settings for argument in ("--set", setting)]
    assert "will train again" in project.run_command("run", "study.yaml", *options).stderr
    assert project.read_results(f"{STUDY_NAME}{version}") == released_rows
    allcnn_row, quick_row = project.read_results()
    assert allcnn_row["weight_norm"] == pytest.approx(released_rows[0]["weight_norm"], rel=5e-3)
    assert allcnn_row["accuracy"] == pytest.approx(released_rows[0]["accuracy"], abs=0.05)
    # Revision 2 of `quick` has other initial weights, and no setting restores the earlier ones.
    assert quick_row["accuracy"] > released_rows[1]["accuracy"] - 0.05


def test_plugin_examples_run_unchanged(release, project_copy):
    for filename, containing in (("mine.py", "class Confidence"), ("more.py", "def small")):
        (project_copy.directory / filename).write_text(
            release.find_example("docs/extending.md", containing)
        )
    study = release.find_example("docs/extending.md", "mine:ConfidencePenalty")
    training = STUDY[STUDY.index("training:") :]
    (project_copy.directory / "study.yaml").write_text(
        f"data: {{source: photos}}\n{study}{training}"
    )
    project_copy.run_command("run", "study.yaml")
    baseline, penalized = project_copy.read_results()
    assert min(baseline["accuracy"], penalized["accuracy"]) > 0.4
    assert penalized["log_loss"] != baseline["log_loss"]


def test_readme_and_results_examples_run_unchanged(release, tmp_path):
    project = Project(tmp_path)
    for page, containing in (("README.md", "LocalDagRunner"), ("docs/results.md", "api.run")):
        command = [sys.executable, "-c", release.find_example(page, containing)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
    # api.run reused the cells that LocalDagRunner trained.
    assert project.count_completed_executions("Trainer") == 24
    verdict = json.loads(project.run_command("verdict", "--json").stdout)
    assert verdict["headlines"][-1] in process.stdout
    assert verdict["recommended"]["score"] > 0.95
    [comparison] = [
        comparison
        for comparison in verdict["contrasts"]
        if comparison["treatment"]["regularization"] != "none"
    ]
    # Rounding differs between CPUs, so this checks the interval's bounds and not its outcome.
    assert -0.015 < comparison["low"] < comparison["high"] < 0.02

    grid = "grid: {augmentation: heavier, regularization: [none, decay+dropout]}\n"
    (tmp_path / "b.yaml").write_text(grid + release.find_example("docs/results.md", "comparisons:"))
    write_photos(tmp_path / "photos")
    for command in ("results demo demo --format latex", "view --out report/", "plan b.yaml"):
        project.run_command(*command.split())
    project.run_command("init", "photos/")
    assert {cell["state"] for cell in project.plan_cells()} == {"new"}


def test_export_released_model_converts_to_both_formats(released_project, tmp_path):
    cell = released_project.read_results()[1]["cell"]
    for name in ("model.onnx", "model.tflite"):
        released_project.run_command("export", cell, tmp_path / name)
        assert len(json.loads((tmp_path / f"{name}.json").read_text())["classes"]) == 7
