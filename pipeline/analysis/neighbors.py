"""Finds the training images that are nearest to test images, in a frozen network's features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augreg.components.feature_cache import FEATURES_FILE
from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.statistics.jackknife import Integers
from augreg.pipeline.storage.predictions import load_out_of_fold_array
from augreg.schemas import feature_keys
from augreg.schemas.parts.pretrained import get_embedding_size
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.similarity import EMBEDDINGS
from augreg.schemas.records.split_indices import SplitIndices
from augreg.schemas.study.study_record import StudyRecord

NEIGHBOR_COUNT = 5
_QUERY_BATCH_SIZE = 256


class Neighbor(NamedTuple):
    """A training image that is close to a test image."""

    name: str
    similarity: float  # the cosine of their features


def find_nearest_training_images(
    analysis: StudyAnalysis, configuration: Configuration, image_indices: Integers
) -> list[list[Neighbor]] | None:
    """Find the nearest of the images that any finished cell of `configuration` trained on.

    An image of the test image's own group is left out, since no model that is tested on the one
    trains on the other.

    Args:
        analysis: The study.
        configuration: If its network is not frozen, the features are the similarity groups'.
        image_indices: The test images, as indices into the predictions of one seed.

    Returns:
        The neighbors of each image, nearest first. None if `configuration` has no stored features.
    """
    record, finished = analysis.results.record, analysis.results.finished
    cells = [analysis.cells[row.cell] for row in analysis.list_done_rows(configuration)]
    extractor_id, column_count = _select_features(record, cells[0]) if cells else (None, None)
    subset_ids = {planned.subset for planned in cells}
    if not extractor_id or not finished.keys() >= {extractor_id, *subset_ids}:
        return None
    names: dict[int, str] = {}  # of the training images, by index in the dataset
    for subset_id in subset_ids:
        subset = SplitIndices.read(finished[subset_id]["subset"].path)
        names |= {index: subset.names[index] for index in subset.train}
    path = finished[extractor_id]["extracted"].path / FEATURES_FILE
    features = np.load(path, "r")[:, 0, :column_count]
    tested, groups = (
        load_out_of_fold_array(analysis.reference_rows, name) for name in ("index", "units")
    )
    group_ids = np.full(len(features), -1)
    group_ids[tested] = np.unique(groups, return_inverse=True)[1]
    matches = search_neighbors(features, group_ids, tested[image_indices], sorted(names))
    return [[Neighbor(names[index], similarity) for index, similarity in row] for row in matches]


def search_neighbors(
    features: NDArray[np.float32],
    group_ids: Integers,
    query_indices: Integers,
    candidate_indices: Sequence[int],
) -> list[list[tuple[int, float]]]:
    """Return the index and cosine similarity of each query's nearest candidates in other groups.

    Args:
        features: Of shape (images, D).
        group_ids: The group of each image.
        query_indices: Rows of `features`.
        candidate_indices: Rows of `features`.
    """
    indices = np.asarray(candidate_indices)
    candidates, count = _normalize_rows(features[indices]), min(NEIGHBOR_COUNT, len(indices))
    matches = []
    for start in range(0, len(query_indices), _QUERY_BATCH_SIZE):
        batch = query_indices[start : start + _QUERY_BATCH_SIZE]
        similarities = _normalize_rows(features[batch]) @ candidates.T
        similarities[group_ids[batch, None] == group_ids[indices]] = -np.inf
        for row in similarities:
            nearest = sorted(np.argpartition(-row, count - 1)[:count], key=row.__getitem__)[::-1]
            matches.append(
                [(int(indices[i]), float(row[i])) for i in nearest if np.isfinite(row[i])]
            )
    return matches


def _select_features(record: StudyRecord, planned: CellNodeIds) -> tuple[str | None, int | None]:
    """Return a FeatureExtractor for the cell, and how many leading columns are the embedding."""
    if extractor_id := planned.features.get(feature_keys.PLAIN_FEATURES):
        return extractor_id, get_embedding_size(planned.cell.training.network)
    if record.similarity:
        return record.nodes.embeddings[EMBEDDINGS], record.similarity.grouping.column_count
    return None, None


def _normalize_rows(features: NDArray[np.float32]) -> NDArray[np.float32]:
    norms = np.linalg.norm(features, axis=1, keepdims=True)
    return np.asarray(features / np.maximum(norms, np.finfo(np.float32).tiny))
