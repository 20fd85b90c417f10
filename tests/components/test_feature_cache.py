"""The feature cache's entries: lookup by image hash, corruption and concurrent deletion."""

import shutil

import numpy as np
import pytest

from augreg.components.feature_cache import FEATURES_FILE, SHARD_SIZE, FeatureCache

IMAGE_COUNT = SHARD_SIZE + 10
HASHES = np.array([f"{index:032x}" for index in range(IMAGE_COUNT)], np.bytes_)
FEATURES = np.random.default_rng(0).random((IMAGE_COUNT, 2, 3), np.float32)


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(tmp_path, "key", "runtime")


@pytest.fixture
def artifact_directory(tmp_path):
    return tmp_path / "artifacts/FeatureExtractor-0/extracted/1"


def list_cached_rows(cache):
    """Return the sorted indices of the cached images, after checking their features."""
    cached_rows = []
    for rows, features in cache.iter_cached_features(HASHES):
        np.testing.assert_array_equal(features, FEATURES[rows])
        cached_rows += rows.tolist()
    return sorted(cached_rows)


def test_cache_with_overlapping_shards_yields_each_row_once(cache):
    for rows in ([5, 1, 3], [3, 2]):
        cache.write_shard(HASHES[rows], FEATURES[rows])
    assert list_cached_rows(cache) == [1, 2, 3, 5]


@pytest.mark.parametrize(("key", "runtime"), [("other", "runtime"), ("key", "other")])
def test_cache_with_other_key_or_runtime_misses(cache, tmp_path, key, runtime):
    cache.write_shard(HASHES, FEATURES)
    assert list_cached_rows(FeatureCache(tmp_path, key, runtime)) == []


@pytest.mark.parametrize("pattern", [FEATURES_FILE, "images-*"])
@pytest.mark.parametrize("size", [None, 0, 50, -1])
def test_cache_with_missing_or_truncated_file_skips_only_that_shard(cache, pattern, size):
    cache.write_shard(HASHES[1:], FEATURES[1:])
    [path] = cache.list_shards()[0].glob(pattern)
    path.unlink() if size is None else path.write_bytes(path.read_bytes()[:size])
    cache.write_shard(HASHES[:1], FEATURES[:1])
    assert list_cached_rows(cache) == [0]


def test_cache_with_shard_deleted_during_read_misses_its_remaining_rows(cache):
    cache.write_shard(HASHES, FEATURES)
    batches = cache.iter_cached_features(HASHES)
    next(batches)
    shutil.rmtree(cache.list_shards()[0])
    assert list(batches) == []


def test_write_artifact_with_unordered_batches_equals_numpy_file(cache, artifact_directory):
    batches = np.array_split(np.random.default_rng(0).permutation(IMAGE_COUNT), 3)
    cache.write_artifact(artifact_directory, HASHES, [(rows, FEATURES[rows]) for rows in batches])
    np.testing.assert_array_equal(np.load(artifact_directory / FEATURES_FILE), FEATURES)


def test_write_artifact_deletes_only_the_shards_that_it_contains(cache, artifact_directory):
    for rows in ([0, 1], [2, 3]):
        cache.write_shard(HASHES[rows], FEATURES[rows])
    cache.write_artifact(artifact_directory, HASHES[:3], cache.iter_cached_features(HASHES[:3]))
    assert len(cache.list_shards()) == 1
    assert list_cached_rows(cache) == [0, 1, 2, 3]
