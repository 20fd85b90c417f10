"""Parquet and TFRecord files follow the same rules for splits, groups and labels as tables."""

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.components.dataset_builder import PETS, DatasetBuilder, encode_image


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


def write_csv_and_parquet(dataset, column_name, values):
    names, labels = zip(*dataset.write_images("csv/{n}.png", len(values) // 2), strict=True)
    rows = map(",".join, zip(names, labels, values, strict=True))
    dataset.write_file("a.csv", [f"path,label,{column_name}", *rows])
    images = [(dataset.root / name).read_bytes() for name in names]
    table = pa.table({"image": images, "label": labels, column_name: values})
    parquet.write_table(table, dataset.write_file("parquet/a.parquet", b""))


def write_records(dataset, name, labels, compression=""):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(dataset.write_file(name, b"")), compression) as writer:
        for label in labels:
            example = tf.train.Example()
            features = example.features.feature
            features["image"].bytes_list.value.append(encode_image(dataset.make_image()))
            features["label"].int64_list.value.append(label)
            writer.write(example.SerializeToString())


def test_init_with_unknown_split_values_in_parquet_offers_candidates(dataset):
    write_csv_and_parquet(dataset, "split", ["fit"] * 8 + ["probe"] * 4)
    dataset.root /= "parquet"
    sizes = [run().user_split_sizes for run in dataset.get_layout_candidates()]
    assert sizes == [(4, 8), (8, 4), None]


def test_read_with_groups_in_two_cases_splits_parquet_as_csv(dataset):
    write_csv_and_parquet(dataset, "patient", [f"{'Pp'[n % 2]}{n // 4}" for n in range(40)])
    expected, actual = (dataset.read(name, group="patient") for name in ("a.csv", "parquet"))
    assert actual.summary.content_key == expected.summary.content_key
    assert actual.manifest.unit.nunique() == 10


@pytest.mark.parametrize(
    "template", ["Split-{}/data_tfrecord-00000-of-00001.gz", "{}.tfrecord", "{}-00000-of-00001"]
)
def test_init_with_gzipped_records_of_any_name_reads_them(dataset, template):
    write_records(dataset, template.format("train"), [0, 1] * 4, "GZIP")
    write_records(
        dataset, template.format("eval" if "Split" in template else "test"), [0, 1], "GZIP"
    )
    assert dataset.init().user_split_sizes == (8, 2)


def test_init_with_checkpoint_beside_images_reads_images(dataset):
    dataset.write_images("{c}/{n}.png")
    dataset.write_file("model.ckpt.data-00000-of-00001", b"weights")
    assert dataset.init().summary.classes == PETS


@pytest.mark.parametrize("has_class_names", [True, False])
def test_init_with_unlabelled_split_skips_and_counts_it(dataset, has_class_names):
    if has_class_names:
        dataset.write_file("pets/1.0.0/label.labels.txt", PETS)
    for split, labels in (("train", [0, 1] * 4), ("test", [0, 1]), ("unlabelled", [-1] * 5)):
        write_records(dataset, f"pets/1.0.0/pets-{split}.tfrecord-00000-of-00001", labels)
    indexed = dataset.init()
    assert indexed.user_split_sizes == (8, 2)
    assert "Skipped 5 images" in indexed.diagnostics_text


def test_init_with_minus_one_among_other_labels_keeps_it_as_class(dataset):
    write_records(dataset, "a.tfrecord", [-1, 1] * 6)
    assert dataset.init().counts == {"-1": 6, "1": 6}
