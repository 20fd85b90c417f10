"""The dataset summary, and the cache that holds it."""

import shutil

import numpy as np
import pytest
from sklearn import metrics

from augreg.components.datasets.decoding import UnreadableError
from augreg.components.datasets.indexing import index_dataset
from augreg.components.datasets.preprocessing import load_image
from augreg.schemas.study.data_config import DataSettings
from tests.helpers import make_random_image, save_image


@pytest.fixture
def index_source(tmp_path):
    for seed in range(30):
        save_image(make_random_image(seed), tmp_path / "data" / "ab"[seed % 2] / f"{seed}.png")

    def index_with_settings(source="data", **settings):
        return index_dataset(
            DataSettings(source=str(tmp_path / source), **settings), tmp_path / "cache"
        )

    return index_with_settings


def test_summary_with_folds_keeps_key_and_omits_held_out_diagnostic(index_source):
    without_folds, with_folds = index_source().summary, index_source(folds=5).summary
    assert (without_folds.key, without_folds.has_own_test) == (with_folds.key, False)
    assert [diagnostic.kind for diagnostic in without_folds.notices] == ["held_out"]
    assert not with_folds.notices


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("accuracy", metrics.accuracy_score),
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("macro_f1", lambda *pair: metrics.f1_score(*pair, average="macro")),
    ],
)
def test_majority_class_score_matches_best_constant_prediction(index_source, metric, reference):
    summary = index_source().summary.model_copy(
        update={"train_counts": (9, 1), "test_counts": (46, 54)}
    )
    for counts in (None, (5, 0, 20, 7)):
        labels = np.repeat(range(len(counts or (0, 0))), counts or summary.test_counts)
        best = max(
            reference(labels, np.full_like(labels, prediction)) for prediction in set(labels)
        )
        assert summary.compute_majority_class_score(metric, counts) == pytest.approx(best)


@pytest.mark.parametrize("filename", ["summary.json", "manifest.parquet", "layout.json", "7.png"])
@pytest.mark.parametrize(
    "corrupt", [lambda file: file.unlink(), lambda file: file.write_bytes(b"{")]
)
def test_index_with_corrupt_cache_file_rebuilds_it(index_source, tmp_path, filename, corrupt):
    shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
    before = index_source("data.zip").summary
    [file] = (tmp_path / "cache").rglob(filename)
    expected_bytes = file.read_bytes()
    corrupt(file)
    assert (index_source("data.zip").summary, file.read_bytes()) == (before, expected_bytes)


def test_load_image_with_other_value_range_than_training_raises(index_source):
    config = index_source().summary.preparation
    assert config.value_range == (0, 255)
    np.testing.assert_array_equal(
        load_image(make_random_image(0).astype(np.float32), config), make_random_image(0)
    )
    for pixels in (make_random_image(0).astype(np.uint16) * 16, make_random_image(0) / 255):
        with pytest.raises(UnreadableError, match="trained on images from 0 to 255"):
            load_image(pixels, config)
    clipping_config = index_source(value_range=(0, 255)).summary.preparation
    assert load_image(make_random_image(0).astype(np.uint16) * 16, clipping_config).max() == 255
