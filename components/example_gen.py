"""ExampleGen: a Beam job that preprocesses each indexed image and writes it as a tf.Example."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import pandas as pd
import tensorflow as tf
from tfx.components.example_gen.component import QueryBasedExampleGen
from tfx.components.util import examples_utils
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.proto import example_gen_pb2
from tfx.types import artifact_utils

from augreg.components.compat.tfx import make_beam_pipeline
from augreg.components.datasets.decoding import UnreadableError
from augreg.components.datasets.image_cache import DecodedImageCache
from augreg.components.datasets.indexing import open_indexed_source
from augreg.components.datasets.preprocessing import decode_image, preprocess_pixels
from augreg.components.datasets.readers.base import SOURCE_FILES, Item, ShardReader, map_items
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError
from augreg.schemas.feature_keys import TEST, TRAIN
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.study.data_config import DataSettings

SPLITS = [TRAIN, TEST]


def _write_shard(
    task: tuple[int, ShardReader, pd.DataFrame],
    preprocessing: PreprocessingConfig,
    image_cache: DecodedImageCache,
    directories: dict[str, str],
) -> None:
    """Write one TFRecord file per split for a shard.

    TFX's writer is not used, because it shuffles first and so holds all examples in memory.
    """
    shard_index, shard, rows = task
    with contextlib.ExitStack() as exit_stack:
        writers = {
            split: exit_stack.enter_context(
                tf.io.TFRecordWriter(f"{directories[split]}/{shard_index}.tfrecord")
            )
            for split in set(rows.split)
        }
        for split, record in iter_serialized_examples(shard, rows, preprocessing, image_cache):
            writers[split].write(record)


class Executor(BaseBeamExecutor):
    """Writes the images of the manifest to the train and test splits of an Examples artifact."""

    def Do(self, inputs: Any, outputs: Any, properties: dict[str, Any]) -> None:
        manifest = Path(properties["manifest"])
        settings = DataSettings.model_validate_json(properties["data"])
        cache = manifest.parent.parent
        source = open_indexed_source(settings, manifest)
        preprocessing = PreprocessingConfig.model_validate_json(properties["preparation"])

        [examples] = outputs["examples"]
        examples.split_names = artifact_utils.encode_split_names(SPLITS)
        examples_utils.set_payload_format(examples, example_gen_pb2.FORMAT_TF_EXAMPLE)
        directories = {split: artifact_utils.get_split_uri([examples], split) for split in SPLITS}
        for directory in directories.values():
            Path(directory).mkdir()
        Path(examples.uri, SOURCE_FILES).write_text(json.dumps(list(map(str, source.files))))

        rows_by_shard = pd.read_parquet(manifest).groupby("part")
        for shard_index, rows in rows_by_shard:
            if shard_index >= len(source.parts):
                raise make_changed_error(rows.name.iloc[0])
        with make_beam_pipeline(self) as pipeline:
            tasks = pipeline | beam.Create(
                [
                    (shard_index, source.parts[shard_index], rows)
                    for shard_index, rows in rows_by_shard
                ]
            )
            _ = tasks | beam.Map(_write_shard, preprocessing, DecodedImageCache(cache), directories)


class ExampleGen(QueryBasedExampleGen):
    """Ingests the splits of the manifest, instead of applying TFX's default 2:1 split."""

    EXECUTOR_SPEC = BeamExecutorSpec(Executor)

    def __init__(self, settings: DataSettings, summary: DatasetSummary, manifest: Path) -> None:
        splits = [example_gen_pb2.Input.Split(name=split, pattern=split) for split in SPLITS]
        super().__init__(input_config=example_gen_pb2.Input(splits=splits))
        self.exec_properties.update(
            data=settings.model_dump_json(exclude_defaults=True),
            preparation=summary.preparation.model_dump_json(),
            manifest=str(manifest),
            source=settings.source,
            layout=summary.layout,
            files=summary.files,
        )


def make_changed_error(name: str) -> InputError:
    """Return the error for an image that is no longer as the manifest lists it."""
    return InputError(f"{name} changed while the study was starting. Run it again.")


def iter_serialized_examples(
    shard: ShardReader,
    manifest: pd.DataFrame,
    preprocessing: PreprocessingConfig,
    image_cache: DecodedImageCache,
) -> Iterator[tuple[str, bytes]]:
    """Yield the split and the serialized tf.Example of each manifest row of a shard.

    Args:
        shard: Reads the shard's items.
        manifest: The rows of the manifest that belong to `shard`.
        preprocessing: The size and value range of the stored images.
        image_cache: Holds the images that indexing decoded.

    Raises:
        InputError: If an image is missing, or its label or pixels differ from the manifest's.
    """
    rows = {
        row.position: row for row in manifest.rename(columns={"index": "split_index"}).itertuples()
    }

    def iter_indexed_items() -> Iterator[Item]:
        return (item for position, item in enumerate(shard()) if position in rows)

    def load_item(item: Item) -> tuple[Item, int, Any]:
        image, digest, _ = image_cache.open(item.content)
        if image.is_large_enough(preprocessing):
            return item, digest, image.preprocess(preprocessing)
        return item, digest, preprocess_pixels(decode_image(item.content), preprocessing)

    loaded = map_items(load_item, iter_indexed_items)
    for _, row in sorted(rows.items()):
        try:
            item, digest, pixels = next(loaded)
        except (StopIteration, UnreadableError) as error:
            raise make_changed_error(row.name) from error
        if (item.label, digest) != (row.label, row.digest):
            raise make_changed_error(row.name)
        example = tf.train.Example()
        features = example.features.feature
        is_constant = (pixels == pixels[0, 0]).all()
        for key, text in (
            (feature_keys.NAME, row.name),
            (feature_keys.LABEL, item.label),
            (feature_keys.SUPERCLASS, item.superclass),
            (feature_keys.CONTENT, "flat" if is_constant else "varied"),
        ):
            features[key].bytes_list.value.append(text.encode())
        features[feature_keys.IMAGE].bytes_list.value.append(pixels.tobytes())
        features[feature_keys.INDEX].int64_list.value.append(row.split_index)
        features[feature_keys.SAMPLING_GROUP].int64_list.value.append(row.unit)
        features[feature_keys.BRIGHTNESS].float_list.value.append(pixels.mean() / 255)
        yield row.split, example.SerializeToString()
