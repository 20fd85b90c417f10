"""Exact nearest neighbors of unit vectors, and the spanning tree of the neighbor graph.

Distances are cosine distances. Time is quadratic in the vector count, and memory is linear.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

# The floor of all distances. It exceeds float32 rounding errors, and SciPy drops edges of weight 0.
_MIN_DISTANCE = 1e-5
_COSINES_PER_BATCH = 2**23


class Neighbors(NamedTuple):
    """The nearest neighbors of N vectors, nearest first, as arrays of shape (N, neighbor count)."""

    indices: Indices
    distances: Floats


def find_nearest_neighbors(vectors: Floats, neighbor_count: int) -> Neighbors:
    """Return the `neighbor_count` nearest other rows of each row of `vectors`."""
    indices = np.empty((len(vectors), neighbor_count), np.int64)
    distances = np.empty(indices.shape, np.float32)
    for rows in _iter_batches(np.arange(len(vectors)), len(vectors)):
        cosines = vectors[rows] @ vectors.T
        cosines[np.arange(len(rows)), rows] = -np.inf
        columns = np.argpartition(cosines, -neighbor_count, axis=1)[:, -neighbor_count:]
        nearest_cosines = np.take_along_axis(cosines, columns, 1)
        order = np.argsort(-nearest_cosines, axis=1, kind="stable")
        indices[rows] = np.take_along_axis(columns, order, 1)
        distances[rows] = 1 - np.take_along_axis(nearest_cosines, order, 1)
    return Neighbors(indices, np.maximum(distances, np.float32(_MIN_DISTANCE)))


def list_spanning_edges(vectors: Floats, neighbors: Neighbors) -> list[tuple[float, int, int]]:
    """Return the sorted (distance, row, row) edges of a spanning tree of `vectors`.

    It is the minimum spanning tree of the neighbor graph, after adding the shortest edge between
    each two connected components.
    """
    row_count, neighbor_count = neighbors.indices.shape
    endpoints = np.repeat(np.arange(row_count), neighbor_count), neighbors.indices.ravel()
    graph = coo_array((neighbors.distances.ravel(), endpoints), (row_count, row_count))
    component_count, components = connected_components(graph, directed=False)
    if component_count > 1:
        graph = graph + _connect_components(vectors, components)
    tree = minimum_spanning_tree(graph).tocoo()
    return sorted(zip(tree.data.tolist(), tree.row.tolist(), tree.col.tolist(), strict=True))


def _connect_components(vectors: Floats, components: Indices) -> coo_array:
    """Return a graph with the shortest edge between each two of `components`."""
    order = np.argsort(components, kind="stable")
    _, starts = np.unique(components[order], return_index=True)
    sorted_vectors, closest_rows, max_cosines = vectors[order], [], []
    for members in np.split(order, starts[1:]):
        cosines = np.concatenate(
            [
                np.maximum.reduceat(vectors[rows] @ sorted_vectors.T, starts, axis=1)
                for rows in _iter_batches(members, len(vectors))
            ]
        )
        closest_rows.append(members[cosines.argmax(0)])
        max_cosines.append(cosines.max(0))
    first, second = np.triu_indices(len(starts), 1)
    closest = np.array(closest_rows)  # [a, b] is the row of component a that is closest to b
    distances = np.maximum(1 - np.array(max_cosines)[first, second], _MIN_DISTANCE)
    endpoints = closest[first, second], closest[second, first]
    return coo_array((distances, endpoints), (len(vectors), len(vectors)))


def _iter_batches(rows: Indices, column_count: int) -> Iterator[Indices]:
    batch_size = max(1, _COSINES_PER_BATCH // column_count)
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
