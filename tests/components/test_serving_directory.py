"""Adding a version to a serving directory, and comparing a model with the served one."""

import errno
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from unittest import mock

import pytest
from tfx.types import standard_artifacts

from augreg.components import pusher, serving_directory
from augreg.components.serving_directory import (
    add_version,
    compare_with_served,
    compute_weights_fingerprint,
    find_served_version,
    read_version_record,
)
from augreg.schemas.records.model_card import MODEL_CARD_FILE, ModelCard
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.pushed_version import (
    REFUSALS_PROPERTY,
    VERSION_RECORD_FILE,
    PushRequest,
    RefusalCode,
    VersionRecord,
)
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import load_study

CLASSES = ("cat", "dog")


def make_record(score, *, balanced_accuracy=None, **fields):
    scores = {"accuracy": score, "balanced_accuracy": balanced_accuracy or score}
    defaults = {
        "study": "pets@1",
        "cell": "cell",
        "data": "photos",
        "data_fingerprint": "data-a",
        "weights_fingerprint": None,
        "classes": CLASSES,
        "metric": "accuracy",
        "view": "plain",
        "scores": {"plain": scores},
        "margin": 0.01,
    }
    return VersionRecord(score=score, **defaults | fields)


def write_model(directory, record=None):
    """Write the files of a SavedModel, with a valid card and placeholder graph and weights."""
    card = ModelCard(
        classes=CLASSES,
        preparation=PreprocessingConfig(
            height=8, width=8, channels=1, fit="pad", value_range=(0, 255)
        ),
        training=expand_grid(load_study("demo"))[0].training,
    )
    files = {MODEL_CARD_FILE: card.model_dump_json(), "saved_model.pb": "graph"}
    files["variables/variables.index"] = str(directory)
    if record:
        files[VERSION_RECORD_FILE] = record.model_dump_json()
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


@pytest.fixture
def served_directory(tmp_path):
    return write_model(tmp_path / "serving/100", make_record(0.84)).parent


def get_codes(candidate, directory):
    return [refusal.code for refusal in compare_with_served(candidate, directory)]


def run_pusher(tmp_path, directory, record):
    model, pushed_model = standard_artifacts.Model(), standard_artifacts.PushedModel()
    model.uri = str(write_model(tmp_path / "model/Format-Serving").parent)
    pushed_model.uri = str(tmp_path / "pushed_model")
    request = PushRequest(directory=str(directory), record=record, force=False)
    properties = {"custom_config": request.model_dump_json()}
    # The placeholder has no graph to package.
    with mock.patch("augreg.models.serving.packaging.package_model", return_value=None):
        pusher.Executor().Do({"model": [model]}, {"pushed_model": [pushed_model]}, properties)
    return pushed_model


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (make_record(0.57), [RefusalCode.WORSE_THAN_SERVED]),
        (make_record(0.57, margin=0.5), [RefusalCode.WORSE_THAN_SERVED]),
        (make_record(0.57, data_fingerprint="data-b"), [RefusalCode.WORSE_THAN_SERVED]),
        (
            make_record(0.57, metric="balanced_accuracy", balanced_accuracy=0.9),
            [RefusalCode.WORSE_THAN_SERVED],
        ),
        (make_record(0.99, classes=("0", "1")), [RefusalCode.CLASSES_DIFFER]),
        (make_record(0.835), []),
        (make_record(0.9, data_fingerprint="data-b"), []),
    ],
)
def test_compare_with_served_refuses_only_lower_score_or_other_classes(
    served_directory, candidate, expected
):
    assert get_codes(candidate, served_directory) == expected


def test_compare_with_served_same_weights_passes_with_lower_score(served_directory):
    fingerprint = compute_weights_fingerprint(served_directory / "100")
    assert get_codes(make_record(0.8, weights_fingerprint=fingerprint), served_directory) == []


@pytest.mark.parametrize("fingerprint", ["data-a", "data-b"])
def test_compare_with_served_message_has_studies_scores_and_differing_data(
    served_directory, fingerprint
):
    candidate = make_record(0.57, study="trial@2", data_fingerprint=fingerprint)
    [(_, message)] = compare_with_served(candidate, served_directory)
    assert all(value in message for value in ("trial@2", "pets@1", "0.5700", "0.8400"))
    assert ("data-a" in message) == (fingerprint != "data-a")


def test_compare_with_served_version_without_record_compares_classes(served_directory):
    (served_directory / "100" / VERSION_RECORD_FILE).unlink()
    assert get_codes(make_record(0.57), served_directory) == []
    assert get_codes(make_record(0.99, classes=("0", "1")), served_directory) == [
        RefusalCode.CLASSES_DIFFER
    ]


@pytest.mark.parametrize("name", [MODEL_CARD_FILE, VERSION_RECORD_FILE])
def test_compare_with_served_corrupt_file_refuses(served_directory, name):
    (served_directory / "100" / name).write_text("{")
    assert get_codes(make_record(0.99), served_directory) == [RefusalCode.SERVED_UNREADABLE]


def test_read_version_record_unknown_field_is_ignored(served_directory):
    path = served_directory / "100" / VERSION_RECORD_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | {"later_field": 1}))
    assert read_version_record(served_directory / "100") == make_record(0.84)


def test_find_served_version_ignores_other_names_and_incomplete_versions(served_directory):
    for name in ("99", "99.bak", "100.bak", "1000x", "101"):
        write_model(served_directory / name)
    (served_directory / "101/saved_model.pb").unlink()
    assert find_served_version(served_directory) == served_directory / "100"


def test_add_version_concurrent_pushes_in_one_second_add_two_versions(tmp_path, monkeypatch):
    monkeypatch.setattr(serving_directory.time, "time", lambda: 500.0)
    models, barrier = [write_model(tmp_path / name) for name in "ab"], Barrier(2)

    def push_model(model):
        barriers = [barrier]  # both have chosen the same number before either renames
        return add_version(model, tmp_path / "out", lambda: barriers and barriers.pop().wait(30))

    with ThreadPoolExecutor(2) as executor:
        versions = list(executor.map(push_model, models))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["500", "501"]
    assert list(map(compute_weights_fingerprint, versions)) == list(
        map(compute_weights_fingerprint, models)
    )


def test_add_version_clock_behind_served_version_becomes_newest(served_directory, tmp_path):
    write_model(served_directory / "99999999999")
    version = add_version(write_model(tmp_path / "model"), served_directory, lambda: None)
    assert find_served_version(served_directory) == version


def test_pusher_full_disk_leaves_directory_unchanged(served_directory, tmp_path, monkeypatch):
    copy_file, visible_names = shutil.copyfile, set()

    def copy_until_full(source, target, **options):
        copy_file(source, target, **options)
        if Path(target).is_relative_to(served_directory) and Path(target).name == "variables.index":
            visible_names.update(path.name for path in served_directory.glob("[0-9]*"))
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", copy_until_full)
    pushed_model = run_pusher(tmp_path, served_directory, make_record(0.9))
    [(code, message)] = json.loads(pushed_model.get_string_custom_property(REFUSALS_PROPERTY))
    assert code == RefusalCode.WRITE_FAILED
    assert str(served_directory) in message
    assert visible_names == {path.name for path in served_directory.iterdir()} == {"100"}


def test_pusher_better_version_added_since_check_is_not_replaced(served_directory, tmp_path):
    pushed_model = run_pusher(tmp_path, served_directory, make_record(0.57))
    assert pushed_model.get_int_custom_property("pushed") == 0
    assert [path.name for path in served_directory.iterdir()] == ["100"]
