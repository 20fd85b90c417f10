"""A study with `grid.head`, from a directory of weights to pushed models."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tfx.components.trainer.fn_args_utils import FnArgs

from augreg.components import head_trainer
from augreg.components.production import run_fn
from augreg.models.heads.training import train_head
from augreg.models.serving.predictor import Predictor
from augreg.pipeline import api
from augreg.schemas.study.heads import DEFAULT_RANGES
from tests.helpers import Project, write_rgb_classes
from tests.models import tiny_backbones
from tests.pipeline.test_similarity_groups import SHOT_COUNT, create_project, run_study
from tests.tf_examples import serialize_example, write_tfrecord

STUDY = """\
data: {source: photos}
networks:
  mine: {kind: pretrained, source: weights}
grid:
  - {network: mine, head: [linear, mlp, kernel], augmentation: crop, regularization: decay+dropout}
  - {network: mine, head: kernel}
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("heads"))
    write_rgb_classes(project.directory / "photos", 150)
    tiny_backbones.write_dinov2(project.directory / "weights")
    (project.directory / "study.yaml").write_text(STUDY)
    project.run_command("run", "study.yaml", "--jobs", 1)
    return project


def test_run_head_axis_records_one_trainer_per_cell(project):
    rows = project.read_results()
    assert [row["head"] for row in rows] == ["linear", "mlp", "kernel", "kernel"]
    assert min(row["accuracy"] for row in rows) > 0.8
    assert project.count_completed_executions("Trainer") == 4
    assert project.count_completed_executions("Tuner") == 0


def test_run_default_strengths_records_selected_values(project):
    *regularized, plain = project.read_results()
    assert plain["strengths"] == plain["tuned"] == {}
    for row in regularized:
        assert row["strengths"] == row["tuned"]
        for kind, bounds in DEFAULT_RANGES[row["head"]].items():
            assert bounds.min <= row["tuned"][kind] <= bounds.max


@pytest.mark.parametrize("row_index", range(4))
def test_push_head_reproduces_evaluated_predictions(project, tmp_path, row_index):
    row = project.read_results()[row_index]
    project.run_command("push", row["cell"], tmp_path / "serving")
    [version] = (tmp_path / "serving").iterdir()
    with np.load(f"{row['evaluation_path']}/predictions.npz") as expected:
        paths = [project.directory / "photos" / name.decode() for name in expected["names"]]
        pixels = tf.constant(np.stack([Image.open(path) for path in paths]))
        predictor = Predictor(version)
        np.testing.assert_allclose(predictor.predict_plain(pixels), expected["plain"], atol=1e-3)
        np.testing.assert_allclose(predictor.predict_tta(pixels, 2), expected["tta"], atol=1e-3)


def test_run_similarity_groups_reach_inner_cross_validation(tmp_path, monkeypatch):
    received_groups = []

    def record_groups(head, problem, groups, strengths):
        received_groups.extend(groups)
        return train_head(head, problem, groups, strengths)

    monkeypatch.setattr(head_trainer, "train_head", record_groups)
    results = run_study(create_project(tmp_path), "grid.head=kernel", "training={}")
    assert len(received_groups) == results.rows[0].train_examples
    assert min(np.unique(received_groups, return_counts=True)[1]) >= SHOT_COUNT


def test_run_fn_head_recipe_trains_and_exports_model(project, tmp_path):
    paths = sorted(project.directory.glob("photos/*/*.png"))
    records = [serialize_example(path, path.parent.name) for path in paths]
    write_tfrecord(f"{tmp_path}/fit/0", records)
    row = project.read_results()[2]
    config = api.recipe(row["cell"], project.workspace, image_key="photo", label_key="species")
    run_fn(
        FnArgs(
            train_files=[f"{tmp_path}/fit/*"],
            serving_model_dir=f"{tmp_path}/model",
            model_run_dir=f"{tmp_path}/run",
            custom_config=json.loads(json.dumps(config)),
        )
    )
    training = Predictor(tmp_path / "model").card.training
    assert training.head == "kernel"
    assert {plugin.kind: plugin.strength for plugin in training.regularizers} == row["tuned"]
    model = tf.saved_model.load(tmp_path / "model")
    labels = model.signatures["examples"](examples=tf.constant(records))["label"].numpy()[:, 0]
    assert np.mean(labels == [path.parent.name.encode() for path in paths]) > 0.9
