"""Hyperparameter tuning and the optional evaluation modes, in one run."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from augreg.pipeline import api
from augreg.pipeline.storage.predictions import load_prediction_array
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.split_indices import SplitIndices
from tests.helpers import make_random_image, save_image

pytestmark = pytest.mark.slow

STUDY = """\
name: tuned
data: {source: photos}
grid: {network: allcnn-shallower, regularization: dropout, train_percent: 50}
regularizers: {dropout: {strength: {min: 0.05, max: 0.6}}}
tuning: {algorithm: random, trials: 2}
training: {epochs: 6, width: 0.1, batch_size: 16, learning_rate: {min: 0.02, max: 0.1}}
evaluation: {tta_views: 8, extra_views: [mc_dropout, noise, fgsm], noise: 0.3, fgsm: 0.05}
"""


@pytest.fixture(scope="module")
def project(project_snapshot, tmp_path_factory):
    project = project_snapshot.copy_to(tmp_path_factory.mktemp("tuned") / "copy")
    (project.directory / "study.yaml").write_text(STUDY)
    project.run_command("run", "study.yaml")
    return project


def test_trainer_uses_tuned_values_and_full_subset(project):
    [row] = api.read_results("tuned", project.workspace).rows
    training = read_model_card(project.directory / row.model_path).training
    assert 0.05 < row.tuned["dropout"] == training.regularizers[0].strength < 0.6
    assert 0.02 < row.tuned["learning_rate"] == training.recipe.learning_rate < 0.1
    assert row.train_examples == 140
    assert row.search_seconds > 0


def test_report_shows_tuned_value(project, tmp_path):
    results = api.read_results("tuned", project.workspace)
    page = api.write_report([results], tmp_path / "report")
    assert f"dropout tuned to {results.rows[0].tuned['dropout']:.2g}" in page.read_text()


def test_tuner_subset_excludes_test_split(project):
    [row] = project.read_results("tuned")
    nodes = {node.component: node for node in api.lineage(row["cell"], project.workspace)}
    sampler = nodes["SubsetSampler"]
    assert (sampler.facts["train_examples"], sampler.facts["validation_examples"]) == (112, 28)
    assert sampler.node in nodes["Tuner"].parents
    split = SplitIndices.read(Path(sampler.outputs["subset"]))
    assert not any("test/" in split.names[index] for index in split.train + split.validation)


def test_run_scrambled_test_split_changes_neither_tuning_nor_weights(project, tmp_path):
    project = project.copy_to(tmp_path / "copy")
    [original_row] = project.read_results("tuned")
    scrambled = shutil.copytree(project.directory / "photos", project.directory / "scrambled")
    for index, path in enumerate(scrambled.glob("test/*/*.png")):
        save_image(make_random_image(index, (12, 16, 3)), path)
    project.run_command("run", "study.yaml", "--data", "scrambled", "--set", "name=scrambled")
    [row] = project.read_results()
    assert row["accuracy"] < 0.3 < original_row["accuracy"]
    assert row["tuned"] == original_row["tuned"]
    assert row["weight_norm"] == original_row["weight_norm"]


def test_eval_result_extra_views_are_distinct_slices(project):
    [row] = api.read_results("tuned", project.workspace).rows
    losses = {
        slice_key[0][1]: metrics[""][""]["log_loss"]["doubleValue"]
        for slice_key, metrics in api.eval_result(row.cell, project.workspace).slicing_metrics
        if len(slice_key) == 1
    }
    assert losses["fgsm"] > 1.3 * losses["plain"]
    assert len({round(loss, 4) for loss in losses.values()}) == 5


def test_mc_dropout_mostly_agrees_with_plain_predictions(project):
    [row] = api.read_results("tuned", project.workspace).rows
    mc_dropout_labels = load_prediction_array(row, "mc_dropout").argmax(1)
    plain_labels = load_prediction_array(row, "plain").argmax(1)
    assert np.mean(mc_dropout_labels == plain_labels) > 0.7
