"""A run reuses cached features, recomputes lost ones, and fails if it cannot."""

import shutil
from unittest import mock

import numpy as np
import pytest

from augreg.components import feature_extractor
from augreg.components.feature_cache import FEATURES_FILE, FeatureCache
from augreg.models import feature_extraction
from augreg.models.graph_cache import clear_graph_caches
from augreg.pipeline import api
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.planning.cached_features import count_cached_images
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.study_versions import list_readable_versions
from tests.helpers import Project, make_random_image, save_image
from tests.models import tiny_backbones

pytestmark = pytest.mark.slow

# A cell id that contains all of this name is too long for a directory name.
DATA_NAME = "x" * 230
IMAGE_COUNT = 40
EXTRACTION_COUNT = 2  # unaugmented, and for TTA
STUDY = f"""\
data: {{source: {DATA_NAME}}}
networks:
  mine: {{kind: pretrained, source: WEIGHTS}}
grid: {{network: mine}}
training: {{epochs: 1}}
evaluation: {{tta_views: 1}}
"""


@pytest.fixture(scope="module")
def linear_probe_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("features"))
    for index in range(IMAGE_COUNT):
        save_image(
            make_random_image(index),
            project.directory / DATA_NAME / "ab"[index % 2] / f"{index}.png",
        )
    # The weights' path is part of the cache keys, so copies of the project must share it.
    weights = tiny_backbones.write_dinov2(tmp_path_factory.mktemp("weights"))
    (project.directory / "study.yaml").write_text(STUDY.replace("WEIGHTS", str(weights)))
    project.run_command("run", "study.yaml")
    return project


@pytest.fixture
def project(linear_probe_project, tmp_path):
    return linear_probe_project.copy_to(tmp_path / "copy")


@pytest.fixture
def extracted_counts(monkeypatch):
    """The number of images that each call has passed to a backbone."""
    counts, extract_features = [], feature_extraction.Extractor.extract_features

    def count_images(extractor, images):
        counts.append(len(images))
        return extract_features(extractor, images)

    monkeypatch.setattr(feature_extraction.Extractor, "extract_features", count_images)
    return counts


def read_features(project):
    """Return the bytes of each FeatureExtractor's output, by node id."""
    paths = project.workspace.glob(f"artifacts/FeatureExtractor-*/*/*/{FEATURES_FILE}")
    return {path.parents[2].name: path.read_bytes() for path in paths}


def delete_features(project):
    """Delete one FeatureExtractor's output, and return its node id."""
    directory = min(project.workspace.glob("artifacts/FeatureExtractor-*"))
    shutil.rmtree(directory)
    return directory.name


def change_label(project):
    data = project.directory / DATA_NAME
    (data / "a/0.png").rename(data / "b/0.png")


def interrupt_extraction(project):
    """Run the study until an extraction has stored one shard of 16 images."""
    write_shard = FeatureCache.write_shard

    def write_and_fail(*arguments):
        write_shard(*arguments)
        raise RuntimeError("interrupted")

    with (
        mock.patch.object(feature_extractor, "SHARD_SIZE", 16),
        mock.patch.object(FeatureCache, "write_shard", write_and_fail),
    ):
        return project.run_command("run", "study.yaml", status=1)


def test_run_with_long_data_name_finishes(linear_probe_project):
    assert [row["status"] for row in linear_probe_project.read_results()] == ["done"]


def test_run_with_changed_label_builds_no_backbone(project, monkeypatch):
    change_label(project)
    clear_graph_caches()
    monkeypatch.setattr(feature_extraction, "build_backbone", mock.Mock(side_effect=RuntimeError))
    project.run_command("run", "study.yaml")
    assert len(read_features(project)) == 2 * EXTRACTION_COUNT


def test_run_with_changed_image_extracts_only_it_and_equals_new_workspace(
    project, extracted_counts, tmp_path
):
    change_label(project)
    save_image(make_random_image(1000), project.directory / DATA_NAME / "b/1.png")
    project.run_command("run", "study.yaml")
    assert extracted_counts == [1] * EXTRACTION_COUNT

    reference = project.copy_to(tmp_path / "reference")
    shutil.rmtree(reference.workspace)
    reference.run_command("run", "study.yaml")
    assert read_features(reference).items() < read_features(project).items()
    [actual], [expected] = project.read_results(), reference.read_results()
    for name in ("accuracy", "log_loss", "log_loss_tta", "weight_norm"):
        assert actual[name] == expected[name]


def test_plan_counts_unchanged_images_as_cached(project):
    change_label(project)
    save_image(make_random_image(1000), project.directory / DATA_NAME / "b/new.png")
    workspace = api.Workspace(project.workspace)
    store = Store(workspace)
    record = resolve_study(api.load_study(project.directory / "study.yaml"), workspace)
    old_records = [version.load() for version in list_readable_versions(store)]
    counts = count_cached_images(record, old_records, store.read_finished_nodes(), workspace.root)
    assert list(counts.values()) == [IMAGE_COUNT] * EXTRACTION_COUNT


def test_plan_with_cached_features_is_shorter_than_in_new_workspace(project, tmp_path):
    change_label(project)
    study = api.load_study(project.directory / "study.yaml")
    assert api.plan(study, project.workspace).seconds < api.plan(study, tmp_path / "new").seconds


def test_run_with_other_input_size_extracts_all_images(project, extracted_counts):
    project.run_command("run", "study.yaml", "--set", "grid.image_size=4")
    assert extracted_counts == [IMAGE_COUNT] * EXTRACTION_COUNT


def test_run_after_interruption_and_clean_resumes_from_shard(project, extracted_counts):
    expected = read_features(project)
    delete_features(project)
    interrupt_extraction(project)
    api.clean(project.workspace, confirm=lambda _: True)
    project.run_command("run", "study.yaml")
    assert extracted_counts == [IMAGE_COUNT, IMAGE_COUNT - 16]
    assert read_features(project) == expected


def test_run_with_failed_node_of_scored_cell_names_it_and_fails(project):
    node_id = delete_features(project)
    assert node_id in interrupt_extraction(project).stderr


def test_clean_removes_shards_that_no_unfinished_extraction_needs(project):
    cache = FeatureCache(project.workspace, "unused", "runtime")
    cache.write_shard(np.array([b"a"]), np.ones((1, 1, 4), np.float32))
    api.clean(project.workspace, confirm=lambda _: True)
    assert not cache.list_shards()
