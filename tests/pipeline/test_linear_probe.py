"""A study of a frozen network, from a directory of weights to a pushed model."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from augreg.models.serving.predictor import Predictor
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.parts.weights import pin_weights
from augreg.schemas.study.config import Study
from tests.helpers import Project, make_random_image, save_image, write_rgb_classes
from tests.models import tiny_backbones

STUDY = """\
data: {source: photos, folds: 2}
networks:
  mine: {kind: pretrained, source: weights}
regularizers:
  tuned: {kind: dropout, strength: {min: 0.1, max: 0.5}}
grid:
  - {network: mine, augmentation: [none, light, crop], regularization: [none, decay+dropout]}
  - {network: mine, regularization: tuned}
tuning: {trials: 2, algorithm: random}
training: {batch_size: 16}
"""
IMAGE_COUNT = 300  # more than one feature checkpoint holds


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("frozen"))
    write_rgb_classes(project.directory / "photos", IMAGE_COUNT)
    tiny_backbones.write_dinov2(project.directory / "weights")
    (project.directory / "study.yaml").write_text(STUDY)
    project.run_command("run", "study.yaml", "--jobs", 1)
    return project


@pytest.mark.slow
def test_run_frozen_network_shares_features_and_stores_only_heads(project):
    rows = project.read_results()
    assert len(rows) == 14
    assert min(row["accuracy"] for row in rows) > 0.9
    # No augmentation, crop, and light, whose views also serve test-time augmentation.
    assert project.count_completed_executions("FeatureExtractor") == 3
    assert project.count_completed_executions("Exporter") == 0
    for path in project.workspace.glob("artifacts/Trainer-*/**/weights.npz"):
        with np.load(path) as head:
            assert [weight.shape for weight in head.values()] == [(32,), (32,), (32, 3), (3,)]
    assert len({row["weight_norm"] for row in rows}) == len(rows)


@pytest.mark.slow
def test_push_linear_probe_reproduces_evaluated_predictions(project):
    row = next(row for row in project.read_results() if row["augmentation"] == "crop")
    project.run_command("push", row["cell"], "serving")
    [version] = (project.directory / "serving").iterdir()
    with np.load(f"{row['evaluation_path']}/predictions.npz") as expected:
        paths = [project.directory / "photos" / name.decode() for name in expected["names"]]
        pixels = tf.constant(np.stack([Image.open(path) for path in paths]))
        predictor = Predictor(version)
        np.testing.assert_allclose(predictor.predict_plain(pixels), expected["plain"], atol=1e-5)
        np.testing.assert_allclose(predictor.predict_tta(pixels, 2), expected["tta"], atol=1e-5)
        assert np.abs(expected["plain"] - expected["tta"]).max() > 1e-2


@pytest.mark.slow
def test_predict_best_reuses_extracted_features(project):
    stdout = project.run_command("predict", "best", "photos/g").stdout
    assert stdout.count(" g ") + stdout.count(",g,") > 90
    assert project.count_completed_executions("FeatureExtractor") == 3


@pytest.mark.slow
def test_lineage_pretrained_network_has_weights_hash(project):
    sha256 = pin_weights(str(project.directory / "weights")).sha256
    assert sha256 in project.run_command("lineage", project.read_results()[0]["cell"]).stdout


@pytest.mark.slow
def test_verdict_linear_probe_is_mentioned(project):
    assert "head alone" in project.run_command("verdict", "--json").stdout


@pytest.mark.slow
def test_plan_changed_weights_outdate_every_cell(project):
    assert {cell["state"] for cell in project.plan_cells()} == {"done"}
    tiny_backbones.write_dinov2(project.directory / "weights", seed=1)
    try:
        assert {cell["state"] for cell in project.plan_cells()} == {"new"}
    finally:
        tiny_backbones.write_dinov2(project.directory / "weights")


def test_resolve_study_pretrained_network_sets_stored_image_size(tmp_path):
    for index in range(20):
        path = tmp_path / "photos" / "ab"[index % 2] / f"{index}.jpg"
        save_image(make_random_image(index, (300, 400, 3)), path)

    def get_stored_size(grid, **data):
        study = {"name": "a", "data": {"source": str(tmp_path / "photos")} | data, "grid": grid}
        record = resolve_study(Study.model_validate(study), Workspace(tmp_path / "workspace"))
        return record.data.preparation.shape[:2]

    assert get_stored_size({"network": ["resnet18", "dinov2-small"]}) == (168, 224)
    assert get_stored_size({"network": ["resnet18", "quick"]}) == (96, 128)
    assert get_stored_size({"network": "quick"}) == (96, 128)
    assert get_stored_size({"network": "resnet18"}, image_size=32) == (32, 32)
