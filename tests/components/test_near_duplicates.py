"""The detection of near-duplicates, and their effect on splits."""

import hashlib
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.spatial.distance import cdist

from augreg.components.datasets.near_duplicates.filename_matching import find_pairs_by_filename
from augreg.components.datasets.near_duplicates.nearest_neighbors import (
    find_closest_across_splits,
    find_neighbors,
)
from augreg.schemas.study.data_config import DataSettings
from tests.components.dataset_builder import (
    PETS,
    DatasetBuilder,
    IndexedDataset,
    encode_image,
    make_smooth_image,
)
from tests.helpers import save_image

TRANSFORMS = {
    "resaved": lambda image: image,
    "resized": lambda image: image.resize((image.width * 2 // 3, image.height * 2 // 3)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.12),
    "mirrored": ImageOps.mirror,
}


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


def write_smooth_images(dataset, count, prefix=""):
    names = [f"{prefix}{PETS[index % 2]}/{index}.png" for index in range(count)]
    for index, name in enumerate(names):
        save_image(make_smooth_image(index, 64), dataset.root / name)
    return names


def write_near_duplicate(dataset, name, kind, target):
    dataset.write_file(
        target, encode_image(TRANSFORMS[kind](Image.open(dataset.root / name)), "JPEG", quality=75)
    )
    return target


def test_index_with_near_duplicates_groups_them_and_keeps_other_splits(dataset):
    names = write_smooth_images(dataset, 80)
    before = dataset.read().manifest
    for name in names:
        pixels = np.asarray(Image.open(dataset.root / name))
        digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).digest()
        assert (before.split[name] == "test") == (int.from_bytes(digest[:8]) < 0.2 * 2**64)
    copies = {
        write_near_duplicate(
            dataset, name, kind, f"{name[:3]}/x{index}-{transform_index}.jpg"
        ): name
        for index, name in enumerate(names[:40])
        for transform_index, kind in enumerate(TRANSFORMS)
    }
    after = dataset.read().manifest
    assert after.unit[list(copies)].tolist() == after.unit[list(copies.values())].tolist()
    assert (after.unit.nunique(), after.groupby("unit").split.nunique().max()) == (80, 1)
    assert after.split[names[40:]].equals(before.split[names[40:]])
    assert dataset.read(twins="identical").manifest.unit.nunique() == 240


@pytest.mark.slow
def test_generated_split_with_near_duplicates_has_unbiased_test_fraction(dataset):
    for index in range(1200):
        save_image(
            dataset.make_image(),
            dataset.root / PETS[index % 2] / f"{index // 6}_jpg.rf.{index:032x}.png",
        )
    manifest = dataset.read().manifest
    assert manifest.unit.nunique() == 400
    assert (manifest.split == "test").mean() == pytest.approx(0.2, abs=0.06)


def test_user_split_with_duplicates_of_test_images_drops_and_counts_them(dataset):
    test_names = write_smooth_images(dataset, 20, "test/")
    dataset.write_images("train/{c}/{n}.png", 15)
    dataset.write_file("train/cat/same.png", (dataset.root / test_names[0]).read_bytes())
    for index, kind in enumerate(TRANSFORMS):
        write_near_duplicate(
            dataset, test_names[index], kind, f"valid/{PETS[index % 2]}/x{index}.jpg"
        )
    indexed = dataset.init()
    assert (indexed.user_split_sizes, "Left out 5 training images" in indexed.diagnostics_text) == (
        (30, 20),
        True,
    )
    assert not any(diagnostic.affects_scores for diagnostic in indexed.summary.notices)
    kept = dataset.read(keep_copies=True)
    assert (kept.user_split_sizes, "leak" in kept.kinds) == ((35, 20), True)


def test_index_with_cifar_keeps_published_split(dataset):
    dataset.write_file("batches.meta.txt", PETS)
    records = [bytes([n % 2]) + make_smooth_image(n, 32).tobytes() for n in range(10)]
    for index in range(5):
        dataset.write_file(
            f"data_batch_{index + 1}.bin", b"".join(records[2 * index : 2 * index + 2])
        )
    dataset.write_file("test_batch.bin", b"".join(records[:2]))
    indexed = dataset.read()
    assert (indexed.user_split_sizes, "leak" in indexed.kinds) == ((10, 2), True)


@pytest.mark.parametrize(
    ("first", "second", "are_linked"),
    [
        (f"train/a_jpg.rf.{'1' * 32}.jpg", f"test/a_jpg.rf.{'2' * 32}.jpg", True),
        (f"a1_jpg.rf.{'1' * 32}.jpg", f"a2_jpg.rf.{'2' * 32}.jpg", False),
        ("a.JPG", "cat_original_a.JPG_12345678-1234-1234-1234-123456789abc.JPG", True),
        ("leaf 3.jpg", "leaf 3_new30degFlipLR.jpg", True),
        ("7.png", "7_aug_2.png", True),
        ("orig/b_orig_01.jpg", "rotated/b_rotated_01.jpg", True),
        ("IMG_1.jpg", "Copy of IMG_1.jpg", True),
        ("cat_aug_1.jpg", "cat_aug_2.jpg", False),
        ("benign (1).png", "benign (2).png", False),
        ("car.png", "carrot.png", False),
    ],
)
def test_find_pairs_by_filename_links_derived_files_of_one_class(first, second, are_linked):
    assert bool(list(find_pairs_by_filename([first, second], ["a", "a"]))) == are_linked
    assert not list(find_pairs_by_filename([first, second], ["a", "b"]))


def test_find_pairs_by_filename_with_repeated_stem_prefers_closest_path():
    names = ["test/a/1.png", "train/a/1.png", "train/a/1_flip.png"]
    assert list(find_pairs_by_filename(names, "aaa")) == [(2, 1)]


def test_index_with_digits_merges_no_images(tmp_path):
    indexed = IndexedDataset(DataSettings(source="digits"), tmp_path)
    assert (indexed.manifest.unit.nunique(), indexed.summary.test_examples) == (1797, 362)


def test_index_with_similar_distinct_images_does_not_chain_them(dataset):
    rng = np.random.default_rng(0)
    for index in range(300):
        image = Image.new("L", (256, 256), 255)
        ImageDraw.Draw(image).ellipse(
            (np.array([60, 40, 190, 210]) + rng.normal(0, 3, 4)).tolist(), 90
        )
        save_image(image.reduce(4), dataset.root / PETS[index % 2] / f"{index}.png")
    groups = dataset.read().manifest.unit
    assert groups.nunique() > 270
    assert groups.value_counts().max() <= 4


def test_closest_pairs_with_reshot_object_ranks_it_first(dataset):
    write_smooth_images(dataset, 30, "train/")
    dataset.write_images("test/{c}/{n}.png")
    save_image(make_smooth_image(4, 64).crop((5, 4, 64, 62)), dataset.root / "test/cat/again.png")
    indexed = dataset.read()
    closest = indexed.summary.closest_pairs[0]
    assert (closest.test, closest.train) == ("test/cat/again.png", "train/cat/4.png")


@pytest.mark.slow
def test_find_neighbors_with_trees_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((12_001, 64), np.float32)
    vectors[-500:] = vectors[:500] + 0.1 * vectors[-500:]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    exact_distances = cdist(vectors[-500:], vectors[:-500])
    query_indices, neighbor_indices, distances = find_neighbors(vectors, 4, 0.3)
    assert (len(query_indices), neighbor_indices[500:, 0].tolist()) == (
        1000,
        exact_distances.argmin(1).tolist(),
    )
    np.testing.assert_allclose(distances[500:, 0], exact_distances.min(1), atol=2e-3)
    assert all(len(set(row)) == 4 for row in neighbor_indices)
    first, second = find_closest_across_splits(vectors, np.arange(12_001) > 11_500)[0]
    assert exact_distances[first - 11_501, second] == pytest.approx(exact_distances.min())


@pytest.mark.slow
def test_index_with_duplicates_among_real_photos_detects_them(dataset, real_data):
    with tarfile.open(real_data / "trashnet.tar") as archive:
        archive.extractall(dataset.root, filter="data")
    dataset.root /= "trashnet"
    names = sorted(str(path.relative_to(dataset.root)) for path in dataset.root.glob("*/*.jpg"))
    originals_by_kind = {kind: names[index::25] for index, kind in enumerate(TRANSFORMS)}
    copies = {
        kind: [
            write_near_duplicate(dataset, n, kind, f"{Path(n).parent}/x{names.index(n)}.jpg")
            for n in originals
        ]
        for kind, originals in originals_by_kind.items()
    }
    groups = dataset.read().manifest.unit
    for kind, originals in originals_by_kind.items():
        assert (groups[originals].to_numpy() == groups[copies[kind]].to_numpy()).mean() >= 0.98
    assert groups[names].nunique() > 0.985 * len(names)
