"""Tables are checked against the files: which column joins them, and whether it is one label."""

import json

import numpy as np
import openpyxl
import pytest

from augreg.components.datasets.readers.label_checks import find_tag_lists, validate_classes
from augreg.schemas.errors import InputError
from tests.components.dataset_builder import DatasetBuilder

BIRDS = ("coot", "rook", "wren")


@pytest.fixture
def dataset(tmp_path):
    return DatasetBuilder(tmp_path)


def write_rows(dataset, name, header, rows):
    dataset.write_file(name, [header, *(",".join(map(str, row)) for row in rows)])


def write_json(dataset, name, document):
    dataset.write_file(name, [json.dumps(document)])


def write_workbook(dataset, name, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(dataset.root / name)


def get_labels(indexed):
    return indexed.manifest.label.to_dict()


def get_filename(name):
    return name.rpartition("/")[2]


@pytest.mark.parametrize(
    ("pattern", "reference"),
    [
        ("photos/{n}.png", "/data/upload/3/0a1b2c{n:02x}-{n}.png"),
        ("photos/DSC{n}.png", "/data/upload/3/0a1b2c{n:02x}-DSC{n}.png"),
        ("photos/bird ({n}).png", "/data/upload/3/0a1b2c{n:02x}-bird_{n}.png"),
        ("photos/{n}.png", "123e4567-e89b-12d3-a456-4266141740{n:02}_{n}.png"),
        ("photos/my {n}.png", "https://example.org/my%20{n}.png?size=1/2"),
        ("{n}.png", "/data/local-files/?d={n}.png"),
        ("media/0a1b2c{n:02x}-{n}.png", "{n}.png"),
    ],
)
def test_init_with_uploaded_names_and_task_counter_joins_by_name(dataset, pattern, reference):
    images = dataset.write_images(pattern, 4, BIRDS)
    rows = [
        (1, label, (index + 1) % 12, reference.format(n=index), index / 7)
        for index, (_, label) in enumerate(images)
    ]
    write_rows(dataset, "export.csv", "annotator,choice,id,image,lead_time", rows)
    assert get_labels(dataset.init()) == dict(images)


@pytest.mark.parametrize(
    ("header", "row"), [("id,photo_no,label", "{}"), ("image,reference,label", "{}.png")]
)
def test_init_with_two_disagreeing_path_columns_offers_both(dataset, header, row):
    images = dataset.write_images("{n}.png", 4, BIRDS)
    rows = [
        (row.format(index), row.format((index + 1) % 12), label)
        for index, (_, label) in enumerate(images)
    ]
    write_rows(dataset, "labels.csv", header, rows)
    labels = [get_labels(run())["1.png"] for run in dataset.get_layout_candidates()]
    assert labels == ["rook", "coot"]


@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_init_with_matching_counter_and_missing_filenames_asks(dataset, suffix):
    images = dataset.write_images("{n}.png", 4, BIRDS)
    rows = [(index, f"old{index}{suffix}", label) for index, (_, label) in enumerate(images)]
    write_rows(dataset, "labels.csv", "id,image,label", rows)
    [run_candidate] = dataset.get_layout_candidates()
    assert run_candidate().settings.path_column == "id"


def test_init_with_table_named_after_directory_joins_that_directory(dataset):
    dataset.write_images("site 1/{n}.png")
    images = dataset.write_images("site 2/{n}.png", 4, BIRDS)
    write_rows(dataset, "labels of site 2.csv", "id,class", enumerate(dict(images).values()))
    assert get_labels(dataset.get_layout_candidates()[0]()) == dict(images)


def test_init_with_numbers_of_prefixed_files_and_identical_copies_joins_them(dataset):
    images = dataset.write_images("part1/image_{n}.png", 4, BIRDS)
    dataset.write_file("part2/image_0.png", (dataset.root / images[0][0]).read_bytes())
    write_workbook(dataset, "a.xlsx", labels=enumerate(dict(images).values()))
    assert get_labels(dataset.init()) == dict(images)


def test_read_with_missing_file_of_unknown_suffix_does_not_substitute_another(dataset):
    images = dataset.write_images("{n}.png")
    write_rows(dataset, "a.csv", "id,label", [*images[1:], ("0.happy", "cat")])
    with pytest.raises(InputError, match=r"0\.happy"):
        dataset.read()


def test_init_with_ids_repeated_in_third_directory_offers_to_exclude_it(dataset):
    images = dataset.write_images("part1/a{n}.png", 3) + dataset.write_images("part2/b{n}.png", 3)
    dataset.write_images("retouched/a{n}.png", 1)
    write_rows(dataset, "a.csv", "id,label", [(get_filename(n), label) for n, label in images])
    assert get_labels(dataset.get_layout_candidates()[-1]()) == dict(images)


def test_init_with_subject_as_only_column_offers_it_as_label(dataset):
    images = dataset.write_images("{n}.png", 4, BIRDS)
    write_rows(dataset, "a.csv", "image,subject", images)
    assert get_labels(dataset.get_layout_candidates()[0]()) == dict(images)


def test_read_with_mostly_storage_directories_raises(dataset):
    dataset.write_images("{c}/{n}.png", 4, ("Images1", "Images2", "outlines"))
    with pytest.raises(InputError, match="storage"):
        dataset.read()


JSON_DOCUMENTS = {
    "tasks": lambda labels: [
        {
            "id": index,
            "data": {"image": f"/data/local-files/?d=photos/{name}"},
            "annotations": [{"by": index % 2, "result": [{"value": {"choices": [label]}}]}],
        }
        for index, (name, label) in enumerate(labels.items())
    ],
    "mapping": dict,
    "pairs": lambda labels: {"version": 1, "labels": list(labels.items())},
    "wrapped mapping": lambda labels: {"classes": BIRDS, "labels": labels},
    "by class": lambda labels: {
        bird: [name for name in labels if labels[name] == bird] for bird in BIRDS
    },
    "columns": lambda labels: {"images": list(labels), "labels": list(labels.values())},
}


@pytest.mark.parametrize("form", JSON_DOCUMENTS)
def test_init_with_json_reads_labels(dataset, form):
    images = dataset.write_images("photos/a{n}.png", 4, BIRDS)
    labels = {get_filename(name): label for name, label in images}
    write_json(dataset, "export.json", JSON_DOCUMENTS[form](labels))
    assert get_labels(dataset.init()) == dict(images)


def test_init_with_workbook_beside_storage_directories_reads_sheet(dataset):
    images = dataset.write_images("Images1/a{n}.png", 2, BIRDS)
    images += dataset.write_images("Images2/b{n}.png", 2, BIRDS)
    dataset.write_images("outlines/c{n}.png", 1)
    rows = [("file", "kind"), *((get_filename(name), label) for name, label in images)]
    write_workbook(dataset, "labels.xlsx", notes=[["Spring survey"]], labels=rows)
    assert get_labels(dataset.init()) == dict(images)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig"])
def test_init_with_byte_order_mark_reads_table(dataset, encoding):
    images = dataset.write_images("{n}.png", 4, ("mésange", "rook"))
    text = "\r\n".join(map("\t".join, [("image", "label"), *images]))
    dataset.write_file("labels.txt", text.encode(encoding))
    assert get_labels(dataset.init()) == dict(images)


@pytest.mark.parametrize("name", ["coco.json", "tags.xml", "old.xls", "latin.csv", "two.xlsx"])
def test_init_with_unreadable_annotations_beside_directories_names_them(dataset, name):
    files = [file for file, _ in dataset.write_images("{c}/a{n}.png", 4, ("north", "south"))]
    if name == "coco.json":
        records = [{"id": index, "file_name": file} for index, file in enumerate(files)]
        write_json(dataset, name, {"images": records, "annotations": [{"bbox": [0, 0, 1, 1]}]})
    elif name == "two.xlsx":
        write_workbook(dataset, name, old=[files[:1]], new=[files[:1]])
    else:
        text = "" if name == "old.xls" else "\n".join(f"{file},é" for file in files)
        dataset.write_file(name, text.encode("latin-1"))
    assert name in dataset.get_init_error()
    [run_candidate] = dataset.get_layout_candidates()
    assert run_candidate().counts == {"north": 4, "south": 4}


def test_init_with_unrelated_text_file_takes_classes_from_names(dataset):
    images = dataset.write_images("10{n}_{c}.png", 4, BIRDS)
    dataset.write_file("info.txt", [f"{index % 2} {index + 1990}" for index in range(12)])
    indexed = dataset.init()
    assert (get_labels(indexed), "info.txt" in indexed.diagnostics_text) == (dict(images), True)


@pytest.mark.parametrize("label", ["coot wren", "coot|wren", "\"['coot', 'wren']\""])
def test_init_with_tag_lists_offers_to_skip_or_keep_them(dataset, label):
    write_rows(
        dataset, "a.csv", "image,labels", dataset.write_images("{n}.png", 3, (*BIRDS, label))
    )
    skipping, keeping = (run().summary.classes for run in dataset.get_layout_candidates())
    assert (skipping, len(keeping)) == (BIRDS, 4)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["great dane", "great pyrenees", "husky", "siberian husky"], False),
        (["red apple", "green apple", "red pepper", "green pepper"], False),
        (["mask", "no mask", "10", "10,000", "n/a", "['cat']"], False),
        (["clear wood", "clear wood road", "haze wood", "haze wood road", "clear haze wood"], True),
        (["0", "16", "16 0"], True),
        (["coot", "coot;rook", "wren"], True),
    ],
)
def test_find_tag_lists_distinguishes_tags_from_words(labels, expected):
    assert bool(find_tag_lists(labels)) == expected


@pytest.mark.parametrize("template", ["{:.1f}", "{:.2f} kg", "{:.3e}"])
def test_init_with_measurements_reports_regression(dataset, template):
    names = [name for name, _ in dataset.write_images("{n}.png", 15)]
    values = map(template.format, np.random.default_rng(0).normal(9, 2, len(names)))
    write_rows(dataset, "a.csv", "image,target", zip(names, values, strict=True))
    assert "regression" in dataset.get_init_error()


@pytest.mark.parametrize("template", ["{}", "{}.5"])
def test_validate_classes_with_repeated_numbers_accepts_them(template):
    assert len(validate_classes([template.format(index % 50) for index in range(100)])) == 50


@pytest.mark.parametrize("spelling", ["sea gull.", "\uff53ea gull", "sea_gull", "sea\u200b gull"])
def test_validate_classes_with_two_spellings_raises(spelling):
    with pytest.raises(InputError, match="two ways"):
        validate_classes(["sea gull", "rook", spelling])


def test_validate_classes_with_signs_keeps_them_distinct():
    assert len(validate_classes(["A+", "A-", "A", "a", "-1", "1", ".5", "5"])) == 8


@pytest.mark.parametrize(
    ("columns", "expected_text"), [("xmin,ymin", "detection"), ("rater,time", "several labels")]
)
def test_init_with_several_rows_per_image_names_the_task(dataset, columns, expected_text):
    images = dataset.write_images("{n}.png")
    rows = [(name, bird, 1, 2) for name, _ in images for bird in BIRDS]
    write_rows(dataset, "a.csv", f"photo,class,{columns}", rows)
    assert expected_text in dataset.get_init_error()


def test_init_with_one_box_per_image_reads_classes(dataset):
    images = dataset.write_images("{n}.png")
    write_rows(dataset, "a.csv", "file,class,xmin,ymin", [(*image, 1, 2) for image in images])
    assert get_labels(dataset.init()) == dict(images)


def test_init_with_few_repeated_rows_merges_equal_and_skips_conflicting(dataset):
    images = dataset.write_images("{n}.png")
    write_rows(dataset, "a.csv", "file,class", [*images, images[1], ("0.png", "dog")])
    assert get_labels(dataset.init()) == dict(images[1:])


def test_init_with_main_class_beside_flags_offers_it_first(dataset):
    images = dataset.write_images("{n}.png", 4, BIRDS)
    rows = [
        (index, label, *(int(bird == label or (bird, index) == ("coot", 1)) for bird in BIRDS))
        for index, (_, label) in enumerate(images)
    ]
    write_rows(dataset, "a.csv", "id,foreground,coot,rook,wren", rows)
    assert get_labels(dataset.get_layout_candidates()[0]()) == dict(images)


@pytest.mark.parametrize(
    ("start", "name", "lines"),
    [
        (0, "synsets.txt", BIRDS),
        (1, "classes.txt", BIRDS),
        (1, "labels.txt", ["3 wren", "1 coot", "2 rook", "4 swan"]),
        (0, "signnames.csv", ["name,id", "coot,0", "rook,1", "wren,2"]),
        (0, "label_map.json", ['{"2": "wren", "0": "coot", "1": "rook"}']),
        (0, "classes.json", [json.dumps(BIRDS)]),
    ],
)
def test_init_with_class_list_names_numeric_labels(dataset, start, name, lines):
    images = dataset.write_images("images/a{n}.png", 4, BIRDS)
    rows = [f"{get_filename(file)[:-4]} {start + BIRDS.index(label)}" for file, label in images]
    dataset.write_file("default.txt", rows)
    dataset.write_file(name, lines)
    indexed = dataset.init()
    assert get_labels(indexed) == dict(images)
    assert "Not used" not in indexed.diagnostics_text


def test_read_with_specified_layout_and_class_list_keeps_numbers(dataset):
    dataset.write_images("{c}/{n}.png", 4, "012")
    dataset.write_file("classes.txt", BIRDS)
    assert dataset.read().summary.classes == BIRDS
    assert dataset.read(layout="folders", levels="class").summary.classes == tuple("012")


def test_init_with_list_of_unknown_purpose_offers_names_and_numbers(dataset):
    dataset.write_images("{c}/{n}.png", 4, "012")
    dataset.write_file("birds.txt", BIRDS)
    classes = [run().summary.classes for run in dataset.get_layout_candidates()]
    assert classes == [BIRDS, tuple("012")]


def test_init_with_class_list_of_other_length_keeps_numbers(dataset):
    dataset.write_images("{c}/{n}.png", 4, "012")
    dataset.write_file("classes.txt", ["name", *BIRDS])
    assert dataset.init().summary.classes == tuple("012")
