"""`export` and `predict` on a pushed directory."""

import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.datasets import load_sample_images

from augreg.components.datasets.preprocessing import load_image
from augreg.models.factory import build_network
from augreg.models.serving.description import describe_model
from augreg.models.serving.packaging import package_model
from augreg.pipeline import api
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.model_card import ONNX_FILE
from tests.helpers import Project, find_code_block, make_random_image, save_image
from tests.models import model_fixtures

EXAMPLE = find_code_block("docs/models.md", "onnxruntime")
IMAGE_COUNT = 70  # more than one prefetched chunk


class BesselActivation(keras.layers.Layer):
    """An op that neither ONNX nor TFLite has."""

    def call(self, inputs):
        return tf.math.bessel_i0e(inputs)


def build_unconvertible_network(images, class_count, **_):
    return keras.layers.Dense(class_count)(keras.layers.Flatten()(BesselActivation()(images)))


def export_version(directory, **study):
    training = model_fixtures.make_training_config(**study)
    network = build_network(training, (96, 128, 3), 3)
    return model_fixtures.export_model(network, training, directory / "serving/1", temperature=2.0)


@pytest.fixture(scope="module")
def served_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("served"))
    assert package_model(export_version(project.directory)) is None
    for index in range(IMAGE_COUNT):
        save_image(make_random_image(index), project.directory / f"photos/{index}.png")
    save_image(load_sample_images().images[0], project.directory / "photo.jpg")
    return project


@pytest.fixture
def project(served_project, tmp_path):
    return served_project.copy_to(tmp_path / "project")


def predict_directory(project, *options):
    result = project.run_command("predict", "serving", "photos", "--format", "json", *options)
    return json.loads(result.stdout)


def run_isolated(script, directory, blocked_modules):
    """Run `script` in a process that cannot import `blocked_modules`, and return its output."""
    prefix = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))\n"
    command = [sys.executable, "-c", prefix + script]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output(command, cwd=directory, env=environment, text=True)


@pytest.mark.slow
def test_export_documented_example_matches_predict(project):
    project.run_command("export", "serving/", "model.onnx")
    label, probability = run_isolated(EXAMPLE, project.directory, ["augreg", "tensorflow"]).split()
    [expected] = api.predict(project.directory / "serving", [project.directory / "photo.jpg"])
    assert len(EXAMPLE.splitlines()) == 10
    assert (label, float(probability)) == (expected.label, pytest.approx(expected.probability))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(37, 50), (50, 37), (20, 63)])
@pytest.mark.parametrize("fit", ["pad", "crop", "stretch"])
def test_description_documented_example_gives_augreg_pixels(
    tmp_path, monkeypatch, fit, size, channels
):
    card = model_fixtures.make_model_card(model_fixtures.make_training_config(), (*size, channels))
    card = card.model_copy(update={"preparation": card.preparation.model_copy(update={"fit": fit})})
    (tmp_path / "model.onnx.json").write_text(json.dumps(describe_model(card)))
    photo = save_image(make_random_image(0, (75, 100, 3)), tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(EXAMPLE.partition("[[probabilities]]")[0], variables)
    np.testing.assert_array_equal(variables["pixels"][0], load_image(photo, card.preparation))


@pytest.mark.parametrize("file", ["model.pt", "s3://bucket/model.onnx", "directory.onnx"])
def test_export_invalid_file_is_refused(project, file):
    (project.directory / "directory.onnx").mkdir()
    expected_paths = sorted(project.directory.iterdir())
    project.run_command("export", "serving", file, status=2)
    assert sorted(project.directory.iterdir()) == expected_paths


@pytest.mark.slow
def test_unconvertible_network_export_writes_nothing_and_predict_works(tmp_path):
    networks = {"tiny": {"kind": f"{__name__}:build_unconvertible_network"}}
    version = export_version(tmp_path, networks=networks)
    (tmp_path / "old.onnx").write_text("previous export")
    for name in ("old.onnx", "new.tflite"):
        with pytest.raises(api.RunError, match="BesselI0e"):
            api.export(version, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.onnx", "serving"]
    assert (tmp_path / "old.onnx").read_text() == "previous export"

    assert "BesselI0e" in package_model(version)
    [prediction] = api.predict(version, [save_image(make_random_image(0), tmp_path / "photo.png")])
    assert prediction.label in read_model_card(version).classes


@pytest.mark.slow
def test_predict_pushed_model_needs_no_tensorflow_or_ml_metadata(project):
    script = "from augreg.pipeline import cli; cli.app(['predict', 'serving', 'photo.jpg'])"
    blocked_modules = ["tensorflow", "keras", "ml_metadata", "scipy", "pandas"]
    assert "photo.jpg" in run_isolated(script, project.directory, blocked_modules)


def test_predict_onnx_file_matches_saved_model(project):
    actual = predict_directory(project)
    (project.directory / "serving/1" / ONNX_FILE).unlink()
    assert len(actual) == IMAGE_COUNT
    assert actual == [pytest.approx(row, abs=1e-5) for row in predict_directory(project)]


def test_predict_corrupt_onnx_file_is_named(project):
    os.truncate(project.directory / "serving/1" / ONNX_FILE, 100)
    assert ONNX_FILE in project.run_command("predict", "serving", "photo.jpg", status=2).stderr


def test_predict_min_probability_empties_labels_below_it(project):
    rows = predict_directory(project)
    threshold = sorted(row["probability"] for row in rows)[20]
    actual = predict_directory(project, "--min-probability", threshold)
    assert sum(not row["label"] for row in actual) == 20
    assert actual == [
        row | {"label": ""} if row["probability"] < threshold else row for row in rows
    ]


@pytest.mark.parametrize("value", [-0.1, 80, float("nan")])
def test_predict_min_probability_out_of_range_is_refused(value):
    with pytest.raises(api.InputError, match="min_probability"):
        api.predict("best", [], min_probability=value)


def test_predict_non_image_files_are_skipped_and_counted(project):
    for name in ("notes.txt", "checksums.sha1", "VERSION"):
        (project.directory / "photos" / name).write_text("text")
    shutil.copy(project.directory / "photo.jpg", project.directory / "photos/no-suffix")
    result = project.run_command("predict", "serving", "photos", "--format", "json")
    assert len(json.loads(result.stdout)) == IMAGE_COUNT + 1
    assert " 3 " in result.stderr


def test_predict_missing_directory_is_not_read_as_cell_id(project):
    result = project.run_command("predict", "missing/", "photo.jpg", status=2)
    assert "missing/: no such directory" in result.stderr
