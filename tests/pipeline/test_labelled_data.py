"""The data that `evaluate` reads, which may be too small for a study."""

import numpy as np
import pytest

from augreg.pipeline.deployment.labelled_data import parse_data_settings, read_labelled_data
from augreg.schemas.errors import InputError
from tests.helpers import make_random_image, save_image

CLASSES = ("cat", "dog", "owl")


def write_images(directory, names):
    for seed, name in enumerate(names):
        save_image(make_random_image(seed), directory / name)


def read_data(source, tmp_path, *settings):
    return read_labelled_data(parse_data_settings(source, settings), CLASSES, tmp_path / "cache")


@pytest.mark.parametrize(
    ("names", "source", "expected"),
    [
        ("cat/a cat/b", "", ["cat", "cat"]),
        ("cat/a", "", ["cat"]),
        ("cat/a cat/b dog/c", "cat", ["cat", "cat"]),
        ("cat/a dog/b owl/c", "", ["cat", "dog", "owl"]),
        ("test/owl/a test/owl/b", "", ["owl", "owl"]),
        ("train/owl/a train/owl/b test/owl/c", "", ["owl"]),
        ("train/cat/a train/dog/b test/cat/c test/dog/d val/cat/e val/dog/f", "", ["cat", "dog"]),
        ("train/cat/a train/dog/b train/dog/c val/cat/e val/dog/f", "", ["cat", "dog"]),
        ("cat_1 cat_2", "", ["cat", "cat"]),
        ("cat.1 dog.1 owl.1", "", ["cat", "dog", "owl"]),
    ],
)
def test_read_labelled_data_few_files_gives_labels(tmp_path, names, source, expected):
    write_images(tmp_path / "data", [f"{name}.png" for name in names.split()])
    assert sorted(read_data(tmp_path / "data" / source, tmp_path).images.label) == expected


@pytest.mark.parametrize("expected", [["dog", "dog", "dog"], ["cat", "dog", "owl"]])
def test_read_labelled_data_small_table_gives_labels(tmp_path, expected):
    write_images(tmp_path / "data", ["images/0.png", "images/1.png", "images/2.png"])
    rows = "".join(f"images/{index}.png,{label}\n" for index, label in enumerate(expected))
    (tmp_path / "data/labels.csv").write_text(f"file,label\n{rows}")
    assert sorted(read_data(tmp_path / "data", tmp_path).images.label) == expected


def test_read_labelled_data_arrays_keep_items_in_row_order(tmp_path):
    pixels = np.stack([make_random_image(seed) for seed in range(6)])
    np.savez(tmp_path / "data.npz", images=pixels, labels=np.array(CLASSES * 2))
    data = read_data(tmp_path / "data.npz", tmp_path)
    assert [item.name for item in data.items] == data.images.name.tolist()
    assert [item.label for item in data.items] == [*CLASSES, *CLASSES]


def test_read_labelled_data_duplicates_and_user_groups_share_group(tmp_path):
    write_images(tmp_path / "data", ["cat/p1_a.png", "cat/p1_b.png", "dog/p2_a.png"])
    save_image(make_random_image(2), tmp_path / "data/dog/p3_a.png")
    assert read_data(tmp_path / "data", tmp_path).images.unit.nunique() == 3
    assert read_data(tmp_path / "data", tmp_path, "data.group=(p\\d)_").images.unit.nunique() == 2


def test_read_labelled_data_unreadable_image_is_refused_unless_skipped(tmp_path):
    write_images(tmp_path / "data", ["cat/a.png", "dog/b.png"])
    (tmp_path / "data/dog/broken.png").write_text("text")
    with pytest.raises(InputError, match=r"broken\.png"):
        read_data(tmp_path / "data", tmp_path)
    assert len(read_data(tmp_path / "data", tmp_path, "data.skip_unreadable=true").items) == 2


def test_read_labelled_data_no_known_class_is_refused(tmp_path):
    write_images(tmp_path / "data", ["ant/a.png", "bee/b.png"])
    with pytest.raises(InputError, match="ant, bee"):
        read_data(tmp_path / "data", tmp_path)


def test_parse_data_settings_other_section_is_refused():
    with pytest.raises(InputError, match=r"training\.epochs"):
        parse_data_settings("data", ["training.epochs=1"])
