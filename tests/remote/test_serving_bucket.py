"""Adding a version to a bucket, and comparing a model with the version that it serves."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from augreg.components.remote.client import AccessDeniedError, Client, NotFoundError, StorageError
from augreg.components.remote.serving_bucket import GRAPH_FILE, ServingBucket
from augreg.components.serving_directory import compare_with_served
from augreg.pipeline.storage.remote_inputs import fetch_model
from augreg.schemas.errors import InputError
from augreg.schemas.records.pushed_version import PushRefusedError, RefusalCode
from tests.components.test_serving_directory import make_record, write_model

FILE_COUNT = 4


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model", make_record(0.84))


def list_keys(s3, url):
    prefix = f"{url.removeprefix('s3://')}/"
    return {path.removeprefix(prefix) for path in s3.find(url) if path.startswith(prefix)}


def list_version_keys(s3, url):
    """Return the keys that make TensorFlow Serving list a version."""
    return {key for key in list_keys(s3, url) if key.partition("/")[0].isdigit()}


def add_version(url, model, validate=lambda: None):
    return ServingBucket(url).add_version(model, validate).rpartition("/")[2]


def test_add_version_lists_it_after_upload_and_writes_graph_last(s3, url, model):
    snapshots = []
    version = add_version(url, model, lambda: snapshots.append(list_version_keys(s3, url)))
    keys = list_keys(s3, url)
    assert len(keys) == FILE_COUNT
    assert snapshots == [set(), keys - {f"{version}/{GRAPH_FILE}"}]


def test_add_version_concurrent_pushes_get_distinct_numbers(s3, url, model, monkeypatch):
    s3.pipe_file(f"{url}/9999999998/{GRAPH_FILE}", b"graph")
    barrier, list_objects, waited_clients = Barrier(2), Client.list_objects, set()

    def list_objects_together(client):
        objects = list_objects(client)
        if client not in waited_clients:
            waited_clients.add(client)
            barrier.wait(60)
        return objects

    monkeypatch.setattr(Client, "list_objects", list_objects_together)
    with ThreadPoolExecutor(2) as executor:
        versions = set(executor.map(lambda _: add_version(url, model), range(2)))
    assert versions == {"9999999999", "10000000000"}
    assert len(list_keys(s3, url)) == 1 + 2 * FILE_COUNT


def test_add_version_refused_before_graph_leaves_no_object(s3, url, model):
    def refuse_when_listed():
        if list_version_keys(s3, url):
            raise PushRefusedError([])

    with pytest.raises(PushRefusedError):
        add_version(url, model, refuse_when_listed)
    assert not list_keys(s3, url)


def test_add_version_wrong_key_writes_nothing(s3, url, model, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(AccessDeniedError):
        add_version(url, model)
    assert not list_keys(s3, url)


def test_find_served_version_missing_bucket_raises(proxy):
    with pytest.raises(NotFoundError):
        ServingBucket("s3://missing-bucket/model").find_served_version()


def test_add_version_server_stops_during_upload_lists_no_version(s3, url, model, proxy):
    proxy.reset(b"PUT /", max_count=2)
    with pytest.raises(StorageError):
        add_version(url, model)
    assert list_keys(s3, url)
    assert not list_version_keys(s3, url)


def test_add_version_server_stops_during_copy_keeps_served_version(s3, url, model, proxy):
    served_version = add_version(url, model)
    proxy.reset(b"x-amz-copy-source:", max_count=FILE_COUNT - 1)
    with pytest.raises(StorageError):
        add_version(url, model)
    assert {key for key in list_version_keys(s3, url) if key.endswith(GRAPH_FILE)} == {
        f"{served_version}/{GRAPH_FILE}"
    }
    proxy.reset(b"GET /")
    assert fetch_model(url).name == served_version


def test_add_version_removes_only_old_abandoned_objects(s3, url, model):
    recent = int(time.time()) - 60
    abandoned = {".claim-5", "5/variables/v", ".claim-6", f".draft-5-{'a' * 32}/v"}
    kept = {f"6/{GRAPH_FILE}", "7/other", f".claim-{recent}", f"{recent}/v", ".draft-5/notes"}
    kept.add(f".draft-{recent}-{'a' * 32}/v")
    for key in abandoned | kept:
        s3.pipe_file(f"{url}/{key}", b"x")
    version = add_version(url, model)
    assert {key for key in list_keys(s3, url) if not key.startswith(version)} == kept


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (make_record(0.84), []),
        (make_record(0.7), [RefusalCode.WORSE_THAN_SERVED]),
        (make_record(0.9, classes=("cat", "eel")), [RefusalCode.CLASSES_DIFFER]),
    ],
)
def test_compare_with_served_bucket_refuses_as_directory_does(url, model, candidate, expected):
    add_version(url, model)
    assert [refusal.code for refusal in compare_with_served(candidate, url)] == expected


def test_fetch_model_version_without_graph_is_refused(s3, url, model):
    version = add_version(url, model)
    s3.rm_file(f"{url}/{version}/{GRAPH_FILE}")
    with pytest.raises(InputError):
        fetch_model(f"{url}/{version}")
