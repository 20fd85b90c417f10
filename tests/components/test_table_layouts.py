"""Layout inference from annotation tables."""

import json
import shutil
from pathlib import PurePath

import pytest

from augreg.schemas.errors import InputError
from tests.components.dataset_builder import PETS, DatasetBuilder

SIX_PER_CLASS = {"cat": 6, "dog": 6}


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


def get_stem(name):
    return PurePath(name).stem


@pytest.mark.parametrize(
    ("table", "header", "row"),
    [
        ("labels.csv", "id,breed", "{stem},{c}"),
        ("labels.csv", "Bild;Tierart", "{stem}.png;{c}"),
        ("labels.csv", ",photo,kind,width", "{n},{stem},{c},12"),
        ("labels.csv", "image_id,dx,dx_type,sex", "{stem},{c},{half},{half}"),
        ("labels.csv", "file,class_id,class_name", "{stem}.jpg,{odd},{c}"),
        ("labels.csv", "id,animal", "{n},{c}"),
        ("meta/all.tsv", "src\tkind", "C:\\Users\\me\\train\\{stem}.png\t{c}"),
        ("labels.csv", "path,label", "/content/drive/pets/{stem}.png,{c}"),
        ("labels.csv", "Pets, by photo,\n\nname,is,note", "{stem},{c},"),
        ("list.txt", "# Image Class\n# A Label", "train/{stem}.png {c}"),
        ("labels.csv", None, "{stem},{c}"),
        ("labels.csv", "image,cat,dog,bird", "{stem},{even}.0,{odd}.0,0.0"),
        ("metadata.jsonl", None, '{{"file_name": "train/{stem}.png", "labels": ["{c}"]}}'),
    ],
)
def test_layout_with_any_header_and_path_format_gives_same_labels(dataset, table, header, row):
    images = dataset.write_images("train/{n:04}.png")
    dataset.write_images("test/x{n}.png", 5)
    values = (
        {
            "stem": get_stem(name),
            "c": label,
            "n": index,
            "odd": index % 2,
            "even": 1 - index % 2,
            "half": "ab"[index < 6],
        }
        for index, (name, label) in enumerate(images)
    )
    dataset.write_file(
        table, [*filter(None, [header]), *(row.format(**fields) for fields in values)]
    )
    dataset.write_file(
        "sample_submission.csv", ["id,cat,dog", *(f"x{index},1,0" for index in range(10))]
    )
    for indexed in (dataset.init(), dataset.read()):
        assert (indexed.manifest.label.to_dict(), indexed.user_split_sizes) == (dict(images), None)
        assert "Skipped 10 unlabelled images" in indexed.diagnostics_text


@pytest.mark.parametrize(
    ("column_name", "train", "test"),
    [
        ("is_valid", "False", "True"),
        ("is_training_image", "1", "0"),
        ("data set", "train", "test"),
        ("Usage", "Training", "PublicTest"),
    ],
)
def test_init_with_split_column_recognizes_it_by_values(dataset, column_name, train, test):
    images = enumerate(dataset.write_images("images/{n}.png"))
    rows = [
        f"{name},{label},{train if index < 8 else test},p{index // 2}"
        for index, (name, label) in images
    ]
    dataset.write_file("labels.csv", [f"fname,label,{column_name},patient_id", *rows])
    indexed = dataset.init()
    assert (indexed.user_split_sizes, indexed.settings.group) == ((8, 4), "patient_id")
    assert indexed.manifest.unit.nunique() == 6


@pytest.mark.parametrize("table", ["{split}/metadata.csv", "{split}.csv", "labels/{split}_set.csv"])
def test_init_with_table_per_split_resolves_repeated_filenames(dataset, table):
    for split, count in (("train", 6), ("test", 2)):
        images = dataset.write_images(
            f"{split}/{{n}}.png", count, PETS[:: 1 if split == "train" else -1]
        )
        rows = (f"{PurePath(name).name},{label}" for name, label in images)
        dataset.write_file(table.format(split=split), ["file_name,label", *rows])
    indexed = dataset.init()
    assert indexed.user_split_sizes == (12, 4)
    assert indexed.manifest.label[["train/0.png", "test/0.png"]].tolist() == ["cat", "dog"]


def test_init_with_unknown_split_value_offers_candidates(dataset):
    images = enumerate(dataset.write_images("{n}.png"))
    rows = (f"{name},{label},{('check', 'train')[index < 8]}" for index, (name, label) in images)
    dataset.write_file("labels.csv", ["path,label,use", *rows])
    assert [
        run_candidate().user_split_sizes for run_candidate in dataset.get_layout_candidates()
    ] == [(8, 4), None]


def test_init_with_pixel_table_reports_unsupported_format(dataset):
    dataset.write_file(
        "train.csv",
        [",".join(["label", *(f"pixel{index}" for index in range(784))]), "1" + ",0" * 784],
    )
    assert "pixels in a table are not supported" in dataset.get_init_error()


def test_init_with_one_hot_tables_allows_missing_class(dataset):
    for split, classes in (("train", "abc"), ("valid", "abc"), ("test", "bc")):
        images = dataset.write_images(f"{split}/{split}{{n}}_jpg.rf.{'0' * 32}.jpg", 4, classes)
        rows = [
            [PurePath(name).name, *("01"[label == class_name] for class_name in classes), "0"]
            for name, label in images
        ]
        rows[0][1:] = ["0"] * len(classes) + ["1"]
        header = ["filename", *classes, "Unlabeled"]
        dataset.write_file(f"{split}/_classes.csv", map(", ".join, [header, *rows]))
    indexed = dataset.init()
    assert (indexed.summary.classes, indexed.user_split_sizes) == (("a", "b", "c"), (22, 7))
    assert "Skipped 3 images without one clear label" in indexed.diagnostics_text


def test_init_with_nested_archives_and_unlabelled_test_table_reads_train_split(dataset):
    images = dataset.write_images("train/{n}.png")
    dataset.write_images("test/{n}.png", 2)
    dataset.write_file(
        "train.csv", ["id,has_fur", *(f"{get_stem(name)},{label}" for name, label in images)]
    )
    dataset.write_file("test.csv", ["id", *map(str, range(4))])
    for split in ("train", "test"):
        shutil.make_archive(dataset.root / split, "zip", dataset.root, split)
        shutil.rmtree(dataset.root / split)
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == (SIX_PER_CLASS, None)
    assert all(name.startswith("train/") for name in indexed.manifest.index)


def test_init_with_class_named_train_takes_split_from_paths(tmp_path):
    dataset = DatasetBuilder(tmp_path / "dev")
    images = dataset.write_images("train/{c}/{n}.png", classes=("bus", "train"))
    images += dataset.write_images("test/{c}/{n}.png", 2, ("bus", "train"))
    dataset.write_file(
        "labels.csv", ["path,label", *(f"{dataset.root / name},{label}" for name, label in images)]
    )
    for indexed in (dataset.init(), dataset.init(source="labels.csv")):
        assert (indexed.summary.classes, indexed.user_split_sizes) == (("bus", "train"), (12, 4))


def test_init_with_numeric_labels_keeps_them_as_text(dataset):
    labels = ("10", "50", "10,000", "50,000", "na", "007", "nan")
    rows = [f'{name},"{label}"' for name, label in dataset.write_images("{n}.png", 3, labels)]
    dataset.write_file("labels.csv", ["path,label", *rows])
    skipping, keeping = (run_candidate() for run_candidate in dataset.get_layout_candidates())
    assert (set(skipping.counts), set(keeping.counts)) == (set(labels[:-1]), set(labels))


def test_init_with_two_label_columns_offers_both(dataset):
    images = enumerate(dataset.write_images("{n}.png"))
    dataset.write_file(
        "a.csv",
        [
            "pic,pet,fur colour",
            *(f"{name},{label},{'xy'[index < 6]}" for index, (name, label) in images),
        ],
    )
    assert [run_candidate().counts for run_candidate in dataset.get_layout_candidates()] == [
        SIX_PER_CLASS,
        {"x": 6, "y": 6},
    ]


def test_layout_with_storage_directories_prefers_table(dataset):
    images = dataset.write_images("part_1/a{n}.png", 3) + dataset.write_images("part_2/b{n}.png", 3)
    dataset.write_file(
        "meta.csv", ["image_id,dx", *(f"{get_stem(name)},{label}" for name, label in images)]
    )
    assert dataset.init().counts == dataset.read().counts == SIX_PER_CLASS


def test_layout_with_table_contradicting_directories_is_ambiguous(dataset):
    images = enumerate(dataset.write_images("{c}/{n}.png"))
    dataset.write_file(
        "labels.csv", ["path,label", *(f"{name},{'xy'[index < 6]}" for index, (name, _) in images)]
    )
    assert [run_candidate().counts for run_candidate in dataset.get_layout_candidates()] == [
        {"x": 6, "y": 6},
        SIX_PER_CLASS,
    ]
    with pytest.raises(InputError, match="give different classes"):
        dataset.read()


def test_init_with_split_lists_and_class_directories_uses_lists(dataset):
    names = [
        name.removeprefix("images/")[:-4] for name, _ in dataset.write_images("images/{c}/{n}.jpg")
    ]
    dataset.write_file("meta/train.txt", names[:8])
    dataset.write_file("meta/test.txt", names[8:])
    dataset.write_file("meta/classes.txt", PETS)
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == (SIX_PER_CLASS, (8, 4))


def test_init_with_split_lists_and_label_table_combines_them(dataset):
    images = dataset.write_images("scans/{n}.png")
    dataset.write_file(
        "entries.csv",
        ["Image Index,Finding Labels", *(f"{name[6:]},{label}" for name, label in images)],
    )
    dataset.write_file("train_val_list.txt", [name[6:] for name, _ in images[:8]])
    dataset.write_file("test_list.txt", [name[6:] for name, _ in images[8:]])
    indexed = dataset.init()
    assert (indexed.counts, indexed.user_split_sizes) == (SIX_PER_CLASS, (8, 4))


def test_layout_with_flat_test_directory_takes_its_labels_from_table(dataset):
    dataset.write_images("train/{c}/images/{n}.png")
    images = dataset.write_images("val/images/v{n}.png", 2, PETS[::-1])
    dataset.write_images("test/images/{n}.png")
    dataset.write_file(
        "val/annotations.txt", [f"{PurePath(name).name}\t{label}\t0\t63" for name, label in images]
    )
    for indexed in (dataset.init(), dataset.read()):
        assert indexed.user_split_sizes == (12, 4)
        assert indexed.manifest.label[indexed.manifest.split == "test"].to_dict() == dict(images)


def test_layout_with_patient_column_groups_or_reports_it(dataset):
    images = list(enumerate(dataset.write_images("{c}/{n}.png", 20)))
    rows = [
        json.dumps({"file": name, "lesion_id": index // 2, "Patient ID": index // 4})
        for index, (name, _) in images
    ]
    dataset.write_file("cases.jsonl", rows)
    assert dataset.init().manifest.unit.nunique() == 10
    assert [
        diagnostic.kind
        for diagnostic in dataset.read().summary.notices
        if diagnostic.affects_scores
    ] == ["ungrouped"]
    dataset.write_file(
        "cases.jsonl",
        (
            json.dumps({"file": name, "patient": index % 5, "set": ("test", "train")[index < 30]})
            for index, (name, _) in images
        ),
    )
    indexed = dataset.init()
    assert (indexed.user_split_sizes, "ungrouped" in indexed.kinds) == ((30, 10), True)


def test_read_with_missing_file_does_not_substitute_same_filename(dataset):
    images = dataset.write_images("a/{n}.png") + dataset.write_images("b/{n}.png")
    dataset.write_file("labels.csv", ["path,label", *map(",".join, images)])
    (dataset.root / "a/0.png").unlink()
    with pytest.raises(InputError, match=r"(?s)1 of 24 images are unreadable.*a/0\.png"):
        dataset.read("labels.csv")


def test_init_with_id_in_two_directories_offers_both(dataset):
    images = dataset.write_images("small/{n}.png")
    dataset.write_images("large/{n}.png")
    dataset.write_file(
        "labels.csv", ["id,label", *(f"{get_stem(name)},{label}" for name, label in images)]
    )
    assert [
        min(run_candidate().manifest.index) for run_candidate in dataset.get_layout_candidates()
    ] == [
        "large/0.png",
        "small/0.png",
    ]
