"""Files are known by their content, and directories that only store images are no classes."""

import io
import shutil
import struct
import unicodedata
import zipfile

import numpy as np
import pytest

from augreg.components.datasets.file_listing import list_image_files
from augreg.components.datasets.near_duplicates.filename_matching import find_pairs_by_filename
from augreg.pipeline.commands import init as init_command
from tests.components.dataset_builder import DatasetBuilder, encode_image
from tests.helpers import save_image

BIRDS = ("coot", "rook", "wren")
FOUR_PER_CLASS = dict.fromkeys(BIRDS, 4)


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


def make_zip(dataset, names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, encode_image(dataset.make_image()))
    return buffer.getvalue()


def set_zip_field(content, offset, value):
    """Set a 16-bit field, given by its offset in a local header, in all headers of a zip."""
    content = bytearray(content)
    for signature, shift in ((b"PK\3\4", 0), (b"PK\1\2", 2)):
        start = -1
        while (start := content.find(signature, start + 1)) >= 0:
            struct.pack_into("<H", content, start + offset + shift, value)
    return bytes(content)


def list_names(template, classes=BIRDS):
    return [template.format(c=label, n=index) for label in classes for index in range(4)]


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{c}/{n}.jpg", "{c}/{n}.png"),
        ("{c}/{n}.png", "{c}/{n}_roi.png"),
        ("{c}/{n}.png", "{c}/m_{n}.png"),
        ("{c}/{n}.png", "{c}/{n}_1.png"),
        ("{c}/{n}.jpg", "outlines/{n}.png"),
        ("{c}/rgb/{n}.png", "{c}/lesion/{n}.png"),
    ],
)
def test_init_with_masks_of_any_name_excludes_them(dataset, image_pattern, mask_pattern):
    for index, (_, label) in enumerate(dataset.write_images(image_pattern, 4, BIRDS)):
        mask = np.tri(12, k=index - 6, dtype=bool)
        save_image(mask, dataset.root / mask_pattern.format(c=label, n=index))
    indexed = dataset.init()
    assert indexed.counts == FOUR_PER_CLASS
    assert "Skipped 12 images" in indexed.diagnostics_text


def test_init_with_photo_in_the_format_of_masks_keeps_it(dataset):
    for index, (name, _) in enumerate(dataset.write_images("{c}/{n}.jpg", 4, BIRDS)):
        save_image(np.tri(12, k=index - 6, dtype=bool), dataset.root / name.replace("jpg", "png"))
    save_image(dataset.make_image(), dataset.root / "coot/extra.png")
    assert dataset.init().counts == FOUR_PER_CLASS | {"coot": 5}


def test_init_with_photos_of_one_stem_keeps_both(dataset):
    dataset.write_images("{c}/{n}.jpg", 2, BIRDS)
    dataset.write_images("{c}/{n}.png", 2, BIRDS)
    assert dataset.init().counts == FOUR_PER_CLASS


@pytest.mark.parametrize("classes", [("photo",), ("oil", "pastel")])
@pytest.mark.parametrize("prefix", ["", "images/"])
def test_init_with_class_of_line_drawings_keeps_it(dataset, prefix, classes):
    for label in classes:
        dataset.write_images(prefix + "{c}/{n}.png", 4, [label])
    for index in range(4):
        save_image(np.tri(12, k=index, dtype=bool), dataset.root / f"{prefix}sketch/{index}.png")
    assert dataset.init().counts == dict.fromkeys([*classes, "sketch"], 4)


def test_init_with_non_image_files_skips_and_counts_them(dataset):
    for name, _ in dataset.write_images("{c}/{n}.png", 4, BIRDS):
        dataset.write_file(f"{name}:Zone.Identifier", ["[ZoneTransfer]", "ZoneId=3"])
    indexed = dataset.init()
    assert indexed.counts == FOUR_PER_CLASS
    assert "Skipped 12 hidden or non-image" in indexed.diagnostics_text


def test_list_image_files_with_unknown_suffixes_decides_by_header(dataset):
    expected = [
        dataset.write_file("corrupt.jpg", b"text"),
        dataset.write_file("subject.happy", encode_image(dataset.make_image(), "GIF")),
    ]
    for name in ("Makefile", "model.onnx", ".hidden"):
        dataset.write_file(name, b"text")
    assert list_image_files(dataset.root) == (expected, 3)


@pytest.mark.parametrize("names", [list_names("{c}/{n}.jpg"), ["photos.zip"]])
def test_init_with_lfs_pointers_names_git_lfs(dataset, names):
    for name in names:
        dataset.write_file(name, ["version https://git-lfs.github.com/spec/v1", "size 9"])
    assert "Git LFS" in dataset.get_init_error()


@pytest.mark.parametrize("parts", [("birds-2024Z-001", "birds-2024Z-002"), ("all", "all (1)")])
@pytest.mark.parametrize("template", ["birds/{c}/{n}.png", "{c}/{n}.png"])
def test_init_with_parts_of_one_download_merges_them(dataset, parts, template):
    names = list_names(template)
    for part, members in zip(parts, (names[:6], names[6:]), strict=True):
        dataset.write_file(f"{part}.zip", make_zip(dataset, members))
    assert dataset.init().counts == FOUR_PER_CLASS


def test_init_with_archive_split_into_volumes_joins_them(dataset):
    content = make_zip(dataset, list_names("{c}/{n}.png"))
    dataset.write_file("a.zip.001", content[:2000])
    dataset.write_file("a.zip.002", content[2000:])
    assert dataset.init().counts == dataset.init(source="a.zip.001").counts == FOUR_PER_CLASS


def test_init_with_archive_per_numbered_class_keeps_classes(dataset):
    for label in ("grade1", "grade2"):
        dataset.write_file(f"{label}.zip", make_zip(dataset, list_names("{c}{n}.png", [label])))
    assert dataset.init().counts == {"grade1": 4, "grade2": 4}


@pytest.mark.parametrize("name", ["project.tm", "download", "wrong.tar.gz"])
def test_init_with_zip_of_any_name_extracts_it(dataset, name):
    classes = ("Class 1", "Class 2", "Class 3")
    dataset.write_file(name, make_zip(dataset, list_names("{c}-!-{n}.png", classes)))
    assert dataset.init(source=name).counts == dict.fromkeys(classes, 4)


def test_init_with_tar_without_suffix_extracts_it(dataset, tmp_path):
    dataset.write_images("{c}/{n}.png", 4, BIRDS)
    shutil.move(shutil.make_archive(tmp_path / "a", "gztar", dataset.root), dataset.root / "blob")
    assert dataset.init(source="blob").counts == FOUR_PER_CLASS


def test_init_with_zip_without_utf8_flag_decodes_names(dataset):
    classes = ("mésange", "pic épeiche")
    names = [unicodedata.normalize("NFD", name) for name in list_names("{c}/{n}.png", classes)]
    dataset.write_file("a.zip", set_zip_field(make_zip(dataset, names), 6, 0))
    assert dataset.init(source="a.zip").summary.classes == classes


@pytest.mark.parametrize(
    "convert",
    [
        lambda content: set_zip_field(content, 8, 9),
        lambda content: set_zip_field(content, 6, 1),
        lambda content: content.replace(b"coot/", b"c\x82ot/"),
        lambda content: b"7z\xbc\xaf\x27\x1c" + content,
    ],
    ids=["deflate64", "encrypted", "code page", "7z"],
)
def test_init_with_unsupported_archive_says_to_unpack_it(dataset, convert):
    dataset.write_file("a.zip", convert(make_zip(dataset, list_names("{c}/{n}.png"))))
    assert "Unpack it" in dataset.get_init_error()


def test_init_with_numbered_and_plain_classes_in_names_keeps_numbers(dataset):
    images = dataset.write_images("{c}-!-{n}.png", 4, ("grade 1", "grade 2", "reject"))
    assert dataset.init().manifest.label.to_dict() == dict(images)


def test_init_with_numbers_that_may_belong_to_classes_offers_both(dataset):
    dataset.write_images("{c}_{n}.png", 4, ("coot 1", "coot 2", "wren"))
    assert {3, 2} <= {len(run().counts) for run in dataset.get_layout_candidates()}


@pytest.mark.parametrize("prefix", ["", "train/"])
@pytest.mark.parametrize("name", ["no_label", "Not labeled", "_untagged"])
def test_init_with_no_label_directory_excludes_it(dataset, prefix, name):
    dataset.write_images(prefix + "{c}/{n}.png", 4, (*BIRDS, name))
    if prefix:
        dataset.write_images("test/{c}/{n}.png", 1, BIRDS)
    indexed = dataset.init()
    assert indexed.summary.classes == BIRDS
    assert "Skipped 4 images" in indexed.diagnostics_text


@pytest.mark.parametrize(("name", "classes"), [("everything", BIRDS), ("coot copy", BIRDS[:1])])
def test_init_with_directory_of_copies_offers_to_exclude_it(dataset, name, classes):
    dataset.write_images("{c}/{n}.png", 4, BIRDS)
    for label in classes:
        shutil.copytree(dataset.root / label, dataset.root / name, dirs_exist_ok=True)
    assert dataset.get_layout_candidates()[0]().counts == FOUR_PER_CLASS


def test_init_with_directory_of_resized_copies_offers_to_exclude_it(dataset):
    dataset.write_images("{c}/{n}.png", 4, BIRDS)
    dataset.write_images("small/{n}.png", 4, BIRDS)
    assert dataset.get_layout_candidates()[0]().counts == FOUR_PER_CLASS


def test_init_with_nested_directory_of_other_images_does_not_drop_it(dataset):
    dataset.write_images("{c}/{n}.png")
    dataset.write_images("more/{c}/{n}.png")
    assert len(dataset.get_layout_candidates()) > 1


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (("duck/diving/scaup", "duck/teal", "crow/rook"), {"scaup", "teal", "rook"}),
        (("duck/teal/red", "duck/eider", "kite/red"), {"duck/teal/red", "duck/eider", "kite/red"}),
    ],
)
def test_init_with_uneven_depths_offers_deepest_directories(dataset, paths, expected):
    dataset.write_images("train/{c}/{n}.png", 3, paths)
    dataset.write_images("test/{c}/{n}.png", 1, paths)
    deepest, outermost = (run() for run in dataset.get_layout_candidates())
    assert (set(deepest.counts), deepest.user_split_sizes) == (expected, (9, 3))
    assert outermost.summary.key == dataset.read().summary.key


def test_init_with_one_subject_per_class_infers_no_group(dataset):
    dataset.write_images("{c}/{n}.png", 3, [f"subject{index}" for index in range(5)])
    assert dataset.init().settings.group is None


def test_init_with_annotation_file_per_image_names_the_task(dataset):
    for name, _ in dataset.write_images("images/{n}.png", 15):
        dataset.write_file(f"boxes/{name[7:-4]}.txt", ["0 0.5 0.5 0.1 0.1"])
    assert "boxes/0.txt" in dataset.get_init_error()


def test_find_pairs_by_filename_with_keras_copies_links_those_of_one_source():
    names = ["aug_A1_0_4821.jpg", "aug_A2_0_77.jpg", "aug_A1_0_930.jpg", "aug_A2_0_5.jpg"]
    assert set(find_pairs_by_filename(names, ["coot"] * 4)) == {(0, 2), (1, 3)}


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("bright", "upright"), True),
        (("cleft", "Leftover"), True),
        (("turnLeft", "TURN_RIGHT"), False),
        (("clockwise", "anticlockwise"), False),
    ],
)
def test_init_with_direction_as_whole_word_disables_mirror(dataset, classes, expected):
    dataset.write_images("{c}/{n}.png", 3, classes)
    assert dataset.init().settings.mirror == expected


def test_init_command_with_many_classes_prints_largest_and_smallest(dataset, capsys):
    dataset.write_images("{c}/{n}.png", 3, BIRDS)
    counts = tuple(range(1, 1001))
    classes = tuple(f"bird{count:04}" for count in counts)
    update = {"classes": classes, "train_counts": counts, "test_counts": counts}
    init_command._print_summary(dataset.read().summary.model_copy(update=update))
    output = capsys.readouterr().out
    assert [name in output for name in ("bird0001", "bird0500", "bird1000")] == [True, False, True]
    assert len(output.splitlines()) < 30
