"""Similarity groups of synthetic embeddings, and their partition into splits."""

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from augreg.components.datasets.similarity import neighbor_graph, partition
from augreg.components.datasets.similarity.clustering import find_similarity_groups
from augreg.schemas.errors import InputError
from augreg.schemas.records.similarity import GroupingConfig

DIMENSION = 300  # above the projection's limit
FOLDS = GroupingConfig(column_count=None, test_percent=None, fold_count=5)
HELD_OUT = GroupingConfig(column_count=None, test_percent=20, fold_count=None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_clusters(rng, sizes, std):
    """Return embeddings around one random center per size, and the index of each row's center."""
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    centers = rng.normal(size=(len(sizes), DIMENSION))
    return centers[clusters] + rng.normal(0, std, (len(clusters), DIMENSION)), clusters


def make_drift(rng, frame_count, correlation):
    """Return a stationary autoregressive sequence of embeddings."""
    frames = [rng.normal(size=DIMENSION)]
    for noise in rng.normal(0, np.sqrt(1 - correlation**2), (frame_count - 1, DIMENSION)):
        frames.append(correlation * frames[-1] + noise)
    return np.array(frames)


def assert_same_partition(actual, expected):
    np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


def test_find_nearest_neighbors_in_batches_matches_scipy(rng, monkeypatch):
    monkeypatch.setattr(neighbor_graph, "_COSINES_PER_BATCH", 700)
    vectors = rng.normal(size=(100, 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    distances = cdist(vectors, vectors, "cosine")
    neighbors = neighbor_graph.find_nearest_neighbors(vectors.astype(np.float32), 5)
    np.testing.assert_array_equal(neighbors.indices, distances.argsort(1)[:, 1:6])
    np.testing.assert_allclose(neighbors.distances, np.sort(distances)[:, 1:6], atol=1e-6)


def test_list_spanning_edges_disconnected_neighbor_graph_matches_scipy(rng):
    vectors = rng.permutation(make_clusters(rng, [12] * 5, 0.3)[0]).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    neighbors = neighbor_graph.find_nearest_neighbors(vectors, 11)
    edges = neighbor_graph.list_spanning_edges(vectors, neighbors)
    tree = minimum_spanning_tree(np.triu(cdist(vectors, vectors, "cosine"), 1)).tocoo()
    assert {frozenset(edge[1:]) for edge in edges} == set(
        map(frozenset, zip(tree.row, tree.col, strict=True))
    )


@pytest.mark.parametrize(
    ("sizes", "class_count"),
    [([6] * 30 + [1] * 120, 3), ([4] * 10, 2), ([6] * 7, 4), ([50] * 8, 2), ([200] + [1] * 100, 3)],
    ids=["bursts", "40 images", "small classes", "large bursts", "static video"],
)
def test_find_similarity_groups_recovers_true_groups(rng, sizes, class_count):
    embeddings, expected = make_clusters(rng, sizes, 0.2)
    class_sizes = [len(embeddings) // class_count] * class_count
    assert_same_partition(find_similarity_groups(embeddings, class_sizes), expected)


def test_find_similarity_groups_slow_video_is_one_group(rng):
    embeddings = np.concatenate([make_drift(rng, 200, 0.98), rng.normal(size=(200, DIMENSION))])
    groups = find_similarity_groups(embeddings, [100] * 4)
    assert_same_partition(groups, np.maximum(np.arange(400), 199))


def test_find_similarity_groups_large_mode_with_narrow_gap_is_not_one_group(rng):
    mode, others = rng.normal(size=(150, 128)), rng.normal(size=(650, 128))
    embeddings = 10 + np.concatenate([mode + 1.3 * rng.normal(size=128), others])
    assert np.bincount(find_similarity_groups(embeddings, [400, 400])).max() < 100


def test_find_similarity_groups_shared_nuisance_direction_is_discounted(rng):
    embeddings, expected = make_clusters(rng, [6] * 60, 0.1)
    exposures = np.tile([0, 0.3, 0.6, 0.9, 1.2, 2.6], 60)
    embeddings += exposures[:, None] * rng.normal(size=DIMENSION)
    assert_same_partition(find_similarity_groups(embeddings, [180] * 2), expected)


@pytest.mark.parametrize("class_sizes", [[20, 20], [12] * 10, [200, 200]])
def test_find_similarity_groups_distinct_images_stay_separate(rng, class_sizes):
    embeddings, _ = make_clusters(rng, class_sizes, 0.8)
    assert len(set(find_similarity_groups(embeddings, class_sizes))) == len(embeddings)


def test_find_similarity_groups_rare_distinct_class_is_not_absorbed(rng):
    embeddings, labels = make_clusters(rng, [100, 100, 20], 0.6)
    groups = find_similarity_groups(embeddings, [100, 100, 20])
    assert np.bincount(groups[labels == 2]).max() <= 10


def test_find_similarity_groups_chain_through_class_is_cut(rng):
    embeddings = np.concatenate([make_drift(rng, 200, 0.6) for _ in range(2)])
    assert np.bincount(find_similarity_groups(embeddings, [200, 200])).max() < 200 / 4


@pytest.mark.parametrize("image_count", [1, 2, 3, 50])
def test_find_similarity_groups_equal_embeddings_raise_no_floating_point_error(image_count):
    with np.errstate(divide="raise", invalid="raise"):
        groups = find_similarity_groups(np.ones((image_count, 4)), [image_count])
    assert groups.shape == (image_count,)


def test_join_groups_merges_transitively_and_keeps_other_hashes():
    joined = partition.join_groups(np.array([7, 7, 5, 9, 3]), np.array([0, 1, 1, 2, 3]))
    assert joined.tolist() == [5, 5, 5, 9, 3]


def test_assign_test_split_merged_groups_hold_out_requested_percent(rng):
    groups = partition.join_groups(rng.integers(2**63, size=8000), np.arange(8000) // 8)
    labels = np.arange(8000) // 4000
    is_test = partition.assign_test_split(labels, groups, np.zeros(8000, bool), HELD_OUT)
    assert not set(groups[is_test]) & set(groups[~is_test])
    assert is_test.mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("groups", "config"),
    [([0, 0, 0, 1, 1, 1], HELD_OUT), ([0, 0, 0, 1, 2, 3], HELD_OUT), ([0, 0, 1, 2, 2, 3], FOLDS)],
)
def test_check_group_counts_too_few_groups_raises(groups, config):
    with pytest.raises(InputError, match=r"data\.similarity_groups"):
        partition.check_group_counts(np.repeat([0, 1], 3), np.array(groups), "ab", config)


def test_summarize_groups_names_class_that_one_group_dominates():
    labels, groups = np.repeat([0, 1, 2], [4, 4, 1]), np.array([0, 0, 0, 1, 2, 2, 3, 4, 5])
    summary = partition.summarize_groups(labels, groups, groups == 2, 3)
    assert summary.dominated_classes == (0,)
    assert (summary.grouped_image_count, summary.group_count, summary.max_group_size) == (5, 2, 3)
    assert (summary.train_counts, summary.test_counts) == ((4, 2, 1), (0, 2, 0))
