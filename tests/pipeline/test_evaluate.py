"""What a pushed model promises, its calibration, and how `evaluate` checks both."""

import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from augreg.components.serving_directory import find_served_version
from augreg.models.temperature import apply_temperature, fit_temperature
from augreg.pipeline import api
from augreg.pipeline.storage.predictions import load_prediction_array
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.pushed_version import STUDY_IMAGES_FILE, VERSION_RECORD_FILE
from tests.helpers import Project, save_image, write_brightness_classes
from tests.models import tiny_backbones

pytestmark = pytest.mark.slow

STUDY = """\
data: {source: photos, folds: 2}
networks:
  mine: {kind: pretrained, source: weights}
grid: {network: mine}
training: {batch_size: 16}
evaluation: {metric: balanced_accuracy, view: tta, tta_views: 3}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project whose `best` model is pushed to `serving`, with 50 unseen images in `new`."""
    project = Project(tmp_path_factory.mktemp("evaluate"))
    write_brightness_classes(project.directory / "photos", {"dark": 90, "light": 60})
    write_brightness_classes(project.directory / "new", {"dark": 30, "light": 20}, seed=1)
    tiny_backbones.write_dinov2(project.directory / "weights")
    (project.directory / "study.yaml").write_text(STUDY)
    project.first_run = project.run_command("run", "study.yaml")
    project.run_command("push", "best", "serving")
    return project


@pytest.fixture(scope="module")
def results(project):
    return api.read_results(None, project.workspace)


@pytest.fixture(scope="module")
def version(project):
    return find_served_version(project.directory / "serving")


@pytest.fixture(scope="module")
def evaluation(project, version, tmp_path_factory):
    """The JSON output for `new`, from a directory without a workspace."""
    arguments = "evaluate", version.parent, project.directory / "new", "--json"
    return json.loads(Project(tmp_path_factory.mktemp("empty")).run_command(*arguments).stdout)


def test_evaluate_pushed_model_reports_promised_estimate(evaluation, results):
    recommended = results.verdict().as_json()["recommended"]
    assert evaluation["estimate"] == {key: recommended[key] for key in ("score", "low", "high")}
    assert (evaluation["metric"], evaluation["view"]) == ("balanced_accuracy", "tta")
    assert (evaluation["image_count"], evaluation["training_images"]) == (50, [])
    assert 0.5 < evaluation["low"] < evaluation["score"] <= evaluation["high"]


def test_evaluate_best_equals_pushed_model(project, evaluation):
    assert json.loads(project.run_command("evaluate", "best", "new", "--json").stdout) == evaluation
    assert project.count_completed_executions("Calibrator") == 1


def test_evaluate_cell_on_study_data_reproduces_its_tfma_scores(project, results):
    row = results.rows[0]
    actual = api.evaluate(row.cell, project.directory / "photos", project.workspace)
    assert (actual.image_count, len(actual.training_images)) == (75, 75)
    assert actual.score == pytest.approx(row.balanced_accuracy_tta)
    assert actual.accuracy == pytest.approx(row.accuracy_tta)
    assert actual.estimate.score == pytest.approx(actual.score)


def test_evaluate_training_images_and_unknown_classes_are_named_and_not_scored(
    project, version, evaluation, tmp_path
):
    data = shutil.copytree(project.directory / "new", tmp_path / "data")
    save_image(Image.open(project.directory / "photos/dark/0.png"), data / "dark/renamed.bmp")
    write_brightness_classes(data, {"purple": 3}, seed=2)
    actual = api.evaluate(version, data)
    assert actual.training_images == ("dark/renamed.bmp",)
    assert actual.unknown_classes == {"purple": 3}
    assert (actual.score, actual.image_count) == (evaluation["score"], 50)
    stdout = project.run_command("evaluate", "serving", data).stdout
    assert all(name in stdout for name in ("dark/renamed.bmp", "purple"))


def test_evaluate_only_training_images_is_refused(project):
    assert "dark/0.png" in project.run_command("evaluate", "serving", "photos", status=2).stderr


def test_evaluate_one_class_scores_its_recall(project, version, evaluation):
    actual = api.evaluate(version, project.directory / "new/light")
    assert actual.missing_classes == ("dark",)
    assert actual.score == pytest.approx(evaluation["classes"][1]["recall"])


def test_evaluate_version_without_records_reports_unknown_fields(project, version, tmp_path):
    copy = shutil.copytree(version, tmp_path / "1")
    for name in (VERSION_RECORD_FILE, STUDY_IMAGES_FILE):
        (copy / name).unlink()
    actual = api.evaluate(copy, project.directory / "new")
    assert (actual.estimate, actual.training_images, actual.view) == (None, None, "plain")
    project.run_command("evaluate", copy, "new")


def test_push_best_temperature_is_fitted_to_out_of_fold_predictions(results, version):
    probabilities, labels = (
        np.concatenate([load_prediction_array(row, name) for row in results.rows])
        for name in ("tta", "labels")
    )
    expected = fit_temperature(probabilities, labels, len(labels))
    assert read_model_card(version).temperature == pytest.approx(expected, abs=1e-3)
    assert np.abs(apply_temperature(probabilities, expected) - probabilities).max() > 0.01


def test_predict_best_equals_pushed_model(project, version):
    images = [project.directory / "new/light"]
    actual, expected = api.predict("best", images, project.workspace), api.predict(version, images)
    assert [item.label for item in actual] == [item.label for item in expected]
    np.testing.assert_allclose(
        [item.probability for item in actual], [item.probability for item in expected], atol=1e-4
    )


def test_clean_keeps_calibration_and_next_steps(project, results):
    unused_paths = []
    api.clean(project.workspace, confirm=unused_paths.extend)
    assert not [item for item in unused_paths if "artifacts" in item.path.parts]


def test_run_ends_with_next_step_whose_commands_plan(project):
    step = json.loads(project.run_command("verdict", "--json").stdout)["next_step"]
    assert step["command"] in project.first_run.stdout.split(step["text"])[1]
    assert [point["image_count"] for point in step["learning_curve"]] == [30, 60, 120]
    proposals = [step, *step["alternatives"]]
    assert {proposal["kind"] for proposal in proposals} == {"more_labels", "fine_tuning"}
    for proposal in proposals:
        project.run_command("plan", *shlex.split(proposal["command"])[2:])
