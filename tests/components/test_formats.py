"""Container formats and image file formats."""

import gzip
import json
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pyarrow as pa
import pytest
import tifffile
from PIL import Image, ImageOps
from pyarrow import parquet

from augreg.components.datasets import image_cache
from augreg.components.datasets.preprocessing import (
    UnreadableError,
    decode_image,
    hash_pixels,
    preprocess_pixels,
)
from augreg.components.example_gen import iter_serialized_examples
from augreg.schemas.records.preprocessing import PreprocessingConfig
from tests.components.dataset_builder import PETS, DatasetBuilder, encode_image, make_smooth_image
from tests.helpers import make_random_image, save_image


@pytest.fixture
def dataset(tmp_path):
    builder = DatasetBuilder(tmp_path)
    for label in PETS:
        (builder.root / label).mkdir(parents=True)
    return builder


def write_class_images(dataset, suffix, write):
    """Write twelve files in class directories, and return their pixels in reading order."""
    images = [dataset.make_image() for _ in range(12)]
    for index, image in enumerate(images):
        write(dataset.root / PETS[index // 6] / f"{index:02}.{suffix}", image)
    return np.stack(images)


def write_parquet(dataset, name, labels, **columns):
    images = [
        {"bytes": encode_image(dataset.make_image()), "path": f"{n}.png"}
        for n in range(len(labels))
    ]
    features = {"img": {"_type": "Image"}, "kind": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    table = pa.table({"img": images, "kind": labels, **columns})
    table = table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    parquet.write_table(table, dataset.write_file(name, b""))


def test_init_with_parquet_reads_class_names_and_splits_and_skips_unlabelled(dataset):
    write_parquet(dataset, "data/train-00000-of-00001.parquet", [0, 0, 1] * 4, width=[1, 2] * 6)
    write_parquet(dataset, "data/validation-00000-of-00001.parquet", [0, 1] * 2)
    write_parquet(dataset, "data/test-00000-of-00001.parquet", [-1] * 3)
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == ({"dog": 10, "cat": 6}, (12, 4))
    assert "Skipped 3 images without" in indexed.diagnostics_text


def test_init_with_parquet_variants_offers_each_and_their_union(dataset):
    write_parquet(dataset, "cropped/train-0.parquet", [0, 1] * 4)
    write_parquet(dataset, "full/train-0.parquet", [0, 1] * 5)
    assert [len(run_candidate().manifest) for run_candidate in dataset.get_layout_candidates()] == [
        8,
        10,
        18,
    ]


def test_init_with_tfds_records_reads_class_names(dataset):
    import tensorflow as tf

    names = dataset.write_file("test_leaves/1.0.0/label.labels.txt", ["blight", "rust", "healthy"])
    for split, count in (("train", 10), ("validation", 3), ("test", 6)):
        path = names.with_name(f"test_leaves-{split}.tfrecord-00000-of-00001")
        with tf.io.TFRecordWriter(str(path)) as writer:
            for index in range(count):
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(
                    encode_image(dataset.make_image())
                )
                example.features.feature["label"].int64_list.value.append(index % 3)
                writer.write(example.SerializeToString())
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == (
        {"blight": 7, "rust": 6, "healthy": 6},
        (13, 6),
    )
    path.write_bytes(path.read_bytes()[:-1])
    assert "truncated" in dataset.get_init_error()


def test_init_with_compressed_and_plain_idx_files_reads_them_once(dataset):
    images = {"t10k": make_random_image(0, (4, 5, 7)), "train": make_random_image(1, (12, 5, 7))}
    for split, array in images.items():
        content = struct.pack(">4I", 0x803, *array.shape) + array.tobytes()
        dataset.write_file(f"raw/{split}-images.idx3-ubyte", content)
        dataset.write_file(f"{split}-images-idx3-ubyte.gz", gzip.compress(content))
        labels = struct.pack(">2I", 0x801, len(array)) + b"\0\7" * (len(array) // 2)
        dataset.write_file(f"{split}-labels-idx1-ubyte.gz", gzip.compress(labels))
    indexed = dataset.init()
    assert (indexed.summary.classes, indexed.user_split_sizes) == (("0", "7"), (12, 4))
    np.testing.assert_array_equal(
        indexed.load_pixels()[..., 0], np.concatenate(list(images.values()))
    )


def test_decode_image_with_heic_applies_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = make_smooth_image(0, 64).crop((0, 0, 64, 32))
    pillow_heif.from_pillow(stored).save(tmp_path / "a.HEIC", quality=95, exif=exif.tobytes())
    difference = decode_image(tmp_path / "a.HEIC").astype(int) - np.rot90(stored, -1)
    assert np.abs(difference).mean() < 5


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("png", lambda path, pixels: path.write_bytes(imagecodecs.png_encode(pixels))),
        ("tif", lambda path, pixels: tifffile.imwrite(path, pixels, compression="lzw")),
        (
            "tif",
            lambda path, pixels: tifffile.imwrite(
                path, pixels, photometric=1, planarconfig="contig"
            ),
        ),
        (
            "tif",
            lambda path, pixels: tifffile.imwrite(
                path, np.moveaxis(pixels, 2, 0), photometric=2, planarconfig=2
            ),
        ),
    ],
)
def test_init_with_16_bit_color_keeps_bit_depth(dataset, suffix, write):
    images = write_class_images(
        dataset, suffix, lambda path, image: write(path, image.astype(np.uint16) * 8)
    )
    indexed = dataset.init()
    assert indexed.summary.preparation.value_range == (0, 2047)
    np.testing.assert_allclose(indexed.load_pixels(), images, atol=1)


def test_init_with_infrared_band_does_not_treat_it_as_alpha(dataset):
    def write(path, image):
        tifffile.imwrite(path, np.dstack([image, image[..., 0]]), extrasamples=["unassalpha"])

    images = write_class_images(dataset, "tif", write)
    indexed = dataset.init()
    np.testing.assert_array_equal(indexed.load_pixels(), images)
    assert "12 images have a last band" in indexed.diagnostics_text


def test_init_with_multi_frame_tiff_uses_first_frame_and_reports_it(dataset):
    images = write_class_images(
        dataset, "tif", lambda path, pixels: tifffile.imwrite(path, np.stack([pixels, ~pixels]))
    )
    indexed = dataset.init()
    np.testing.assert_array_equal(indexed.load_pixels(), images)
    assert "12 images hold several frames" in indexed.diagnostics_text


def write_13_band_tiff(path, image):
    tifffile.imwrite(path, np.resize(image, (12, 12, 13)), photometric=1, planarconfig="contig")


@pytest.mark.parametrize(
    ("suffix", "write", "expected_text"),
    [
        ("dcm", lambda path, _: path.write_bytes(bytes(128) + b"DICM"), "DICOM"),
        ("1", lambda path, _: path.write_bytes(bytes(128) + b"DICM"), "DICOM"),
        ("tif", write_13_band_tiff, "13 bands"),
        ("nii.gz", lambda path, _: path.touch(), "NIfTI"),
        ("NEF", lambda path, image: tifffile.imwrite(path, image), "camera raw"),
        ("mp4", lambda path, _: path.touch(), "video"),
        ("xyz", lambda path, _: path.write_text("?"), r"12 .xyz files"),
    ],
)
def test_init_with_unsupported_format_reports_one_line(dataset, suffix, write, expected_text):
    write_class_images(dataset, suffix, write)
    [line] = dataset.get_init_error().splitlines()
    assert expected_text in line
    assert "skip" not in line.replace(str(dataset.root), "")


def test_decode_image_with_oversized_header_raises():
    small = encode_image(make_random_image(0, (4, 4, 4)))
    header = b"IHDR" + struct.pack(">2I", 15_800, 15_800) + small[24:29]
    with pytest.raises(UnreadableError, match="more than 187,500,000 pixels"):
        decode_image(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


def test_init_with_different_value_ranges_per_split_raises(dataset):
    images, labels = make_random_image(0, (16, 6, 6, 3)).astype(np.float32), np.arange(16) % 2
    arrays = {"y_train": labels[:12], "x_test": images[12:], "y_test": labels[12:]}
    np.savez(dataset.root / "a.npz", x_train=images[:12] / 255, **arrays)
    assert "the splits' ranges differ" in dataset.get_init_error()


def test_init_with_ungrouped_test_images_gives_each_its_own_group(dataset):
    images, labels = make_random_image(0, (16, 6, 6, 3)), np.arange(16) % 2
    train = {"x_train": images[:12], "y_train": labels[:12], "groups_train": np.arange(12) // 4}
    np.savez(dataset.root / "a.npz", **train, x_test=images[12:], y_test=labels[12:])
    assert dataset.init().manifest.groupby("split").unit.nunique().to_dict() == {
        "test": 4,
        "train": 3,
    }


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_image_with_large_jpeg_matches_pillow(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save_image(
        make_smooth_image(0, 1100).crop((0, 0, 1100, 951)), tmp_path / "a.jpg", exif=exif
    )
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert hash_pixels(decode_image(path)) == hash_pixels(expected)
    with pytest.raises(UnreadableError, match="truncated"):
        decode_image(path.read_bytes()[:-2000])


@pytest.mark.parametrize(("size", "tolerance"), [((333, 250), 0), ((1803, 1351), 2)])
def test_preprocess_pixels_with_crop_or_stretch_matches_bicubic_resize(size, tolerance):
    image = Image.fromarray(make_random_image(0, (40, 50, 3))).resize(
        size, Image.Resampling.BICUBIC
    )
    for fit, reference in (("crop", ImageOps.fit), ("stretch", Image.Image.resize)):
        config = PreprocessingConfig(height=60, width=50, channels=3, fit=fit, value_range=(0, 255))
        expected = np.asarray(reference(image, (50, 60), Image.Resampling.BICUBIC), int)
        np.testing.assert_allclose(
            preprocess_pixels(np.asarray(image), config), expected, atol=tolerance
        )


@pytest.mark.slow
def test_image_cache_across_init_and_ingestion_decodes_large_image_once(dataset, monkeypatch):
    import tensorflow as tf

    paths = [
        save_image(make_smooth_image(n, 1400), dataset.root / PETS[n % 2] / f"{n}.jpg")
        for n in range(4)
    ]
    opened, read = [], image_cache.read_image
    monkeypatch.setattr(image_cache, "read_image", lambda path: opened.append(path) or read(path))
    indexed = dataset.init("data.folds=null")
    config, cache = (
        indexed.summary.preparation,
        image_cache.DecodedImageCache(dataset.workspace / "cache"),
    )

    def ingest_pixels():
        [shard] = indexed.open_source().parts
        records = iter_serialized_examples(shard, indexed.manifest.reset_index(), config, cache)
        examples = (tf.train.Example.FromString(record).features for _, record in records)
        return b"".join(example.feature["image"].bytes_list.value[0] for example in examples)

    assert ingest_pixels() == indexed.load_pixels().tobytes()
    assert sorted(opened) == sorted(paths)
    next(dataset.workspace.rglob("*.npz")).write_bytes(b"PK")
    assert (ingest_pixels(), len(opened)) == (indexed.load_pixels().tobytes(), 5)
