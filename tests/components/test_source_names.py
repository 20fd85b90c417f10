"""Groups from file names that share a video or an original."""

import pytest

from augreg.components.datasets.indexing import index_dataset
from augreg.components.datasets.near_duplicates.source_names import find_pairs_by_source
from augreg.schemas.study.data_config import DataSettings
from tests.helpers import make_random_image, save_image

UNRELATED_NAMES = [f"cat/{index}.png" for index in range(100, 110)]


def find_pairs(*names):
    all_names = [*names, *UNRELATED_NAMES]
    return list(find_pairs_by_source(all_names, [name.split("/")[0] for name in all_names]))


@pytest.mark.parametrize(
    ("first", "second", "are_linked"),
    [
        ("img7_aug0", "img7_aug1", True),
        ("img7_aug0", "img8_aug0", False),
        ("img7_aug0", "img70_aug1", False),
        ("IMG_0042_rot90", "IMG_0042_flip", True),
        ("aug_IMG_0042_0_1234", "aug_IMG_0042_0_77", True),
        ("aug_IMG_0042_0_1234", "aug_IMG_0043_0_1234", False),
        ("aug_IMG_0042.jpg_0_1234", "IMG_0042", True),
        ("aug_tom_0_1234", "aug_tom_0_77", True),
        ("aug_cat_0_1234", "aug_cat_0_77", False),
        ("aug_cat_17_1234", "aug_cat_17_77", True),
        ("aug_0_1234", "aug_0_77", False),
        ("clip3_frame0042", "clip3_frame0043", True),
        ("clip3_frame0042", "clip4_frame0043", False),
        ("clip3_frame0042_flip", "clip3_frame0043", True),
        ("garden-frame-1", "garden-frame-2", True),
        ("clip3/frame0042", "clip3/frame0043", True),
        ("frame0042", "frame0043", False),
        ("cat_frame1", "cat_frame2", False),
        ("mainframe1", "mainframe2", False),
        ("cat_aug_1", "cat_aug_2", False),
        ("IMG_0042", "IMG_0043", False),
        ("cardboard12", "cardboard13", False),
        ("exp1_num_3667", "exp1_num_3668", False),
    ],
)
def test_find_pairs_by_source_links_only_shared_source(first, second, are_linked):
    assert bool(find_pairs(f"cat/{first}.jpg", f"cat/{second}.jpg")) == are_linked


def test_find_pairs_by_source_video_in_two_classes_is_linked():
    assert find_pairs("cat/clip1_frame1.jpg", "dog/clip1_frame2.jpg") == [(0, 1)]


def test_find_pairs_by_source_names_repeated_per_class_stay_separate():
    names = [f"{label}/clip1_frame{index}.jpg" for label in ("cat", "dog") for index in (1, 2)]
    assert find_pairs(*names) == [(0, 1), (2, 3)]


def test_find_pairs_by_source_prefix_of_most_of_class_is_ignored():
    assert not find_pairs(*(f"cat/aug_img_0_{index}.jpg" for index in range(30)))


def test_index_own_split_with_shared_video_is_kept_and_reported(tmp_path):
    for index in range(24):
        split, label = "test" if index % 3 == 0 else "train", "ab"[index // 12]
        path = tmp_path / "data" / split / label / f"clip{index // 3}_frame{index % 3}.png"
        save_image(make_random_image(index, (32, 32, 3)), path)
    summary = index_dataset(DataSettings(source=str(tmp_path / "data")), tmp_path / "cache").summary
    assert (summary.train_examples, summary.test_examples) == (16, 8)
    assert "leak" in {diagnostic.kind for diagnostic in summary.notices}
