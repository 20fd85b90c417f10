"""Similarity groups as a step of the graph: keys, splits, statistics and the verdict."""

import json
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from augreg.pipeline import api
from augreg.pipeline.analysis.similarity import list_similarity_groups
from augreg.pipeline.fingerprint import cache_keys
from augreg.pipeline.storage.predictions import load_image_names, load_prediction_array
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.errors import InputError
from augreg.schemas.records.similarity import SkipReason
from augreg.schemas.records.split_indices import SplitIndices
from augreg.schemas.study.config import Study
from tests.helpers import Project, save_image
from tests.models import tiny_backbones

STUDY = """\
name: bursts
data: {source: photos, twins: identical}
networks:
  mine: {kind: pretrained, source: weights}
grid: {network: mine}
training: {batch_size: 16, learning_rate: 0.03}
"""
OBJECT_COUNT, SHOT_COUNT = 40, 4


def write_bursts(directory, get_split=lambda object_id, shot: "", object_count=OBJECT_COUNT):
    """Write noisy 48x48 shots of objects, as `<object id>-<shot>.png`. Class b is redder."""
    rng = np.random.default_rng(0)
    for object_id in range(object_count):
        blocks = rng.uniform(20, 170, (3, 3, 3)) + np.array([70 * (object_id % 2), 0, 0])
        pixels = np.array(Image.fromarray(blocks.astype(np.uint8)).resize((48, 48), Image.NEAREST))
        for shot in range(SHOT_COUNT):
            noisy = (pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
            split_directory = directory / get_split(object_id, shot)
            save_image(noisy, split_directory / "ab"[object_id % 2] / f"{object_id}-{shot}.png")


def parse_object_id(name):
    return int(name.rpartition("/")[2].partition("-")[0])


def create_project(directory, **options):
    write_bursts(directory / "photos", **options)
    tiny_backbones.write_dinov2(directory / "weights")
    (directory / "study.yaml").write_text(STUDY)
    return Project(directory)


def run_study(project, *settings):
    project.run_command("run", "study.yaml", *(f"--set={setting}" for setting in settings))
    return api.read_results(workspace=project.workspace)


def read_object_ids(results, planned):
    """Return the ids of the objects in each split of a cell."""
    indices = SplitIndices.read(results.finished[planned.subset]["subset"].path)
    return {
        split: {parse_object_id(indices.names[index]) for index in getattr(indices, split)}
        for split in ("train", "validation", "test")
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return create_project(tmp_path_factory.mktemp("bursts"))


@pytest.fixture(scope="module")
def held_out_results(project):
    return run_study(project)


@pytest.fixture
def resolve(project):
    def resolve_grid(grid, may_download=False, **data):
        data = {"source": str(project.directory / "photos")} | data
        study = Study.model_validate({"name": "a", "data": data, "grid": grid})
        workspace = Workspace(project.directory / "resolved")
        return cache_keys.resolve_study(study, workspace, may_download=may_download)

    return resolve_grid


@pytest.mark.parametrize(
    ("network", "data", "expected"),
    [
        ("dinov2-small", {}, True),
        ("resnet18", {}, True),
        ("quick", {}, False),
        ("quick", {"similarity_groups": True}, True),
        ("dinov2-small", {"similarity_groups": False}, False),
        ("dinov2-small", {"group": r"(\d+)-"}, False),
        ("dinov2-small", {"group": r"(\d+)-", "similarity_groups": True}, True),
    ],
)
def test_resolve_study_setting_or_default_decides_grouping(resolve, network, data, expected):
    record = resolve({"network": network}, **data)
    assert bool(record.nodes.grouper) == bool(record.nodes.embeddings) == expected


def test_resolve_study_frozen_network_shares_plain_features(resolve):
    record = resolve({"network": ["quick", "dinov2-small"]})
    assert [*record.nodes.embeddings.values()] == [record.cells[1].features["plain_features"]]


def test_resolve_study_grid_order_does_not_change_groups(resolve):
    first, second = (
        resolve({"network": "dinov2-small", "image_size": sizes}) for sizes in ([28, 42], [42, 28])
    )
    assert first.nodes.grouper == second.nodes.grouper


def test_resolve_study_grouping_changes_subset_but_not_data_keys(resolve):
    off, on = (resolve({"network": "quick"}, similarity_groups=value) for value in (False, True))
    assert (off.nodes.transform, off.manifest) == (on.nodes.transform, on.manifest)
    assert off.cells[0].subset != on.cells[0].subset


def test_resolve_study_small_images_skips_grouping(resolve):
    record = resolve({"network": "dinov2-small"}, image_size=32)
    assert (record.nodes.grouper, record.similarity_skip_reason) == (None, SkipReason.SMALL_IMAGES)


def test_resolve_study_failed_download_skips_grouping(resolve, monkeypatch):
    def raise_download_error(_):
        raise InputError("offline")

    monkeypatch.setattr(cache_keys, "fetch_weights", raise_download_error)
    record = resolve({"network": "quick"}, may_download=True, similarity_groups=True)
    assert record.similarity_skip_reason is SkipReason.WEIGHTS_UNAVAILABLE
    assert record.cells == resolve({"network": "quick"}).cells


@pytest.mark.slow
def test_run_without_folds_holds_out_whole_objects(held_out_results):
    object_ids = read_object_ids(held_out_results, held_out_results.record.cells[0])
    assert object_ids["test"]
    assert object_ids["test"] == set(range(OBJECT_COUNT)) - object_ids["train"]


@pytest.mark.slow
def test_results_without_folds_count_regrouped_test_split(held_out_results):
    [row] = held_out_results.rows
    labels = load_prediction_array(row, "labels")
    assert row.test_examples == len(labels)
    assert held_out_results.record.data.test_counts == tuple(np.bincount(labels))


@pytest.mark.slow
def test_predictions_have_one_unit_per_object(held_out_results):
    [row] = held_out_results.rows
    units_by_object = defaultdict(set)
    for name, unit in zip(
        load_image_names([row]), load_prediction_array(row, "units"), strict=True
    ):
        units_by_object[parse_object_id(name)].add(unit)
    assert {len(units) for units in units_by_object.values()} == {1}


@pytest.mark.slow
def test_verdict_json_counts_match_listed_groups(held_out_results):
    fields = held_out_results.verdict().as_json()["similarity_groups"]
    sizes = [len(group.names) for group in list_similarity_groups(held_out_results)]
    assert fields["grouped_image_count"] == sum(sizes) == OBJECT_COUNT * SHOT_COUNT
    assert (fields["group_count"], fields["max_group_size"]) == (len(sizes), sizes[0])


@pytest.mark.slow
def test_run_with_folds_subset_and_validation_divides_no_object(project):
    settings = "data.folds=2", "grid.train_percent=80", "grid.regularization=early-stopping"
    results = run_study(project, *settings)
    for planned in results.record.cells:
        splits = read_object_ids(results, planned).values()
        assert all(splits)
        assert sum(map(len, splits)) == len(set.union(*splits))


@pytest.mark.slow
def test_verdict_own_split_scores_test_images_without_sibling(tmp_path):
    def get_split(object_id, shot):
        return "test" if object_id >= 30 or (object_id < 10 and shot == 0) else "train"

    project = create_project(tmp_path, get_split=get_split)
    results = run_study(project)
    fields = json.loads(project.run_command("verdict", "--json").stdout)["similarity_groups"]

    [row] = results.rows
    names, groups = load_image_names([row]), list_similarity_groups(results)
    leaked_names = {name for group in groups if group.crosses_user_split for name in group.names}
    has_sibling = np.isin(names, list(leaked_names))
    is_correct = load_prediction_array(row, "plain").argmax(1) == load_prediction_array(
        row, "labels"
    )
    assert (row.train_examples, row.test_examples) == (110, 50)
    assert has_sibling[[parse_object_id(name) < 10 for name in names]].all()
    assert fields["test_split"]["sibling_image_count"] == has_sibling.sum()
    assert fields["test_split"]["score"] == pytest.approx(is_correct[~has_sibling].mean())


@pytest.mark.slow
def test_run_fewer_groups_than_folds_fails_before_training(tmp_path):
    project = create_project(tmp_path, object_count=8)
    process = project.run_command("run", "study.yaml", "--set", "data.folds=10", status=2)
    assert "data.similarity_groups" in process.stderr
    assert project.count_completed_executions("Trainer") == 0
