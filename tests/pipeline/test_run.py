"""The output, artifacts and metadata of one finished run."""

import csv
import io
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from augreg.pipeline import api
from augreg.pipeline.storage.metadata_store import Properties, Store
from tests.helpers import CLASSES, TEST_IMAGE_COUNT, save_image


@pytest.fixture(scope="module")
def rows(completed_project):
    return completed_project.read_results()


@pytest.fixture(scope="module")
def row(rows):
    [row] = [row for row in rows if "heavier_decay+dropout" in row["cell"] and row["seed"] == 0]
    return row


@pytest.fixture(scope="module")
def model(row):
    return tf.saved_model.load(row["model_path"])


@pytest.fixture(scope="module")
def image_paths(completed_project):
    return sorted((completed_project.directory / "photos/test").glob("*/*.png"))


@pytest.fixture(scope="module")
def images(image_paths):
    return np.stack([np.asarray(Image.open(path)) for path in image_paths])


@pytest.fixture(scope="module")
def labels(image_paths):
    return np.array([CLASSES.index(path.parent.name) for path in image_paths])


def predict_probabilities(model, eval_mode, images, view_count=3):
    if eval_mode == "plain":
        outputs = model.signatures["serving_default"](images=tf.constant(images))
    else:
        outputs = model.signatures["tta"](images=tf.constant(images), views=tf.constant(view_count))
    return outputs["probabilities"].numpy()


def serialize_raw_example(pixels):
    example = tf.train.Example()
    example.features.feature["image"].bytes_list.value.append(pixels.tobytes())
    return tf.constant([example.SerializeToString()])


def test_run_every_cell_learns(rows):
    assert [row["status"] for row in rows] == ["done"] * 8
    assert {(row["train_examples"], row["test_examples"]) for row in rows} == {
        (140, TEST_IMAGE_COUNT)
    }
    assert all(0.4 < row["accuracy"] < 1 for row in rows)
    assert len({row["weight_norm"] for row in rows}) == 8
    assert {(row["device"], row["threads"], row["precision"]) for row in rows} == {
        ("CPU", 1, "float32")
    }


def test_run_prints_results_to_stdout_and_progress_to_stderr(completed_project):
    stdout, stderr = completed_project.first_run.stdout, completed_project.first_run.stderr
    assert "decay+dropout (decay " in stdout
    assert "\nExplicit regularization on top of augmentation" in stdout
    assert "\n  augreg push best serving/ --study" in stdout
    assert "[8/8]" in stderr
    assert "cuda" not in (stdout + stderr).lower()


@pytest.mark.parametrize("eval_mode", ["plain", "tta"])
def test_eval_result_equals_scikit_learn_on_exported_model(
    completed_project, row, model, images, labels, eval_mode
):
    probabilities = predict_probabilities(model, eval_mode, images)
    predicted = probabilities.argmax(1)
    result = api.eval_result(row["cell"], completed_project.workspace)
    slices = {
        tuple(value for name, value in key if name != "view"): {
            name: value.get("doubleValue", 0) for name, value in slice_metrics[""][""].items()
        }
        for key, slice_metrics in result.slicing_metrics
        if dict(key)["view"] == eval_mode
    }
    present_labels = np.unique(labels)
    tie_broken_probabilities = probabilities * (1 - 1e-12 * np.arange(7))  # the first class wins
    assert slices[()] == pytest.approx(
        {
            "example_count": TEST_IMAGE_COUNT,
            "accuracy": np.mean(predicted == labels),
            "balanced_accuracy": metrics.recall_score(
                labels, predicted, labels=present_labels, average="macro"
            ),
            "macro_f1": metrics.f1_score(labels, predicted, labels=present_labels, average="macro"),
            "top_5_accuracy": metrics.top_k_accuracy_score(
                labels, tie_broken_probabilities, k=5, labels=range(7)
            ),
            "log_loss": metrics.log_loss(labels, probabilities, labels=range(7)),
        },
        abs=1e-5,
    )
    field = "accuracy" if eval_mode == "plain" else "accuracy_tta"
    assert row[field] == np.mean(predicted == labels)
    for label in present_labels:
        class_slice = slices[(CLASSES[label],)]
        assert class_slice["example_count"] == 71
        assert class_slice["accuracy"] == np.mean(predicted[labels == label] == label)
    counts = [int(slices[(name,)]["example_count"]) for name in ("dark", "medium", "bright")]
    dark_indices = np.argsort(images.mean((1, 2, 3)))[: counts[0]]
    assert sum(counts) == TEST_IMAGE_COUNT
    assert slices[("dark",)]["accuracy"] == np.mean((predicted == labels)[dark_indices])

    [plot] = [plot for key, plot in result.plots if key == (("view", eval_mode),)]
    confusion = np.zeros((7, 7))
    for entry in plot[""][""]["multiClassConfusionMatrixAtThresholds"]["matrices"][0]["entries"]:
        index = entry.get("actualClassId", 0), entry.get("predictedClassId", 0)
        confusion[index] = entry["numWeightedExamples"]
    np.testing.assert_array_equal(
        confusion, metrics.confusion_matrix(labels, predicted, labels=range(7))
    )


@pytest.mark.parametrize("eval_mode", ["plain", "tta"])
def test_model_prediction_is_deterministic_and_independent_of_batch(model, images, eval_mode):
    expected = predict_probabilities(model, eval_mode, images[:9])[4]
    for _ in range(2):
        actual = predict_probabilities(model, eval_mode, images[4:5])[0]
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_tta_averages_flips_and_integer_shifts(model):
    """An image that varies only horizontally has just ten such views."""
    gradient = np.uint8(np.linspace(0, 255, 16))
    padded = np.pad(gradient, 2, "edge")
    lines = [padded[shift : shift + 16][::direction] for shift in range(5) for direction in (1, -1)]
    views = np.broadcast_to(np.array(lines)[:, None, :, None], (10, 12, 16, 3))
    candidates = predict_probabilities(model, "plain", views)
    cumulative_sums = [
        view_count * predict_probabilities(model, "tta", views[4:5], view_count)[0]
        for view_count in range(1, 9)
    ]
    per_view_probabilities = np.diff(cumulative_sums, axis=0, prepend=0)
    distances = np.abs(per_view_probabilities[:, None] - candidates).max(2)
    assert distances.min(1).max() < 1e-5
    assert len(set(distances.argmin(1))) > 2


def test_tta_constant_image_equals_plain_prediction(model):
    image = np.full((1, 12, 16, 3), 90, np.uint8)
    actual = predict_probabilities(model, "plain", image)
    np.testing.assert_allclose(actual, predict_probabilities(model, "tta", image), atol=1e-6)


def test_examples_signatures_name_classes_and_match_tensor_signatures(model, images):
    image = images[:1]
    examples = serialize_raw_example(image)
    plain = model.signatures["examples"](examples=examples)
    tta = model.signatures["examples_tta"](examples=examples, views=tf.constant(3))
    assert [name.decode() for name in plain["classes"][0].numpy()] == CLASSES
    assert plain["label"][0].numpy().decode() == CLASSES[np.argmax(plain["probabilities"])]
    for eval_mode, outputs in (("plain", plain), ("tta", tta)):
        expected = predict_probabilities(model, eval_mode, image)
        np.testing.assert_array_equal(outputs["probabilities"], expected)


def test_model_other_image_size_is_refused(model, images):
    for eval_mode in ("plain", "tta"):
        with pytest.raises((tf.errors.InvalidArgumentError, TypeError)):
            predict_probabilities(model, eval_mode, np.zeros((1, 16, 12, 3), np.uint8))
    with pytest.raises(tf.errors.InvalidArgumentError, match="raw bytes"):
        model.signatures["examples"](examples=serialize_raw_example(images[:2]))


@pytest.mark.slow
def test_model_without_augreg_loads_and_has_recorded_norm(row):
    script = f"""
import sys; sys.modules["augreg"] = None
import tensorflow as tf
model = tf.saved_model.load({row["model_path"]!r})
model.signatures["serving_default"](images=tf.zeros([1, 12, 16, 3], tf.uint8))
print(float(tf.linalg.global_norm([v for v in model.network_weights if len(v.shape) == 4])))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert float(process.stdout) == pytest.approx(row["weight_norm"], rel=1e-5)


# Only a subprocess shows output from imports and from native code.
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="in_process"),
        pytest.param({"env": os.environ}, id="subprocess", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(("flags", "field"), [((), "accuracy"), (("--tta",), "accuracy_tta")])
def test_predict_accuracy_equals_evaluated_accuracy(completed_project, row, flags, field, options):
    arguments = "predict", row["cell"], "photos/test", "--format", "csv", *flags
    result = completed_project.run_command(*arguments, **options)
    lines = list(csv.DictReader(io.StringIO(result.stdout)))
    assert list(lines[0]) == ["file", "label", "probability"]
    assert result.stderr == ""
    assert "'=apple" in {line["label"] for line in lines}
    is_correct = [Path(line["file"]).parent.name == line["label"].lstrip("'") for line in lines]
    assert len(is_correct) == TEST_IMAGE_COUNT
    assert np.mean(is_correct) == row[field]


def test_predict_applies_exif_orientation(completed_project, row, images, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(images[0], tmp_path / "original.png")
    save_image(np.rot90(images[0]).copy(), tmp_path / "rotated.png", exif=exif)
    original, rotated = api.predict(row["cell"], [tmp_path], completed_project.workspace)
    assert rotated[1:] == pytest.approx(original[1:])


def test_predict_unreadable_image_is_named(completed_project, row, images, tmp_path):
    save_image(images[0], tmp_path / "valid.png")
    (tmp_path / "broken.jpg").write_text("")
    with pytest.raises(api.InputError, match=r"broken\.jpg"):
        api.predict(row["cell"], [tmp_path], completed_project.workspace)


def test_ml_metadata_records_cell_settings_under_one_run_and_study(completed_project, row):
    mlmd = Store(api.Workspace(completed_project.workspace)).mlmd
    [run], [study] = (mlmd.get_contexts_by_type(name) for name in ("pipeline_run", "augreg_study"))
    executions = [Properties(execution) for execution in mlmd.get_executions_by_context(run.id)]
    assert Counter(execution["node"].partition("-")[0] for execution in executions) == {
        **dict.fromkeys(["ExampleGen", "ImportSchemaGen", "StatisticsGen", "ExampleValidator"], 1),
        **{"AnomalyGate": 1, "Transform": 1, "SubsetSampler": 2},
        **{"Trainer": 8, "Exporter": 8, "Evaluator": 8, "Advisor": 1, "Report": 1},
    }
    trainer, _, _ = (execution for execution in executions if execution.get("cell") == row["cell"])
    assert trainer["augmentation"] == "heavier"
    assert (trainer["train_percent"], trainer["seed"]) == (50, 0)
    artifacts = mlmd.get_artifacts_by_context(study.id)
    assert sum("weight_norm" in artifact.custom_properties for artifact in artifacts) == 8


def test_run_deletes_checkpoints_of_finished_cells(completed_project):
    assert not list(completed_project.workspace.glob("checkpoints/*"))


def test_lineage_lists_nodes_from_source_to_metrics(completed_project, row):
    stdout = completed_project.run_command("lineage", row["cell"][-6:]).stdout
    components = [
        line.partition("-")[0] for line in stdout.splitlines() if not line.startswith(" ")
    ]
    assert components[0] == "ExampleGen"
    assert components[-4:] == ["SubsetSampler", "Trainer", "Exporter", "Evaluator"]
    assert f"source: {completed_project.directory / 'photos'}" in stdout
    assert "photos/test/1/0.png" in stdout
    assert f"accuracy_tta: {row['accuracy_tta']:.6f}" in stdout


def test_lineage_ambiguous_cell_is_refused(completed_project):
    assert "fits 4 cells" in completed_project.run_command("lineage", "heavier", status=2).stderr


def test_run_writes_learning_curves_for_tensorboard(completed_project, row):
    [log_directory] = (completed_project.workspace / "tensorboard" / row["cell"]).iterdir()
    losses = EventAccumulator(str(log_directory)).Reload().Tensors("loss")
    assert [event.step for event in losses] == [1, 2, 3, 4, 5, 6]
    assert tf.make_ndarray(losses[-1].tensor_proto) < tf.make_ndarray(losses[0].tensor_proto)


def test_results_csv_json_and_data_frame_agree(completed_project, rows):
    table = csv.DictReader(
        io.StringIO(completed_project.run_command("results", "--format", "csv").stdout)
    )
    frame = api.results_frame(
        completed_project.directory / "study.yaml", workspace=completed_project.workspace
    )
    expected = [row["accuracy"] for row in rows]
    assert [float(line["accuracy"]) for line in table] == list(frame.accuracy) == expected
    stdout = completed_project.run_command("results", "photos & <co>", "--format", "json").stdout
    assert json.loads(stdout) == rows
