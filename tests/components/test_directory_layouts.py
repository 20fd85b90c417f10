"""Layout inference from directories and file names."""

import shutil

import numpy as np
import pytest

from augreg.schemas.errors import InputError
from augreg.schemas.study_file import load_study
from tests.components.dataset_builder import PETS, DatasetBuilder, IndexedDataset
from tests.helpers import save_image

SIX_PER_CLASS = {"cat": 6, "dog": 6}


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("trainval/{c}", "test/{c}"),
        ("train_val/{c}", "Testing/{c}"),
        ("{c}/train", "{c}/val"),
        ("pets/{c}/Training/images", "pets/{c}/Test/images"),
        ("train/images/{c}", "test/images/{c}"),
        ("train/{c}/2019", "test/{c}"),
    ],
)
def test_layout_with_splits_above_or_below_classes_keeps_user_split(dataset, train, test):
    dataset.write_images(f"{train}/{{n}}.png")
    dataset.write_images(f"{test}/{{n}}.png", 2)
    for indexed in (dataset.init(), dataset.read()):
        assert (indexed.summary.classes, indexed.user_split_sizes) == (PETS, (12, 4))


@pytest.mark.parametrize(
    "directory", ["test", "test/test", "test1/unknown", "seg_pred", "unlabeled"]
)
def test_init_with_unlabelled_directory_excludes_and_counts_it(dataset, directory):
    dataset.write_images("train/{c}/{n}.png")
    dataset.write_images(f"{directory}/{{n}}.png", 5)
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == (SIX_PER_CLASS, None)
    assert indexed.settings.exclude == (directory.partition("/")[0],)
    assert "Skipped 10 images" in indexed.diagnostics_text


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{c}/{c} ({n}).png", "{c}/{c} ({n})_mask.png"),
        ("{c}/{n}.png", "{c}/{n}_mask_1.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.png"),
        ("{c}/{n}.png", "ground_truth/{c}/{n}.png"),
        ("Images/{c}/{n}.png", "Annotations/{c}/{n}.png"),
        ("{c}/a{n}.jpg", "{c}/b{n}-seg.png"),
    ],
)
def test_layout_with_masks_excludes_and_counts_them(dataset, image_pattern, mask_pattern):
    for index, (_, label) in enumerate(dataset.write_images(image_pattern)):
        save_image(
            np.tri(12, k=index - 6, dtype=bool),
            dataset.root / mask_pattern.format(c=label, n=index),
        )
    for indexed in (dataset.init(), dataset.read()):
        assert indexed.counts == SIX_PER_CLASS
        assert "Skipped 12 images" in indexed.diagnostics_text


def test_init_with_class_named_mask_keeps_it(dataset):
    dataset.write_images("{c}/{n}_{c}.png", classes=("mask", "no_mask", "bare"))
    assert dataset.init().counts == {"mask": 6, "no_mask": 6, "bare": 6}


@pytest.mark.parametrize("inner_pattern", ["{c}", "train/{c}"])
def test_init_with_nested_copy_excludes_it(dataset, tmp_path, inner_pattern):
    dataset.write_images(f"pets/{inner_pattern}/{{n}}.png")
    if "train" in inner_pattern:
        dataset.write_images("pets/test/{c}/{n}.png", 1)
    expected = dataset.init()
    shutil.move(shutil.copytree(dataset.root / "pets", tmp_path / "pets"), dataset.root / "pets")
    indexed = dataset.init()
    assert (indexed.summary.key, indexed.settings.exclude) == (expected.summary.key, ("pets/pets",))


def test_layout_with_variants_above_classes_is_ambiguous(dataset):
    for variant in ("color", "grayscale", "segmented"):
        dataset.write_images(f"{variant}/{{c}}/{{n}}.JPG")
    first = dataset.get_layout_candidates()[0]()
    assert (first.counts, first.settings.images) == (SIX_PER_CLASS, ("color",))
    with pytest.raises(InputError, match=r"data\.images=\[color\]"):
        dataset.read()


def test_layout_with_common_subdirectories_offers_valid_candidates_and_default(dataset):
    dataset.write_images("indoor/{c}/{n}.png")
    dataset.write_images("it's out [1]/{c}/{n}.png", 4)
    results = [run_candidate() for run_candidate in dataset.get_layout_candidates()]
    assert [(result.counts, result.user_split_sizes) for result in results] == [
        ({"cat": 10, "dog": 10}, None),
        (SIX_PER_CLASS, None),
        ({"cat": 4, "dog": 4}, None),
        ({"cat": 10, "dog": 10}, (12, 8)),
        ({"indoor": 12, "it's out [1]": 8}, None),
    ]
    assert dataset.read().summary.key == dataset.read(layout="folders", levels="class").summary.key


def test_init_with_batches_below_classes_is_unambiguous(dataset):
    dataset.write_images("{c}/batch1/{n}.png", 3)
    dataset.write_images("{c}/batch2/{n}.png", 3)
    assert dataset.init().counts == SIX_PER_CLASS


def test_read_with_storage_directories_raises(dataset):
    dataset.write_images("{c}/{n}.png", classes=("images_001", "images_002"))
    with pytest.raises(InputError, match="look like storage"):
        dataset.read()


def test_init_with_docs_directory_offers_dataset_directory_first(dataset):
    dataset.write_images("dataset/{c}/{n}.png")
    dataset.write_images("docs/{n}.png", 1)
    assert dataset.get_layout_candidates()[0]().counts == SIX_PER_CLASS


@pytest.mark.parametrize(
    ("pattern", "classes"),
    [
        ("train/{c}.{n}.jpg", PETS),
        ("train/{c}_{n}.jpg", ("Bengal", "great_dane", "great_pyrenees")),
        ("train/{n}-{c}.jpg", PETS),
        ("train/{c} ({n}).jpg", PETS),
    ],
)
def test_init_with_classes_in_filenames_infers_pattern(dataset, pattern, classes):
    dataset.write_images(pattern, classes=classes)
    dataset.write_images("test1/test_{n}.jpg", 5)
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == (dict.fromkeys(classes, 6), None)
    assert "Skipped 10 images" in indexed.diagnostics_text


def test_init_with_filename_prefixes_offers_numbers_but_not_camera_names(dataset):
    dataset.write_images("{c}_{n}.jpg", classes=("IMG", "DSC"))
    assert "augreg init" not in dataset.get_init_error()
    shutil.rmtree(dataset.root)
    dataset.write_images("training/{c}_{n}.jpg", classes="01")
    dataset.write_images("evaluation/{c}_{n}.jpg", 2, classes="01")
    indexed = dataset.get_layout_candidates()[0]()
    assert (indexed.summary.classes, indexed.user_split_sizes) == (("0", "1"), (12, 4))


def test_init_with_patient_number_or_directory_infers_group(dataset):
    for patient in range(10):
        dataset.write_images(f"{{c}}/Patient_{patient}_{{n}}.png", 2)
    assert dataset.init().manifest.unit.nunique() == 10
    shutil.rmtree(dataset.root)
    for patient in range(10):
        dataset.write_images(f"{patient}/{{c}}/{{n}}.png", 2)
    indexed = dataset.get_layout_candidates()[0]()
    assert (indexed.summary.classes, indexed.manifest.unit.nunique()) == (PETS, 10)


def test_init_with_unused_files_reports_them(dataset):
    dataset.write_images("{c}/{n}.png")
    (dataset.root / "bird").mkdir()
    dataset.write_file("images.txt", [f"{n} {PETS[n % 2]}/{n}.png" for n in range(12)])
    dataset.write_file("train_test_split.txt", [f"{n} {n % 2}" for n in range(12)])
    diagnostics_text = dataset.init().diagnostics_text
    assert "1 empty directories: bird" in diagnostics_text
    assert "may hold labels or a split: images.txt, train_test_split.txt" in diagnostics_text


def test_layout_with_augreg_outputs_ignores_them(dataset):
    dataset.write_images("{c}/{n}.png")
    before = dataset.init()
    for name in ("report/index.html", "report/augreg-pages/tfma.js", "serving/1/saved_model.pb"):
        dataset.write_file(name, b"output")
    for name in ("report/augreg-pages/chart.png", "serving/1/assets/a.png", "preview.png"):
        save_image(dataset.make_image(), dataset.root / name)
    dataset.write_file(
        "cat.csv", ["file,label,probability", "cat/0.png,dog,0.9", "dog/1.png,dog,0.8"]
    )
    assert dataset.init().summary.key == dataset.read().summary.key == before.summary.key


def test_load_study_with_other_data_infers_levels_again(dataset):
    dataset.write_images("{c}/{n}.png")
    dataset.init()
    dataset.write_images("other/train/{c}/{n}.png")
    dataset.write_images("other/test/{c}/{n}.png", 2)
    study, other, cache = (
        dataset.root.parent / "study0.yaml",
        dataset.root / "other",
        dataset.workspace,
    )
    assert IndexedDataset(load_study(study, data=other).data, cache).user_split_sizes == (12, 4)
    with pytest.raises(InputError, match="are splits, and not classes"):
        IndexedDataset(load_study(study, settings=[f"data.source={other}"]).data, cache)


def test_init_with_overrides_reports_and_writes_settings(dataset):
    dataset.write_images("{c}/{n}.png", classes="01")
    indexed = dataset.init("data.fit=crop", "grid.seed=[7]")
    assert (indexed.settings.layout, indexed.settings.fit) == ("folders", "crop")
    assert (indexed.settings.mirror, "mirror: false" in indexed.diagnostics_text) == (False, True)
    assert dataset.init("data.mirror=true").settings.mirror
    assert "unknown key" in dataset.get_init_error("training.epoch=3")
    assert not (dataset.root.parent / "study2.yaml").exists()


def test_init_with_too_many_classes_raises_before_decoding(dataset):
    for index in range(2001):
        dataset.write_file(f"class {index}/a.jpg", b"never opened")
    assert "the data has 2,001" in dataset.get_init_error()
