"""A study's retraining config in a pipeline of standard TFX components."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tfx.components.trainer.fn_args_utils import FnArgs

from augreg.components.production import run_fn
from augreg.pipeline import api
from augreg.schemas.study.grid import expand_grid
from tests.helpers import CLASSES, find_code_block
from tests.models import tiny_backbones
from tests.tf_examples import serialize_example, write_tfrecord


def list_photos(project, split):
    return sorted(project.directory.glob(f"photos/{split}/*/*.png"))


def build_fn_args(project, directory, records, **overrides):
    """Write `records`, and return the Trainer's arguments for the first cell's config."""
    write_tfrecord(f"{directory}/fit/0", records)
    cell = project.read_results()[0]["cell"]
    config = api.recipe(cell, project.workspace, image_key="photo", label_key="species")
    return FnArgs(
        train_files=[f"{directory}/fit/*"],
        serving_model_dir=f"{directory}/model",
        model_run_dir=f"{directory}/run",
        custom_config=json.loads(json.dumps(config)) | overrides,
    )


@pytest.mark.slow
def test_documented_pipeline_pushes_good_model_and_rejects_worse_one(completed_project, tmp_path):
    import tensorflow_model_analysis as tfma

    recipe_arguments = find_code_block("docs/production.md", "recipe best").split()[1:-2]
    (tmp_path / "recipe.json").write_text(completed_project.run_command(*recipe_arguments).stdout)
    (tmp_path / "retrain.py").write_text(find_code_block("docs/production.md", "LocalDagRunner"))
    test_paths = list_photos(completed_project, "test")
    test_labels = [path.parent.name for path in test_paths]
    write_tfrecord(tmp_path / "data/judge/0", map(serialize_example, test_paths, test_labels))

    def run_pipeline(label_map):
        """Retrain with the labels replaced by `label_map`, and return the served versions."""
        paths = list_photos(completed_project, "train")
        labels = [label_map.get(path.parent.name, path.parent.name) for path in paths]
        write_tfrecord(tmp_path / "data/fit/0", map(serialize_example, paths, labels))
        process = subprocess.run([sys.executable, "retrain.py"], cwd=tmp_path, capture_output=True)
        assert process.returncode == 0, process.stderr.decode()[-3000:]
        return list((tmp_path / "serving").iterdir())

    [version] = run_pipeline({})
    outputs = tf.saved_model.load(version).signatures["encoded"](
        images=tf.constant([path.read_bytes() for path in test_paths])
    )
    predicted_labels = [label.decode() for label in outputs["label"].numpy()]
    assert np.mean(np.equal(predicted_labels, test_labels)) > 0.45
    logs = tf.io.gfile.glob(f"{tmp_path}/artifacts/BulkInferrer/inference_result/*/*.gz")
    assert len(list(tf.data.TFRecordDataset(logs, "GZIP"))) == len(test_paths)

    # With two classes swapped it still passes the lower bound, and fails only the comparison.
    assert run_pipeline({"1": "2", "2": "1"}) == [version]
    evaluations = tmp_path.glob("artifacts/Evaluator/evaluation/*")
    last_evaluation = max(evaluations, key=lambda path: int(path.name))
    [validation] = tfma.load_validation_result(str(last_evaluation)).metric_validations_per_slice
    assert [failure.metric_key.is_diff for failure in validation.failures] == [True]


@pytest.mark.slow
def test_run_fn_integer_labels_on_ram_file_system_trains_model(completed_project):
    paths = list_photos(completed_project, "train")
    labels = [5 * CLASSES.index(path.parent.name) + 1 for path in paths]
    records = list(map(serialize_example, paths, labels))
    unlabelled_record = serialize_example(paths[0], None)
    run_fn(build_fn_args(completed_project, "ram://integers", [*records, unlabelled_record]))
    model = tf.saved_model.load("ram://integers/model")
    outputs = model.signatures["examples"](examples=tf.constant(records))
    assert np.mean(outputs["label"].numpy()[:, 0] == labels) > 0.45


@pytest.mark.slow
def test_run_fn_frozen_network_trains_head_with_early_stopping(completed_project, tmp_path):
    weights = tiny_backbones.write_dinov2(tmp_path / "weights")
    settings = [
        f"networks.mine={{kind: pretrained, source: {weights}}}",
        "grid={network: mine, augmentation: crop, regularization: early-stopping}",
        "training={batch_size: 16}",
    ]
    [cell] = expand_grid(
        api.load_study(completed_project.directory / "study.yaml", settings=settings)
    )
    paths = list_photos(completed_project, "train")
    records = [serialize_example(path, path.parent.name) for path in paths]
    overrides = {"training": cell.training, "validation_share": cell.subset.validation_share}
    run_fn(build_fn_args(completed_project, tmp_path, records, **overrides))
    assert json.loads((tmp_path / "run/history.json").read_bytes())["epochs"][0]["validation"] > 0
    model = tf.saved_model.load(tmp_path / "model")
    labels = model.signatures["examples"](examples=tf.constant(records))["label"].numpy()[:, 0]
    assert np.mean(labels == [path.parent.name.encode() for path in paths]) > 0.45


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"image_key": "image"}, "Its features are photo, species"),
        ({"label_key": "label"}, "two or more classes"),
        ({}, "Example 3 of .* is not a whole JPEG or PNG"),
    ],
)
def test_run_fn_invalid_examples_raise_input_error(completed_project, tmp_path, overrides, message):
    path = list_photos(completed_project, "train")[0]
    records = [
        serialize_example(path, "a"),
        serialize_example(path, "b"),
        serialize_example(completed_project.directory / "study.yaml", "a"),
    ]
    with pytest.raises(api.InputError, match=message):
        run_fn(build_fn_args(completed_project, tmp_path, records, **overrides))
