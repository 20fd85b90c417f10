"""The commands, with data and models at URLs."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from augreg.components.datasets.file_listing import list_files
from augreg.pipeline import api
from augreg.schemas import urls
from tests.helpers import Project, write_brightness_classes
from tests.remote.servers import ACCESS_KEY, SECRET_KEY

STUDY = """\
grid: {network: allcnn-shallower, augmentation: none, regularization: none, seed: 0}
training: {epochs: 2, width: 0.1, batch_size: 32, learning_rate: 0.05}
evaluation: {tta_views: 1}
"""
COMPILE_OPTIONS = ("--image", "augreg:1", "--out", "pipeline.yaml")
SCORE_FIELDS = ("cell", "accuracy", "balanced_accuracy", "accuracy_tta")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    project.directory.mkdir()
    (project.directory / "study.yaml").write_text(STUDY)
    return project


def upload_directory(s3, directory, url):
    s3.pipe(
        {f"{url}/{name}": path.read_bytes() for name, path in list_files(directory).by_name.items()}
    )


def pack_directory(directory):
    archive = shutil.make_archive(directory, "zip", directory.parent, directory.name)
    return Path(archive).read_bytes()


def find_files_containing(text, *directories):
    paths = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]


def read_scores(project):
    return [{field: row[field] for field in SCORE_FIELDS} for row in project.read_results()]


def test_study_from_bucket_matches_local_copy_and_pushes(
    project, s3, url, proxy, https_server, tmp_path
):
    photos, new_photos = tmp_path / "photos", tmp_path / "new"
    write_brightness_classes(photos, {"dark": 510, "light": 510})  # a listing page holds 1,000
    write_brightness_classes(new_photos, {"dark": 10, "light": 10}, seed=1)
    upload_directory(s3, photos, f"{url}/photos")
    upload_directory(s3, new_photos, f"{url}/new")
    local_project = project.copy_to(tmp_path / "local")
    local_project.run_command("run", "study.yaml", "--data", photos)
    project.run_command("run", "study.yaml", "--data", f"{url}/photos")
    assert read_scores(project) == read_scores(local_project)
    [cell] = [row["cell"] for row in read_scores(project)]

    # Reading results sends no request.
    proxy.reset(b" HTTP/1.1\r\n")
    project.run_command("view", "--out", "report")
    for command in ("results", "verdict"):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        assert "fsspec" not in project.run_command(command, env=environment).stderr
    assert proxy.count == 0

    proxy.reset(b"PUT /", max_count=2)
    project.run_command("push", cell, f"{url}/serving", status=1)
    assert not [path for path in s3.find(f"{url}/serving") if "/.draft-" not in path]
    proxy.reset(b"PUT /")
    version = project.run_command("push", cell, f"{url}/serving").stdout.strip()
    assert s3.exists(f"{version}/saved_model.pb")
    assert version in project.run_command("lineage", f"{url}/serving").stdout

    s3.get(version, str(tmp_path / "model"), recursive=True)
    https_server.content = pack_directory(tmp_path / "model")
    expected = api.predict(tmp_path / "model", [new_photos])
    expected = [row._replace(file=row.file.replace(str(tmp_path), url)) for row in expected]
    for model in (f"{url}/serving", version, f"https://{https_server.address}/model.zip"):
        output = project.run_command("predict", model, f"{url}/new", "--format", "json").stdout
        assert json.loads(output) == [row._asdict() for row in expected]
    assert api.evaluate(version, f"{url}/new") == api.evaluate(tmp_path / "model", new_photos)
    for key in (ACCESS_KEY, SECRET_KEY):
        assert not find_files_containing(key, tmp_path)

    s3.rm_file(f"{url}/photos/dark/0.png")
    with pytest.raises(api.PushRefusedError) as error:
        api.push(cell, f"{url}/serving", project.workspace)
    assert error.value.codes == {api.RefusalCode.DATA_CHANGED}


@pytest.mark.parametrize("command", ["run demo --data", "init", "push best", "evaluate {url}"])
@pytest.mark.parametrize("fault", ["secret key", "access key", "bucket", "server"])
def test_command_storage_fault_is_one_line(project, url, proxy, monkeypatch, command, fault):
    if fault == "secret key":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    elif fault == "access key":
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "hunter2")
    elif fault == "bucket":
        url = "s3://missing-bucket/photos"
    else:
        proxy.reset(b"GET /", max_count=0)
    (project.directory / "study.yaml").unlink()
    start_time = time.monotonic()
    result = project.run_command(*command.format(url=url).split(), url, status=2)
    assert time.monotonic() - start_time < 60
    [line] = result.stderr.splitlines()
    assert url in line
    assert "hunter2" not in line


@pytest.mark.slow
def test_run_signed_https_archive_stores_no_credentials(project, https_server, tmp_path):
    write_brightness_classes(tmp_path / "photos", {"dark": 40, "light": 40})
    https_server.content, https_server.credential = pack_directory(tmp_path / "photos"), "hunter2"
    url = f"https://me:hunter2@{https_server.address}/photos.zip?token=hunter2"
    results = [
        project.run_command("init", url, "--out", "proposed.yaml"),
        project.run_command("run", "study.yaml", "--data", url),
        project.run_command("view", "--out", "report"),
        project.run_command("kubeflow", "compile", "study.yaml", "--data", url, *COMPILE_OPTIONS),
    ]
    urls._full_url_by_redacted_url.clear()
    results.append(project.run_command("plan", "proposed.yaml"))
    assert urls.FULL_URL_VARIABLE in results[-1].stderr
    assert https_server.offsets == [0]
    assert not [result for result in results if "hunter2" in result.stdout + result.stderr]
    assert not find_files_containing("hunter2", tmp_path)
