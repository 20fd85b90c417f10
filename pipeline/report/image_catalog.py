"""Writes the images of a study's pages, and `images.js`, which describes them to the scripts."""

import json

import numpy as np

from augreg.pipeline.analysis.neighbors import Neighbor, find_nearest_training_images
from augreg.pipeline.report.thumbnails import SHEET_COLUMN_COUNT, Thumbnails, write_thumbnails
from augreg.pipeline.report.view_model import StudyViewModel
from augreg.pipeline.statistics.jackknife import Integers

# These two bound the time and the size of a report on a large dataset.
_MAX_DETAILED_IMAGE_COUNT = 2000
_MAX_FULL_SIZE_PIXELS = 50_000_000


def write_image_catalog(study: StudyViewModel, error_counts: Integers) -> Thumbnails:
    """Write a thumbnail of each image on a page, and the details of each listed mistake.

    The details are the image at its stored size, and its nearest training images.

    Args:
        study: The study. Without `study.shows_images`, only names and labels are written.
        error_counts: For each of `study.images`, the number of pages that list it as a mistake.
    """
    tested_names = study.images.names if study.images else []
    thumbnails, neighbors = Thumbnails(), {}
    if study.shows_images:
        indices = _rank_mistakes(study, error_counts)[:_MAX_DETAILED_IMAGE_COUNT]
        neighbors = _find_neighbors(study, indices)
        neighbor_names = (neighbor.name for row in neighbors.values() for neighbor in row)
        detailed_names = [*study.index_names, *(tested_names[index] for index in indices)]
        height, width, _ = study.record.data.preparation.shape
        thumbnails = write_thumbnails(
            study.results,
            study.directory,
            {*tested_names, *detailed_names, *study.similar_names, *neighbor_names},
            inline_names=set(study.index_names),
            full_size_names=set(
                list(dict.fromkeys(detailed_names))[: _MAX_FULL_SIZE_PIXELS // (height * width)]
            ),
        )
    _write_script(study, thumbnails, neighbors)
    return thumbnails


def _rank_mistakes(study: StudyViewModel, error_counts: Integers) -> Integers:
    """Return the indices of the listed mistakes: the index's lists first, then the commonest."""
    excerpts = filter(None, (study.mistakes_excerpt, study.label_errors_excerpt))
    by_count = np.argsort(-error_counts, kind="stable")[: np.count_nonzero(error_counts)]
    ranked = np.concatenate([*(excerpt.indices for excerpt in excerpts), by_count])
    return np.array(list(dict.fromkeys(ranked.tolist())), np.int64)


def _find_neighbors(study: StudyViewModel, indices: Integers) -> dict[int, list[Neighbor]]:
    """Search the features of the recommended configuration, or else of the first that has any."""
    recommended = [study.verdict.recommended.configuration] if study.verdict.recommended else []
    for configuration in (*recommended, *study.analysis.sorted_configurations):
        rows = find_nearest_training_images(study.analysis, configuration, indices)
        if rows is not None:
            return dict(zip(indices.tolist(), rows, strict=True))
    return {}


def _write_script(
    study: StudyViewModel, thumbnails: Thumbnails, neighbors: dict[int, list[Neighbor]]
) -> None:
    """Write `images.js`. Its images are the tested ones in order, followed by all the others."""
    data = study.record.data
    label_ids = {name: index for index, name in enumerate(data.classes)}
    labels: dict[str, int | None] = {}
    if study.images:
        labels = dict(zip(study.images.names, study.images.labels.tolist(), strict=True))
    labels |= {name: labels.get(name) for name in study.similar_names}
    labels |= {name: label_ids[tile.label] for name, tile in thumbnails.tiles.items()}
    indices = {name: index for index, name in enumerate(labels)}
    tiles = [thumbnails.tiles.get(name) for name in labels]
    catalog = {
        "classes": data.classes,
        "names": list(labels),
        "labels": list(labels.values()),
        "tileIndices": [tile and tile.number for tile in tiles],
        "tileSize": thumbnails.size,
        "sheetColumnCount": SHEET_COLUMN_COUNT,
        "storedSize": data.preparation.shape[1::-1],
        "fullSizeTiles": [tile.number for tile in tiles if tile and tile.has_full_size],
        "neighbors": {
            index: [(indices[name], round(similarity, 3)) for name, similarity in row]
            for index, row in neighbors.items()
        },
    }
    (study.directory / "images.js").write_text(f"const images = {json.dumps(catalog)};\n")
