"""The choice among detectors, and the layout that the dataset index stores."""

import pytest

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.indexing import LAYOUT_FILE, index_dataset, open_indexed_source
from augreg.components.datasets.layout_candidates import Ambiguity, AmbiguousLayoutError
from augreg.components.datasets.layout_inference.detection import (
    Detection,
    DetectionScore,
    InferredLayout,
    select_best,
)
from augreg.components.datasets.layout_inference.image_files import detect_image_files
from augreg.components.datasets.layout_inference.infer import infer_layout, resolve_layout
from augreg.components.datasets.source_resolver import open_source
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings
from tests.components.dataset_builder import DatasetBuilder


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


@pytest.fixture
def settings(dataset):
    return DataSettings(source=str(dataset.root))


@pytest.fixture
def ambiguous_files(dataset):
    """Class directories next to `docs`, which is a class by default."""
    dataset.write_images("{c}/{n}.png", classes=("cat", "dog", "docs"))
    return DatasetFiles(dataset.root, dataset.workspace)


def list_labels(source):
    return {item.name: item.label for shard in source.parts for item in shard()}


def test_select_best_without_conclusive_result_returns_earliest_of_highest_score():
    scores = [
        DetectionScore.WEAK,
        DetectionScore.DIAGNOSIS,
        DetectionScore.DIAGNOSIS,
        DetectionScore.FALLBACK,
    ]
    detections = [Detection(InputError(), score) for score in scores]
    assert select_best([None, *detections]) is detections[1]


def test_select_best_with_conclusive_result_skips_remaining_detectors():
    expected, remaining = (Detection(InferredLayout(name, "")) for name in ("folders", "names"))
    detections = iter([Detection(InputError(), DetectionScore.DIAGNOSIS), expected, remaining])
    assert select_best(detections) is expected
    assert list(detections) == [remaining]


def test_detector_with_ambiguous_directories_returns_candidates(ambiguous_files, settings):
    result = detect_image_files(ambiguous_files, settings).result
    assert isinstance(result, Ambiguity)
    assert [candidate.settings for candidate in result.candidates] == [
        {"exclude": ["docs"]},
        {"levels": ["class"]},
    ]


def test_infer_layout_with_default_candidate_raises(ambiguous_files, settings):
    with pytest.raises(AmbiguousLayoutError):
        infer_layout(ambiguous_files, settings)


def test_resolve_layout_with_default_candidate_accepts_and_reports_it(ambiguous_files, settings):
    resolved, diagnostics = resolve_layout(ambiguous_files, settings)
    assert (resolved.layout, resolved.levels, resolved.exclude) == ("folders", ("class",), ())
    assert len(diagnostics) == 1


def test_infer_layout_with_storage_directories_prefers_filename_labels(dataset, settings):
    dataset.write_images("part_1/{c}_{n}.png")
    dataset.write_images("part_2/{c}_{n}.png")
    assert infer_layout(DatasetFiles(dataset.root, dataset.workspace), settings)[0].value == "names"


def test_open_indexed_source_with_later_table_keeps_indexed_layout(dataset, settings):
    labels = dict(dataset.write_images("{c}/{n}.png"))
    manifest = index_dataset(settings, dataset.workspace).manifest
    rows = [f"{name},{'xy'[index < 6]}" for index, name in enumerate(labels)]
    dataset.write_file("labels.csv", ["path,label", *rows])
    with pytest.raises(AmbiguousLayoutError):
        open_source(settings, dataset.workspace)
    assert list_labels(open_indexed_source(settings, manifest)) == labels


def test_open_indexed_source_with_moved_data_reads_new_location(dataset, settings, tmp_path):
    labels = dict(dataset.write_images("{c}/{n}.png"))
    manifest = index_dataset(settings, dataset.workspace).manifest
    moved_settings = DataSettings(source=str(dataset.root.rename(tmp_path / "moved")))
    assert list_labels(open_indexed_source(moved_settings, manifest)) == labels


def test_open_indexed_source_without_layout_file_infers_layout(dataset, settings):
    labels = dict(dataset.write_images("{c}/{n}.png"))
    manifest = index_dataset(settings, dataset.workspace).manifest
    manifest.with_name(LAYOUT_FILE).unlink()
    assert list_labels(open_indexed_source(settings, manifest)) == labels
