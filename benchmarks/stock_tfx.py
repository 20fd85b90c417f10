"""One cell as a stock TFX pipeline with caching: python -m benchmarks.stock_tfx DIRECTORY SEED.

DIRECTORY holds the TFRecords, which passing CIFAR-10's binary directory instead of SEED writes.
The model is tiny and trains for one epoch, so that the time is almost entirely overhead. It
predicts each test image once, without TTA.
"""

import sys
from pathlib import Path

import keras
import tensorflow as tf
import tensorflow_model_analysis as tfma
import tensorflow_transform as tft
from tfx import v1 as tfx

from benchmarks.keras_peers import build_network
from benchmarks.work import BATCH_SIZE, Workload

MODULE = "benchmarks.stock_tfx"
WORKLOAD = Workload("train", width=0.01)


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return inputs | {"bucket": tft.bucketize(inputs["brightness"], 3)}


def parse_examples(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    spec = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    fields = tf.io.parse_example(records, spec)
    pixels = tf.reshape(tf.io.decode_raw(fields["image"], tf.uint8), [-1, 32, 32, 3])
    return tf.cast(pixels, tf.float32) / 255, fields["label"]


def run_fn(arguments: tfx.components.FnArgs) -> None:
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(arguments.train_files), "GZIP")
    subset = (
        records.shard(100, arguments.custom_config["seed"]).batch(BATCH_SIZE).map(parse_examples)
    )
    model = build_network(WORKLOAD)
    model.fit(subset, verbose=0)
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec([None], tf.string, name="examples")]
    archive.add_endpoint(
        "serving_default", lambda batch: model(parse_examples(batch)[0]), signature
    )
    archive.write_out(arguments.serving_model_dir)


def create_pipeline(directory: Path, seed: int) -> tfx.dsl.Pipeline:
    components, proto = tfx.components, tfx.proto
    splits = [
        proto.Input.Split(name=name, pattern=f"{name}.tfrecord") for name in ("train", "eval")
    ]
    examples = components.ImportExampleGen(str(directory), proto.Input(splits=splits))
    statistics = components.StatisticsGen(examples.outputs["examples"])
    schema = components.SchemaGen(statistics.outputs["statistics"])
    validator = components.ExampleValidator(
        statistics.outputs["statistics"], schema.outputs["schema"]
    )
    transform = components.Transform(
        examples.outputs["examples"],
        schema.outputs["schema"],
        preprocessing_fn=f"{MODULE}.preprocessing_fn",
    )
    transformed = transform.outputs["transformed_examples"]
    trainer = components.Trainer(
        examples=transformed, run_fn=f"{MODULE}.run_fn", custom_config={"seed": seed}
    )
    metrics = [
        tfma.MetricConfig(class_name=name, config=config)
        for name, config in (
            ("ExampleCount", ""),
            ("SparseCategoricalAccuracy", ""),
            ("SparseTopKCategoricalAccuracy", '"k": 5'),
            ("SparseCategoricalCrossentropy", ""),
            ("MultiClassConfusionMatrixPlot", ""),
        )
    ]
    config = tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(signature_name="serving_default", label_key="label")],
        slicing_specs=[tfma.SlicingSpec(feature_keys=keys) for keys in ([], ["label"], ["bucket"])],
        metrics_specs=[tfma.MetricsSpec(metrics=metrics)],
    )
    evaluator = components.Evaluator(transformed, trainer.outputs["model"], eval_config=config)
    return tfx.dsl.Pipeline(
        "stock",
        str(directory / "root"),
        tfx.orchestration.metadata.sqlite_metadata_connection_config(
            str(directory / "metadata.db")
        ),
        [examples, statistics, schema, validator, transform, trainer, evaluator],
        enable_cache=True,
        beam_pipeline_args=["--runner=FnApiRunner", "--sdk_container_image=local"],
    )


def write_records(cifar_directory: Path, directory: Path) -> None:
    import numpy as np

    for split, pattern in (("train", "data_batch_*.bin"), ("eval", "test_batch.bin")):
        with tf.io.TFRecordWriter(str(directory / f"{split}.tfrecord")) as writer:
            for file in sorted(cifar_directory.glob(pattern)):
                for row in np.fromfile(file, np.uint8).reshape(-1, 3073):
                    example = tf.train.Example()
                    fields = example.features.feature
                    fields["image"].bytes_list.value.append(row[1:].reshape(3, -1).T.tobytes())
                    fields["label"].int64_list.value.append(int(row[0]))
                    fields["brightness"].float_list.value.append(row[1:].mean())
                    writer.write(example.SerializeToString())


if __name__ == "__main__":
    directory, seed_or_source = Path(sys.argv[1]), sys.argv[2]
    if seed_or_source.isdigit():
        tfx.orchestration.LocalDagRunner().run(create_pipeline(directory, int(seed_or_source)))
    else:
        write_records(Path(seed_or_source), directory)
