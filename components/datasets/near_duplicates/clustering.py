"""Cluster miniatures into sets of near-duplicates.

No single distance threshold separates near-duplicates from distinct similar images: two handwritten
ones can be closer than a photo and its copy. So a cluster must be small, compact, and far from
every other image.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augreg.components.datasets.near_duplicates.descriptors import Floats, compute_distances
from augreg.components.datasets.near_duplicates.nearest_neighbors import Indices, find_neighbors

MAX_CLUSTER_SIZE = 24
# In a small data set, the cluster size is limited to this fraction, but not below this count.
_MAX_CLUSTER_FRACTION, _MIN_CLUSTER_SIZE_LIMIT = 0.1, 8
_MAX_DISTANCE = 0.35
_MIN_ISOLATION_RATIO = 2.5  # the nearest outside distance over a cluster's longest edge
# Descriptor distances: for candidates, for comparing miniatures, and within a dense cluster.
_SEARCH_RADIUS, _COMPARISON_RADIUS, _DENSE_CLUSTER_RADIUS = 0.35, 0.6, 0.05
_PAIRS_PER_BATCH = 512


class NearDuplicates(NamedTuple):
    """The clusters of near-duplicates, with one array element per image."""

    original: Indices  # the lowest index in the image's cluster, or its own index
    # Whether the image has so many close neighbors that its near-duplicates are undecidable.
    is_in_dense_cluster: NDArray[np.bool_]


def find_near_duplicates(miniatures: NDArray[np.float16], descriptors: Floats) -> NearDuplicates:
    """Cluster the images.

    Args:
        miniatures: One row of `pack_miniatures` per image.
        descriptors: One row of `compute_descriptors` per image.
    """
    image_count = len(miniatures)
    max_size = min(
        MAX_CLUSTER_SIZE, max(_MIN_CLUSTER_SIZE_LIMIT, int(_MAX_CLUSTER_FRACTION * image_count))
    )
    query_indices, neighbor_indices, neighbor_distances = find_neighbors(
        descriptors, max_size, _SEARCH_RADIUS
    )
    is_isolated = neighbor_distances[:, 0] * _MIN_ISOLATION_RATIO <= neighbor_distances[:, -1]
    row, column = np.nonzero(is_isolated[:, None] & (neighbor_distances < _COMPARISON_RADIUS))
    pairs = np.sort(np.stack([query_indices[row], neighbor_indices[row, column]], axis=1))
    pairs = np.stack(
        np.divmod(np.unique(pairs[:, 0] * image_count + pairs[:, 1]), image_count), axis=1
    )
    batches = np.array_split(pairs, 1 + len(pairs) // _PAIRS_PER_BATCH)
    pair_distances = np.concatenate([compute_distances(*miniatures[batch.T]) for batch in batches])
    non_isolated = set(query_indices[~is_isolated].tolist())
    original = np.arange(image_count)
    for members in _find_isolated_clusters(pairs, pair_distances, max_size):
        if non_isolated.isdisjoint(members):
            original[members] = min(members)
    is_in_dense_cluster = np.zeros(image_count, bool)
    is_in_dense_cluster[query_indices] = neighbor_distances[:, -1] < _DENSE_CLUSTER_RADIUS
    return NearDuplicates(original, is_in_dense_cluster)


def _find_isolated_clusters(
    pairs: Indices, pair_distances: Floats, max_size: int
) -> list[list[int]]:
    """Run single-linkage clustering, and return the small, compact and isolated clusters.

    A cluster qualifies if its longest edge is at most min(_MAX_DISTANCE, d / _MIN_ISOLATION_RATIO),
    where d is the distance to the nearest other image. A later cluster may contain earlier ones.
    """
    order = np.argsort(pair_distances, kind="stable")[
        : (pair_distances < _MIN_ISOLATION_RATIO * _MAX_DISTANCE).sum()
    ]
    cluster_by_image = {image: _Cluster([image], 0.0) for image in pairs[order].ravel().tolist()}
    isolated = []

    def record_if_isolated(cluster: _Cluster, outside_distance: float) -> None:
        is_compact = cluster.longest_edge <= min(
            _MAX_DISTANCE, outside_distance / _MIN_ISOLATION_RATIO
        )
        if is_compact and 1 < len(cluster.members) <= max_size:
            isolated.append(cluster.members.copy())

    for (first, second), distance in zip(
        pairs[order].tolist(), pair_distances[order].tolist(), strict=True
    ):
        if cluster_by_image[first] is not cluster_by_image[second]:
            small, large = sorted(
                (cluster_by_image[first], cluster_by_image[second]),
                key=lambda candidate: len(candidate.members),
            )
            record_if_isolated(small, distance)
            record_if_isolated(large, distance)
            large.members += small.members
            large.longest_edge = distance
            cluster_by_image.update(dict.fromkeys(small.members, large))
    for cluster in dict.fromkeys(cluster_by_image.values()):
        record_if_isolated(cluster, np.inf)
    return isolated


class _Cluster:
    def __init__(self, members: list[int], longest_edge: float) -> None:
        self.members = members
        self.longest_edge = longest_edge  # in its minimum spanning tree
