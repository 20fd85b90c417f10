"""Workspaces, models and recipe files of augreg 0.2 still open, and its examples still run."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tfx.components.trainer.fn_args_utils import FnArgs

from augreg.components.production import run_fn
from augreg.pipeline import api
from augreg.schemas.records.pushed_version import VERSION_RECORD_FILE
from tests.e2e.releases import (
    COMMIT_0_1,
    COMMIT_0_2,
    assert_same_lineage,
    assert_same_results,
    read_files,
)
from tests.helpers import Project, find_code_block, write_rgb_classes
from tests.models import tiny_backbones
from tests.tf_examples import serialize_example, write_tfrecord

# `quick` is left out, since its revision was raised after the release.
STUDY = """\
name: released
data: {source: photos, folds: 2}
networks:
  frozen: {kind: pretrained, source: WEIGHTS}
  allcnn-shallower: {width: 0.1}
grid:
  - {network: frozen, augmentation: crop, regularization: [none, decay+dropout]}
  - {network: allcnn-shallower, augmentation: heavier, regularization: decay+dropout}
training: {epochs: 15, batch_size: 16, learning_rate: 0.03}
evaluation: {tta_views: 2}
"""
NETWORKS = ["frozen", "allcnn-shallower"]
CELL_COUNT = 6
IMAGE_COUNT = 120


@pytest.fixture(scope="module")
def release(extract_release):
    return extract_release(COMMIT_0_2)


@pytest.fixture(scope="module")
def released_project(release, tmp_path_factory):
    """A project in which the release ran the study and pushed its best model to `serving`."""
    project = Project(tmp_path_factory.mktemp("released"))
    write_rgb_classes(project.directory / "photos", IMAGE_COUNT)
    # The weights' path is part of the cache keys, so copies of the project must share it.
    weights = tiny_backbones.write_dinov2(tmp_path_factory.mktemp("weights"))
    (project.directory / "study.yaml").write_text(STUDY.replace("WEIGHTS", str(weights)))
    release.run_command(project, "run", "study.yaml")
    version = Path(release.run_command(project, "push", "best", "serving").strip())
    assert (version / "saved_model.pb").exists()
    assert not (version / VERSION_RECORD_FILE).exists()  # the current code would write one
    return project


@pytest.fixture
def project(released_project, tmp_path):
    return released_project.copy_to(tmp_path / "copy")


def find_cell(project, network):
    rows = api.read_results(workspace=project.workspace).rows
    return next(row.cell for row in rows if row.network == network)


def list_node_outputs(project):
    """Return the output directories of each finished node, without the reports."""
    finished_nodes = api.read_results(workspace=project.workspace).finished
    return {
        node_id: [output.path for output in outputs.values()]
        for node_id, outputs in finished_nodes.items()
        if not node_id.startswith(("Advisor", "Report"))
    }


def test_workspace_read_only_commands_match_release(release, released_project, tmp_path):
    project = released_project
    files_before = read_files(project.workspace)
    rows = assert_same_results(release, project, "released")
    assert len(rows) == CELL_COUNT
    assert {(row["network"], row["fold"]) for row in rows} == {
        (network, fold) for network in NETWORKS for fold in (0, 1)
    }
    for network, component in zip(NETWORKS, ("FeatureExtractor", "Exporter"), strict=True):
        node_ids = assert_same_lineage(release, project, find_cell(project, network))
        assert {component, "Trainer", "Evaluator"} <= {node.partition("-")[0] for node in node_ids}
    assert json.loads(project.run_command("verdict", "--json").stdout)["recommended"]["score"] > 0.8
    project.run_command("view", "--out", tmp_path)
    pages = "".join(page.read_text() for page in tmp_path.rglob("*.html"))
    assert all(row["cell"] in pages for row in rows)
    assert read_files(project.workspace) == files_before


def test_plan_and_run_released_workspace_retrain_nothing(project):
    rows, node_outputs = project.read_results(), list_node_outputs(project)
    assert [cell["state"] for cell in project.plan_cells()] == ["done"] * CELL_COUNT
    stderr = project.run_command("run", "study.yaml").stderr
    assert f"({CELL_COUNT} done, 0 partial, 0 new)" in stderr
    assert project.read_results() == rows
    assert list_node_outputs(project) == node_outputs
    assert project.count_completed_executions("Trainer") == CELL_COUNT + 1  # the final model


@pytest.mark.parametrize("is_run_again", [False, True])
def test_push_best_released_workspace_reuses_final_model(project, is_run_again):
    [released_version] = (project.directory / "serving").iterdir()
    if is_run_again:
        project.run_command("run", "study.yaml")
    version = Path(project.run_command("push", "best", "serving").stdout.strip())
    assert sorted((project.directory / "serving").iterdir()) == [released_version, version]
    assert project.count_completed_executions("Trainer") == CELL_COUNT + 1
    images = [project.directory / "photos/g"]
    # The new version is calibrated, which changes the probabilities and no label.
    actual, expected = (api.predict(path, images) for path in (version, released_version))
    assert [item.label for item in actual] == [item.label for item in expected]


def test_evaluate_released_model_has_score_and_no_estimate(project):
    shutil.rmtree(project.workspace)
    evaluation = api.evaluate(project.directory / "serving", project.directory / "photos")
    assert evaluation.score > 0.8
    assert (evaluation.estimate, evaluation.training_images) == (None, None)


def test_evaluate_cell_of_released_workspace_finds_its_training_images(project):
    row = api.read_results(workspace=project.workspace).rows[-1]
    evaluation = api.evaluate(row.cell, project.directory / "photos", project.workspace)
    assert len(evaluation.training_images) == row.train_examples
    assert evaluation.accuracy == pytest.approx(row.accuracy)


def test_export_released_model_converts_without_workspace(project):
    shutil.rmtree(project.workspace)
    assert api.export(project.directory / "serving", project.directory / "model.onnx").exists()


def test_predict_released_model_matches_release(release, project):
    arguments = "predict", "serving", "photos/g", "--tta", "--format", "csv"
    expected = release.run_command(project, *arguments)
    assert expected.count(",g,") > 0.8 * IMAGE_COUNT / 3
    shutil.rmtree(project.workspace)
    assert project.run_command(*arguments).stdout == expected


@pytest.mark.parametrize("network", NETWORKS)
def test_run_fn_released_recipe_file_trains_model(release, released_project, tmp_path, network):
    cell = find_cell(released_project, network)
    feature_options = "--image-key", "photo", "--label-key", "species"
    recipe = release.run_command(released_project, "recipe", cell, *feature_options)
    paths = sorted(released_project.directory.glob("photos/*/*.png"))
    records = [serialize_example(path, path.parent.name) for path in paths]
    write_tfrecord(tmp_path / "fit/0", records)
    run_fn(
        FnArgs(
            train_files=[f"{tmp_path}/fit/*"],
            serving_model_dir=f"{tmp_path}/model",
            model_run_dir=f"{tmp_path}/run",
            custom_config=json.loads(recipe),
        )
    )
    model = tf.saved_model.load(tmp_path / "model")
    labels = model.signatures["examples"](examples=tf.constant(records))["label"].numpy()[:, 0]
    assert np.mean(labels == [path.parent.name.encode() for path in paths]) > 0.8


@pytest.mark.parametrize(
    ("page", "containing"),
    [
        ("README.md", "LocalDagRunner"),
        ("docs/results.md", "api.run"),
        ("docs/results.md", "comparisons:"),
        ("docs/extending.md", "class Confidence"),
        ("docs/extending.md", "def small"),
        ("docs/extending.md", "mine:ConfidencePenalty"),
    ],
)
def test_example_equals_that_of_release_0_1(release, extract_release, page, containing):
    """test_release_0_1.py runs these examples."""
    expected = extract_release(COMMIT_0_1).find_example(page, containing)
    assert release.find_example(page, containing) == expected


@pytest.mark.parametrize(
    ("page", "containing"),
    [
        ("docs/extending.md", "class EntropyMinimization"),
        ("docs/extending.md", "def rmsprop"),
        ("docs/extending.md", "rms:rmsprop"),
        ("docs/production.md", "recipe best"),
        ("docs/statistics.md", "api.compare("),
    ],
)
def test_example_equals_that_of_current_docs(release, page, containing):
    """Other tests run the current examples. If one is edited, run the release's copy here."""
    assert release.find_example(page, containing) == find_code_block(page, containing)


def test_production_example_adds_only_an_import_to_that_of_the_release(release):
    arguments = "docs/production.md", "LocalDagRunner"
    example = re.sub(r"(?m)^import augreg.*\n", "", find_code_block(*arguments))
    assert example == release.find_example(*arguments)


def test_tfma_example_runs_unchanged(release, released_project, monkeypatch):
    monkeypatch.chdir(released_project.directory)
    results = api.read_results()
    namespace = {"api": api, "results": results}
    exec(release.find_example("docs/results.md", "render_slicing_metrics"), namespace)
    metrics = dict(namespace["result"].slicing_metrics)[(("view", "plain"),)][""][""]
    assert metrics["accuracy"]["doubleValue"] == pytest.approx(results.rows[0].accuracy)


def test_saved_model_example_runs_unchanged(release, project, monkeypatch):
    monkeypatch.chdir(project.directory)
    [version] = Path("serving").iterdir()
    version.rename("serving/1798900000")
    Image.open("photos/g/1.png").save("photo.jpg", quality=95)
    *statements, expression = release.find_example("docs/models.md", "saved_model").splitlines()
    namespace = {}
    exec("\n".join(statements), namespace)
    assert eval(expression, namespace).numpy().tolist() == [b"g"]
