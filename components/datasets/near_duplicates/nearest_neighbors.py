"""Find approximate nearest neighbors among unit vectors, in about linear time.

A random projection tree splits the vectors recursively at the median of a random direction, and
vectors are compared only within a leaf. Close vectors are in the same leaf in most trees (Dasgupta
and Freund, 2008). A small set fits in one leaf, and is searched exactly.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

_MIN_LEAF_SIZE = 64
# The comparisons per tree below which leaves are not split, and the maximum per batch.
_COMPARISON_BUDGET = 2**23
_BATCH_COMPARISONS = 2**19
_DISTANCE_RESOLUTION = 1000  # quantization steps per unit of distance
_NO_NEIGHBOR = np.iinfo(np.int64).max


def find_neighbors(
    vectors: Floats, neighbor_count: int, radius: float, *, tree_count: int = 5
) -> tuple[Indices, Indices, Floats]:
    """Find the nearest neighbors of each vector that has a neighbor within `radius`.

    Returns:
        The indices (M,) of those vectors, then the indices (M, neighbor_count) of their neighbors
            and the Euclidean distances to them, nearest first. A missing neighbor has distance
            infinity.
    """
    best_codes = np.full((len(vectors), neighbor_count), _NO_NEIGHBOR)
    for members, cosines in _iter_leaf_batches(vectors, tree_count):
        leaf, row = np.nonzero(cosines.max(2) > 1 - radius**2 / 2)
        query_indices, row_cosines = members[leaf, row], cosines[leaf, row]
        first_column = max(0, row_cosines.shape[1] - neighbor_count)
        columns = np.argpartition(row_cosines, first_column, axis=1)[:, first_column:]
        neighbor_indices = members[leaf[:, None], columns]
        distances = np.sqrt(np.maximum(2 - 2 * np.take_along_axis(row_cosines, columns, 1), 0))
        # The distance and the index are packed in one integer, so one sort orders and deduplicates.
        codes = (distances * _DISTANCE_RESOLUTION).astype(np.int64) << 32 | neighbor_indices
        codes[neighbor_indices == query_indices[:, None]] = _NO_NEIGHBOR
        codes = np.sort(np.hstack([codes, best_codes[query_indices]]), axis=1)
        codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = _NO_NEIGHBOR
        best_codes[query_indices] = np.sort(codes, axis=1)[:, :neighbor_count]
    query_indices = np.flatnonzero(best_codes[:, 0] >> 32 <= radius * _DISTANCE_RESOLUTION)
    codes = best_codes[query_indices]
    distances = np.where(
        codes == _NO_NEIGHBOR, np.inf, (codes >> 32) / _DISTANCE_RESOLUTION
    ).astype(np.float32)
    return query_indices, codes & 0xFFFFFFFF, distances


def find_closest_across_splits(
    vectors: Floats, is_test: NDArray[np.bool_], *, tree_count: int = 2
) -> Indices:
    """Return index pairs (N, 2) of a test vector and its nearest train vector, closest first."""
    matches = []
    for members, cosines in _iter_leaf_batches(vectors, tree_count):
        is_test_member = is_test[members]
        leaf, row = np.nonzero(is_test_member & ~is_test_member.all(1, keepdims=True))
        nearest = np.where(is_test_member[leaf], -2, cosines[leaf, row]).argmax(1)
        matches.append((members[leaf, row], members[leaf, nearest], cosines[leaf, row, nearest]))
    test_indices, train_indices, similarities = map(np.concatenate, zip(*matches, strict=True))
    return np.stack([test_indices, train_indices], axis=1)[np.argsort(-similarities, kind="stable")]


def _iter_leaf_batches(vectors: Floats, tree_count: int) -> Iterator[tuple[Indices, Floats]]:
    """Yield batches of leaves: member indices, and pairwise cosines with -2 on the diagonal."""
    vector_count = len(vectors)
    depth = max(
        0,
        math.floor(
            math.log2(vector_count / max(_MIN_LEAF_SIZE, _COMPARISON_BUDGET / vector_count))
        ),
    )
    rng = np.random.default_rng(0)
    for _ in range(tree_count if depth else 1):
        leaves = _build_tree(vectors, depth, rng)
        leaf_size = leaves.shape[1]
        for members in np.array_split(leaves, _count_batches(len(leaves), leaf_size)):
            block = vectors[members]
            cosines = block @ np.ascontiguousarray(block.swapaxes(1, 2))
            cosines[:, range(leaf_size), range(leaf_size)] = -2
            yield members, cosines


def _count_batches(leaf_count: int, leaf_size: int) -> int:
    return min(leaf_count, math.ceil(leaf_count * leaf_size**2 / _BATCH_COMPARISONS))


def _build_tree(vectors: Floats, depth: int, rng: np.random.Generator) -> Indices:
    """Return the member indices of each leaf. Some repeat, so that all leaves have equal size."""
    vector_count, dimension = vectors.shape
    members = np.resize(
        rng.permutation(vector_count), (1, math.ceil(vector_count / 2**depth) * 2**depth)
    )
    for projections in rng.standard_normal((depth, dimension), np.float32) @ vectors.T:
        half = members.shape[1] // 2
        order = np.argpartition(projections[members], half, axis=1)
        members = np.take_along_axis(members, order, 1).reshape(-1, half)
    return members
