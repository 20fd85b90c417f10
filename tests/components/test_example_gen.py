"""ExampleGen writes the indexed images, and rejects files that changed after indexing."""

import pandas as pd
import pytest
from tfx.types import standard_artifacts

from augreg.components.datasets.image_cache import DecodedImageCache
from augreg.components.datasets.indexing import LAYOUT_FILE, index_dataset
from augreg.components.datasets.readers import base
from augreg.components.datasets.source_resolver import open_source
from augreg.components.datasets.tfrecord_io import read_examples
from augreg.components.example_gen import ExampleGen, Executor, iter_serialized_examples
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings
from tests.components.dataset_builder import DatasetBuilder


@pytest.fixture
def dataset(tmp_path):
    dataset = DatasetBuilder(tmp_path)
    dataset.write_images("{c}/{n}.png", 4)
    return dataset


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("name", ["cat/0.png", "dog/7.png"])
def test_iter_serialized_examples_with_deleted_image_names_it(dataset, name, is_listed):
    settings, cache = DataSettings(source=str(dataset.root)), dataset.workspace
    indexed, listed_source = index_dataset(settings, cache), open_source(settings, cache)
    (dataset.root / name).unlink()
    [shard] = (listed_source if is_listed else open_source(settings, cache)).parts
    manifest = pd.read_parquet(indexed.manifest)
    with pytest.raises(InputError, match=name):
        list(
            iter_serialized_examples(
                shard, manifest, indexed.summary.preparation, DecodedImageCache(cache)
            )
        )


def test_example_gen_with_deleted_shard_names_its_image(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "ITEMS_PER_SHARD", 7)
    settings = DataSettings(source=str(dataset.root))
    indexed = index_dataset(settings, dataset.workspace)
    (dataset.root / "dog/7.png").unlink()
    examples = standard_artifacts.Examples()
    examples.uri = str(tmp_path)
    properties = ExampleGen(settings, indexed.summary, indexed.manifest).exec_properties
    with pytest.raises(InputError, match=r"dog/7\.png"):
        Executor().Do({}, {"examples": [examples]}, properties)


@pytest.mark.slow
@pytest.mark.parametrize("has_layout_file", [True, False], ids=["current", "release 0.2"])
def test_example_gen_with_index_writes_all_images(dataset, tmp_path, has_layout_file):
    settings = DataSettings(source=str(dataset.root))
    indexed = index_dataset(settings, dataset.workspace)
    if not has_layout_file:
        (indexed.directory / LAYOUT_FILE).unlink()
    examples = standard_artifacts.Examples()
    examples.uri = str(tmp_path)
    properties = ExampleGen(settings, indexed.summary, indexed.manifest).exec_properties
    Executor().Do({}, {"examples": [examples]}, properties)
    names = [
        example[feature_keys.NAME][0].decode()
        for path in tmp_path.glob("Split-*/*.tfrecord")
        for example in read_examples(path)
    ]
    assert sorted(names) == sorted(pd.read_parquet(indexed.manifest).name)
