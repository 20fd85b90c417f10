"""Indexing: keys, splits, groups, diagnostics and invalid inputs."""

import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from augreg.components.datasets import archives
from augreg.components.datasets.indexing import index_dataset
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings
from tests.helpers import make_random_image, save_image

ITEMS = [
    (split, label, seed)
    for seed, (split, label) in enumerate(
        [(split, label) for split in ("train", "train", "test") for label in ("cat", "dog, big")]
        * 2
    )
]


@pytest.fixture
def index_source(tmp_path):
    def index_and_load(source, **settings):
        index = index_dataset(DataSettings(source=str(source), **settings), tmp_path / "cache")
        return index.summary, pd.read_parquet(index.manifest).set_index("name")

    return index_and_load


def write_directories(root, format_split=str):
    for split, label, seed in ITEMS:
        save_image(make_random_image(seed), root / format_split(split) / label / f"{seed}.png")
    return root


def write_table(
    root, header="path,label,split", row='{path},"{label}",{split}', line_ending="\n", preamble=""
):
    lines = [header]
    for split, label, seed in ITEMS:
        save_image(make_random_image(seed), root / "all" / f"{seed}.png")
        lines.append(row.format(path=f"all/{seed}.png", n=seed, label=label, split=split))
    (root / "labels.csv").write_bytes((preamble + line_ending.join(lines) + line_ending).encode())
    return root / "labels.csv"


def write_arrays(root, convert=np.asarray):
    arrays = {"classes": ["cat", "dog, big"]}
    for name in ("train", "test"):
        split_items = [(label, seed) for split, label, seed in ITEMS if split == name]
        arrays[f"X_{name}"] = convert([make_random_image(seed) for _, seed in split_items])
        arrays[f"y_{name}"] = [[int(label != "cat")] for label, _ in split_items]
    root.mkdir()
    np.savez(root / "data.npz", **arrays)
    return root / "data.npz"


def write_records(root):
    import tensorflow as tf

    for name in ("train", "test"):
        root.mkdir(exist_ok=True)
        with tf.io.TFRecordWriter(str(root / f"{name}.tfrecord-00000-of-00001")) as writer:
            for _, label, seed in (item for item in ITEMS if item[0] == name):
                example = tf.train.Example()
                fields = example.features.feature
                fields["image/encoded"].bytes_list.value.append(
                    tf.io.encode_png(make_random_image(seed)).numpy()
                )
                fields["label"].bytes_list.value.append(label.encode())
                writer.write(example.SerializeToString())
    return root


def make_archive_writer(archive_format):
    return lambda root: shutil.make_archive(
        root, archive_format, write_directories(root / "wrapper").parent
    )


LAYOUTS = {
    "other spellings": lambda root: write_directories(
        root, lambda split: f"{split.title()}ing Set"
    ),
    "val as test": lambda root: write_directories(root, lambda split: split.replace("test", "VAL")),
    "nested splits": lambda root: write_directories(root, lambda split: f"seg_{split}/seg_{split}"),
    "zip": make_archive_writer("zip"),
    "tar": make_archive_writer("gztar"),
    "csv": write_table,
    "directory with a csv": lambda root: write_table(root).parent,
    "spreadsheet csv": lambda root: write_table(
        root,
        "Split;File name;Class;",
        " {split} ;all\\{n}.png;{label};",
        "\r\n;;;\r\n",
        "\ufeffMy labels\r\n",
    ),
    "npz": write_arrays,
    "npz with channels first": lambda root: write_arrays(
        root, lambda images: np.moveaxis(images, -1, 1)
    ),
    "tfrecords": write_records,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_content_key_with_any_layout_is_equal(layout, index_source, tmp_path):
    expected, _ = index_source(write_directories(tmp_path / "plain"))
    actual, _ = index_source(LAYOUTS[layout](tmp_path / "other"))
    assert (actual.classes, actual.train_counts, actual.test_counts) == (
        ("cat", "dog, big"),
        (4, 4),
        (2, 2),
    )
    assert actual.content_key == expected.content_key


def test_key_depends_on_names_and_pixels_but_not_mtime(index_source, tmp_path):
    root = write_directories(tmp_path / "data")
    path, keys = root / "train/cat/0.png", [index_source(root)[0].key]
    os.utime(path, (1, 1))
    assert index_source(root)[0].key == keys[0]
    save_image(make_random_image(99), path)
    os.utime(path, (1, 1))
    keys.append(index_source(root)[0].key)
    path.rename(path.with_name("renamed.png"))
    assert len({*keys, index_source(root)[0].key}) == 3


def test_index_with_system_files_skips_and_counts_them(index_source, tmp_path):
    root = write_directories(tmp_path / "data")
    for name in ("train/.ipynb_checkpoints/a.png", "__MACOSX/train/a.png", "train/cat/A.JPG"):
        save_image(make_random_image(50), root / name)
    for name in (".DS_Store", "train/cat/._a.jpg", "train/Thumbs.db", "README.txt"):
        (root / name).write_text("clutter")
    summary, manifest = index_source(root)
    assert summary.classes == ("cat", "dog, big")
    assert "train/cat/A.JPG" in manifest.index
    assert "Skipped 6 hidden" in summary.notes[0]


def test_index_with_class_named_train_keeps_it(index_source, tmp_path):
    for seed in range(8):
        save_image(
            make_random_image(seed),
            tmp_path / "data" / ("train", "bus")[seed % 2] / f"{seed}.png",
        )
    assert index_source(tmp_path / "data")[0].classes == ("bus", "train")


def test_index_with_flat_split_directories_requires_table(index_source, tmp_path):
    lines = ["file,label"]
    for split, label, seed in ITEMS:
        save_image(make_random_image(seed), tmp_path / "data" / split / f"{seed}.png")
        lines.append(f"{split}/{seed}.png,{label[:3]}")
    with pytest.raises(InputError, match="named after its class"):
        index_source(tmp_path / "data")
    (tmp_path / "data/labels.csv").write_text("\n".join(lines))
    summary, manifest = index_source(tmp_path / "data")
    assert summary.classes == ("cat", "dog")
    assert all(name.startswith(split) for name, split in manifest.split.items())


def test_index_with_unreadable_files_names_all_and_raises_unless_skipped(index_source, tmp_path):
    root = write_directories(tmp_path / "data")
    (root / "train/cat/cut.png").write_bytes((root / "train/cat/0.png").read_bytes()[:70])
    (root / "test/cat/phone.heic").write_bytes(b"not for Pillow")
    with pytest.raises(InputError, match=r"(?s)2 of 14 .*phone.heic: not an image.*cut.png"):
        index_source(root)
    summary, manifest = index_source(root, skip_unreadable=True)
    assert len(manifest) == 12
    assert "cut.png" in summary.notes[0]


def write_unsplit(root, counts, first=0):
    for index, (label, count) in enumerate(counts.items()):
        for seed in range(first, first + count):
            save_image(make_random_image([index, seed]), root / label / f"p{seed // 4}_{seed}.png")
    return root


def test_generated_split_covers_all_classes_and_is_stable_and_leak_free(index_source, tmp_path):
    root = write_unsplit(tmp_path / "data", {"a": 300, "b": 100, "rare": 3})
    for seed in range(40):
        save_image(make_random_image([0, seed]), root / "a" / f"copy{seed}.bmp")
    summary, before = index_source(root)
    assert min(summary.train_counts + summary.test_counts) > 0
    assert summary.test_examples / len(before) == pytest.approx(0.2, abs=0.05)
    assert before.groupby("digest").split.nunique().max() == 1
    assert (summary.is_imbalanced, summary.compute_baseline("balanced_accuracy")) == (True, 1 / 3)
    _, after = index_source(write_unsplit(root, {"a": 50, "b": 50}, first=1000))
    assert after.split[before.index].equals(before.split)


def test_generated_split_with_group_pattern_keeps_groups_intact(index_source, tmp_path):
    _, manifest = index_source(
        write_unsplit(tmp_path / "data", {"a": 80, "b": 80}), group=r"(p\d+)_"
    )
    patients = manifest.groupby(manifest.index.str.extract(r"(p\d+)_", expand=False))
    assert patients.split.nunique().max() == patients.unit.nunique().max() == 1
    assert set(manifest.split) == {"train", "test"}


def test_index_with_different_spellings_of_group_merges_them(index_source, tmp_path):
    table = write_table(tmp_path, "path,label,patient", '{path},"{label}",{n}')
    lines = table.read_text().replace(",1\n", ",10.0\n").replace(",2\n", ",1.0E+01\n")
    table.write_text(lines)
    groups = index_source(table, group="patient")[1].unit
    assert groups["all/1.png"] == groups["all/2.png"] == groups["all/10.png"] != groups["all/0.png"]


def test_user_split_with_leakage_drops_duplicates_or_raises(index_source, tmp_path):
    root = write_directories(tmp_path / "data")
    shutil.copy(root / "test/cat/4.png", root / "train/cat/copy.png")
    assert "test/cat/4.png = train/cat/copy.png" in index_source(root)[0].notes[0]
    table = write_table(tmp_path / "csv", "path,label,split,patient", '{path},"{label}",{split},p1')
    with pytest.raises(InputError, match="splits share p1"):
        index_source(table, group="patient")


def test_preprocessing_with_large_gray_images_caps_size_and_keeps_one_channel(
    index_source, tmp_path
):
    for seed in range(6):
        gray = np.repeat(make_random_image(seed, (256, 512, 1)), 3, -1)
        save_image(gray, tmp_path / "data" / "ab"[seed % 2] / f"{seed}.png")
    summary, _ = index_source(tmp_path / "data")
    assert summary.preparation.shape == (64, 128, 1)
    assert "typically 4 times smaller" in summary.notes[-1]


@pytest.mark.parametrize(
    ("scale", "expected_max"), [(1 / 255, 1), (1.0, 255), (16, 4095), (257, 65535)]
)
def test_preprocessing_with_high_bit_depth_infers_common_value_range(
    index_source, tmp_path, scale, expected_max
):
    summary, _ = index_source(
        write_arrays(tmp_path / "data", lambda images: np.int64(images) * scale)
    )
    assert summary.preparation.value_range == (0, expected_max)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("a,b", "{path},x{n}", "has no column of classes"),
        ("path,label", "{path},", "lists no images with a label"),
        ("path,label,class", "{path},x{n},{split}", "several columns could be the label"),
        ("path,label", "{path},{label}", "line 3: more values"),
        (
            "path,label,split",
            "{path},x,trian",
            "line 2: unknown split 'trian'; did you mean 'train'",
        ),
        ("path,label", "gone{n}.png,{split}", "all 12 images are unreadable"),
        ("path,label", "{path},NA", "line 2: the label 'NA' may mean that it is missing"),
        ("path,label,split", "{path},{split},{split}", "test images only: test"),
        ("path,label", "{path},cat\n{path},Cat", "one class spelled in two ways"),
    ],
)
def test_index_with_invalid_table_names_cause(index_source, tmp_path, header, row, message):
    with pytest.raises(InputError, match=message):
        index_source(write_table(tmp_path, header, row))


def test_index_with_image_outside_class_directories_raises(index_source, tmp_path):
    save_image(make_random_image(0), write_directories(tmp_path / "data") / "test" / "loose.png")
    with pytest.raises(InputError, match=r"These are not: test/loose\.png"):
        index_source(tmp_path / "data")


def test_index_with_unsafe_archive_raises_and_extracts_nothing(index_source, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "escape.zip", "w") as archive:
        archive.writestr("../../../escaped.png", b"x")
    with tarfile.open(tmp_path / "link.tar", "w") as archive:
        link = tarfile.TarInfo("a")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/zeros.png", bytes(5_000_000))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 1000)
    for name, message in (("escape.zip", "outside"), ("link.tar", "link"), ("bomb.zip", "expands")):
        with pytest.raises(InputError, match=message):
            index_source(tmp_path / name)
    assert not list(tmp_path.rglob("escaped.png")) + list((tmp_path / "cache").iterdir())


def test_index_with_tar_truncated_between_members_raises(index_source, tmp_path):
    archive_bytes = io.BytesIO()
    with tarfile.open(fileobj=archive_bytes, mode="w") as archive:
        archive.add(write_directories(tmp_path / "data"), "data")
    last = tarfile.TarFile(fileobj=io.BytesIO(archive_bytes.getvalue())).getmembers()[-1]
    (tmp_path / "cut.tar").write_bytes(archive_bytes.getvalue()[: last.offset])
    with pytest.raises(InputError, match="truncated"):
        index_source(tmp_path / "cut.tar")
