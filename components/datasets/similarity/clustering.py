"""Cluster embeddings into similarity groups. docs/leakage.md has the method and its evidence.

No absolute distance separates two photos of one object from photos of two similar objects, so each
rule compares a distance with the distances around it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from augreg.components.datasets.similarity.neighbor_graph import (
    Floats,
    Indices,
    Neighbors,
    find_nearest_neighbors,
    list_spanning_edges,
)

_MAX_DIMENSION = 256
_NEIGHBOR_COUNT = 30
_MIN_BACKGROUND_RANK = 8  # unless the classes are smaller
# An edge's maximum distance over the background distance. The first pass uses the minimum. In the
# second it rises with the fraction of images that the first has grouped.
_MIN_LINK_RATIO, _MAX_LINK_RATIO = 0.5, 0.65
_MAX_LINKED_SIZE = 100
# A cluster's longest edge over its distance to the nearest other image: up to `_MAX_LINKED_SIZE`
# images, above that, and above `_Guard.max_isolated_size`.
_ISOLATION_RATIO, _LARGE_ISOLATION_RATIO, _STRICT_ISOLATION_RATIO = 0.6, 0.4, 0.25
_WHITENING_SHRINKAGE = 0.002  # as a fraction of the total variance within groups
# Above this cosine distance of uncentered embeddings, an edge is weak: distinct objects of one
# class can be as close. Weak edges may always form groups of `_MIN_WEAK_SIZE_LIMIT` images.
_WEAK_DISTANCE, _MIN_WEAK_SIZE_LIMIT = 0.15, 6


class _Guard:
    """The limits that keep a group from absorbing a class.

    Attributes:
        background_rank: The rank of the neighbor that gives an image's background distance.
        max_linked_size: The maximum size of a group of close neighbors.
        max_isolated_size: The size above which a cluster must be strictly isolated.
        max_weak_size: The maximum size of a group that depends on weak edges.
    """

    def __init__(self, embeddings: NDArray[np.floating], class_sizes: Sequence[int]) -> None:
        self._directions = _normalize_rows(embeddings.astype(np.float32, copy=False))
        min_size = min((size for size in class_sizes if size > _MIN_WEAK_SIZE_LIMIT), default=0)
        mean_size = float(np.mean(class_sizes))
        self.max_isolated_size = max(2, int(0.75 * mean_size))
        half_size = max(int(mean_size / 2), min(self.max_isolated_size, _MIN_BACKGROUND_RANK))
        self.max_linked_size = min(half_size, _MAX_LINKED_SIZE)
        self.background_rank = min(half_size, _NEIGHBOR_COUNT)
        self.max_weak_size = max(min_size // 2, _MIN_WEAK_SIZE_LIMIT)

    def get_isolation_ratio(self, size: int) -> float:
        """Return the limit for a cluster of `size` images. A larger one needs a wider gap."""
        if size > self.max_isolated_size:
            return _STRICT_ISOLATION_RATIO
        return _LARGE_ISOLATION_RATIO if size > _MAX_LINKED_SIZE else _ISOLATION_RATIO

    def is_weak_edge(self, first: int, second: int) -> bool:
        """Return whether the images `first` and `second` are further than `_WEAK_DISTANCE`."""
        return bool(1 - self._directions[first] @ self._directions[second] > _WEAK_DISTANCE)


def find_similarity_groups(embeddings: NDArray[np.floating], class_sizes: Sequence[int]) -> Indices:
    """Return a group index per image, which is equal among the images of one object.

    The first pass finds the evident groups. Their variance shows how the images of one object
    differ in this data set, for example by exposure or rotation. The second pass discounts those
    directions, and so finds the siblings that differ most. The more images have an evident
    sibling, the more probable is a doubtful one, so the second pass is less strict.

    Args:
        embeddings: A finite array of shape (images, D).
        class_sizes: The image count of each class, in any order. It limits the size of groups.
    """
    if len(embeddings) < 3:
        return np.arange(len(embeddings))
    guard, vectors = _Guard(embeddings, class_sizes), _project_to_principal_components(embeddings)
    seed_groups = _cluster_vectors(vectors, _MIN_LINK_RATIO, guard)
    grouped_fraction = float(np.mean(np.bincount(seed_groups)[seed_groups] > 1))
    link_ratio = _MIN_LINK_RATIO + grouped_fraction * (_MAX_LINK_RATIO - _MIN_LINK_RATIO)
    return _cluster_vectors(_whiten_within_groups(vectors, seed_groups), link_ratio, guard)


def _project_to_principal_components(embeddings: NDArray[np.floating]) -> Floats:
    """Return centered unit vectors of at most `_MAX_DIMENSION` columns."""
    centered = (embeddings - embeddings.mean(0)).astype(np.float32, copy=False)
    if centered.shape[1] > _MAX_DIMENSION:
        centered = centered @ np.linalg.eigh(centered.T @ centered)[1][:, -_MAX_DIMENSION:]
    return _normalize_rows(centered)


def _whiten_within_groups(vectors: Floats, groups: Indices) -> Floats:
    """Whiten `vectors` by their covariance within `groups` (Mikolajczyk and Matas, 2007)."""
    sums = np.zeros((groups.max() + 1, vectors.shape[1]))
    np.add.at(sums, groups, vectors)
    residuals = vectors - (sums / np.bincount(groups)[:, None])[groups]
    variances, directions = np.linalg.eigh(residuals.T @ residuals)
    # The constant makes this a rotation if the groups have no variance.
    scales = np.sqrt(variances + _WHITENING_SHRINKAGE * variances.sum() + 1e-6)
    return _normalize_rows(vectors @ (directions / scales).astype(np.float32))


def _normalize_rows(vectors: Floats) -> Floats:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, np.finfo(np.float32).tiny))


def _cluster_vectors(vectors: Floats, link_ratio: float, guard: _Guard) -> Indices:
    """Return the group index of each row, from the union of both rules."""
    neighbors = find_nearest_neighbors(vectors, min(_NEIGHBOR_COUNT, len(vectors) - 1))
    clusters = _link_close_neighbors(vectors, neighbors, link_ratio, guard)
    for first, *others in _find_isolated_clusters(vectors, neighbors, guard):
        for other in others:
            clusters.merge(first, other)
    return np.unique([clusters[row] for row in range(len(vectors))], return_inverse=True)[1]


def _link_close_neighbors(
    vectors: Floats, neighbors: Neighbors, link_ratio: float, guard: _Guard
) -> DisjointSet:
    """Merge images whose distance is below `link_ratio` times the background distance of both.

    An image's background distance is that to its neighbor of rank `guard.background_rank`. Edges
    are taken by ascending ratio. To stop chains, an edge is skipped if the mean distance between
    its two clusters exceeds the mean background distance of either, or if they are too large.
    """
    backgrounds = neighbors.distances[:, guard.background_rank - 1]
    ratios = neighbors.distances / np.minimum(backgrounds[:, None], backgrounds[neighbors.indices])
    rows, ranks = np.nonzero(ratios < link_ratio)
    edges = np.stack([rows, neighbors.indices[rows, ranks]], axis=1)
    clusters = DisjointSet(range(len(vectors)))
    vector_sums, background_sums = vectors.copy(), backgrounds.copy()  # by cluster root
    for edge in edges[np.argsort(ratios[rows, ranks], kind="stable")].tolist():
        first, second = clusters[edge[0]], clusters[edge[1]]
        if first == second:
            continue
        first_size, second_size = clusters.subset_size(first), clusters.subset_size(second)
        size = first_size + second_size
        if size > guard.max_linked_size or (
            size > guard.max_weak_size and guard.is_weak_edge(*edge)
        ):
            continue
        mean_distance = 1 - vector_sums[first] @ vector_sums[second] / (first_size * second_size)
        background = min(background_sums[first] / first_size, background_sums[second] / second_size)
        if mean_distance <= background:
            clusters.merge(first, second)
            vector_sums[clusters[first]] = vector_sums[first] + vector_sums[second]
            background_sums[clusters[first]] = background_sums[first] + background_sums[second]
    return clusters


def _find_isolated_clusters(vectors: Floats, neighbors: Neighbors, guard: _Guard) -> list[set[int]]:
    """Return the single-linkage clusters that a gap separates from all other images.

    This finds groups that exceed the background rank, such as the frames of a video. A chain
    through a class has no such gap, and a class that has one consists mostly of weak edges. A later
    cluster may contain earlier ones.
    """
    clusters, isolated = DisjointSet(range(len(vectors))), []
    longest_edges, weak_counts = dict[int, float](), Counter[int]()  # by cluster root
    for distance, first, second in list_spanning_edges(vectors, neighbors):
        roots = clusters[first], clusters[second]
        for root in roots:
            size = clusters.subset_size(root)
            max_ratio = guard.get_isolation_ratio(size)
            may_be_class = size > guard.max_weak_size and 2 * weak_counts[root] > size
            if longest_edges.get(root, np.inf) <= max_ratio * distance and not may_be_class:
                isolated.append(clusters.subset(root))
        weak_count = sum(weak_counts[root] for root in roots) + guard.is_weak_edge(first, second)
        clusters.merge(first, second)
        longest_edges[clusters[first]], weak_counts[clusters[first]] = distance, weak_count
    return isolated
