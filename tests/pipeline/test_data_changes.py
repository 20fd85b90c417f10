"""Whether a study's data counts as changed after the study ran."""

import json
import os
import shutil

import pytest

from augreg.pipeline import api
from augreg.pipeline.analysis import data_changes
from augreg.pipeline.analysis.data_changes import has_data_changed
from tests.fake_results import make_pending_results
from tests.helpers import make_random_image, save_image


def relabel_image(photos):
    (photos / "a/0.png").rename(photos / "b/moved.png")


def swap_classes(photos):
    for old_name, new_name in (("a", "c"), ("b", "a"), ("c", "b")):
        (photos / old_name).rename(photos / new_name)


def overwrite_image(photos):
    stat_result = (photos / "a/0.png").stat()
    save_image(make_random_image(999), photos / "a/0.png")
    os.utime(photos / "a/0.png", ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))


def add_image(photos):
    save_image(make_random_image(999), photos / "a/new.png")


def delete_image(photos):
    (photos / "a/0.png").unlink()


def touch_image(photos):
    (photos / "a/0.png").touch()


def clear_directory(photos):
    shutil.rmtree(photos)
    photos.mkdir()


@pytest.fixture
def results(tmp_path, monkeypatch):
    # The images are written just before the study is recorded.
    monkeypatch.setattr(data_changes, "_TIMESTAMP_RESOLUTION_SECONDS", 0)
    for index in range(40):
        save_image(make_random_image(index), tmp_path / "photos" / "ab"[index % 2] / f"{index}.png")
    return make_pending_results(tmp_path, data={"source": "photos"})


@pytest.mark.parametrize(
    "modify", [relabel_image, swap_classes, overwrite_image, add_image, delete_image]
)
def test_has_data_changed_modified_data_is_true(results, tmp_path, modify):
    modify(tmp_path / "photos")
    assert has_data_changed(results)


@pytest.mark.parametrize("modify", [touch_image, shutil.rmtree, clear_directory])
def test_has_data_changed_same_or_absent_data_is_false(results, tmp_path, modify):
    modify(tmp_path / "photos")
    assert not has_data_changed(results)


def test_has_data_changed_untouched_data_is_not_indexed(results, monkeypatch):
    monkeypatch.setattr(
        data_changes, "index_dataset", lambda *_: pytest.fail("the data was indexed")
    )
    assert not has_data_changed(results)


@pytest.mark.e2e
def test_has_data_changed_corrupt_image_in_copied_project_is_true(project_copy):
    assert not has_data_changed(api.read_results(None, project_copy.workspace))
    (project_copy.directory / "photos/train/1/0.png").write_text("")
    assert has_data_changed(api.read_results(None, project_copy.workspace))


@pytest.mark.e2e
def test_has_data_changed_workspace_copied_beside_unrelated_data_is_false(project_copy):
    shutil.rmtree(project_copy.directory / "photos")
    for index in range(40):
        save_image(
            make_random_image(index),
            project_copy.directory / "photos" / "ab"[index % 2] / f"{index}.png",
        )
    assert not has_data_changed(api.read_results(None, project_copy.workspace))


@pytest.mark.e2e
@pytest.mark.parametrize("is_changed", [False, True])
def test_verdict_and_view_report_changed_data(project_copy, is_changed):
    if is_changed:
        (project_copy.directory / "photos/train/1/0.png").rename(
            project_copy.directory / "photos/train/2/moved.png"
        )
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    output = project_copy.run_command("verdict", "--json", env=environment)
    assert json.loads(output.stdout)["data_changed"] is is_changed
    imported_modules = {line.rpartition("|")[2].strip() for line in output.stderr.splitlines()}
    assert imported_modules & {"typer", "tensorflow"} == {"typer"}
    assert (
        str(project_copy.directory / "photos") in project_copy.run_command("verdict").stdout
    ) is is_changed
    project_copy.run_command("view", "--out", "report")
    assert (
        "note data-changed" in (project_copy.directory / "report/index.html").read_text()
    ) is is_changed
