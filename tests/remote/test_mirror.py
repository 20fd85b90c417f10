"""Mirrors of a bucket's prefix and of a file on an HTTPS server."""

import base64
import os

import fsspec
import pytest

from augreg.components.datasets.file_listing import compute_stat_fingerprint, list_files
from augreg.components.remote import client
from augreg.components.remote.client import (
    AccessDeniedError,
    Client,
    NotFoundError,
    RemoteObject,
    StorageError,
)
from augreg.components.remote.mirror import Mirror
from augreg.schemas.urls import register_url

FILES = {"a/1.png": b"one", "a/2 [x]+%20?#é.png": b"two", "b/3.png": b"three", "empty": b""}
LARGE_CONTENT = bytes(range(251)) * 12_000


def upload_files(s3, url, files):
    for name, content in files.items():
        s3.pipe_file(f"{url}/{name}", content)


def read_files(directory):
    return {name: path.read_bytes() for name, path in list_files(directory).by_name.items()}


def test_update_prefix_copies_only_its_objects(s3, url):
    upload_files(s3, url, FILES | {"marker/": b""})
    s3.pipe_file(f"{url}-other/4.png", b"four")
    assert read_files(Mirror(url).update()) == FILES


def test_update_unchanged_prefix_only_lists(s3, url, proxy):
    upload_files(s3, url, FILES)
    files = list_files(Mirror(url).update()).files
    fingerprint = compute_stat_fingerprint(files)
    proxy.reset(b" HTTP/1.1\r\n")
    Mirror(url).update()
    assert proxy.count == 1
    assert compute_stat_fingerprint(files) == fingerprint


def test_update_changed_and_deleted_objects_are_mirrored(s3, url):
    upload_files(s3, url, FILES)
    Mirror(url).update()
    changes = {"a/1.png": b"ONE", "c/4.png": b"four"}
    upload_files(s3, url, changes)
    s3.rm_file(f"{url}/b/3.png")
    path = Mirror(url).update()
    assert read_files(path) == {name: FILES[name] for name in FILES if name != "b/3.png"} | changes
    assert not (path / "b").exists()


def test_update_locally_modified_file_is_restored(s3, url):
    upload_files(s3, url, FILES)
    path = Mirror(url).update()
    (path / "a/1.png").write_bytes(b"ONE")
    os.utime(path / "a/1.png", (0, 0))
    assert read_files(Mirror(url).update()) == FILES


def test_update_after_server_stopped_downloads_only_the_rest(s3, url, proxy):
    files = {f"{index}.png": bytes([index]) for index in range(60)}
    upload_files(s3, url, files)
    mirror = Mirror(url)
    proxy.reset(b".png HTTP", max_count=30)
    with pytest.raises(StorageError):
        mirror.update()
    assert not mirror.is_complete
    kept_count = len(read_files(mirror.path))
    proxy.reset(b".png HTTP")
    assert read_files(mirror.update()) == files
    assert proxy.count == 60 - kept_count < 60


def test_update_interrupted_large_object_continues_at_its_offset(s3, url, proxy, monkeypatch):
    monkeypatch.setattr(client, "_RANGE_BYTES", 2**20)
    s3.pipe_file(url, LARGE_CONTENT)
    proxy.reset(b"bytes=", max_count=2)
    with pytest.raises(StorageError):
        Mirror(url).update()
    proxy.reset(b"bytes=")
    assert Mirror(url).update().read_bytes() == LARGE_CONTENT
    assert proxy.count == 1


def test_update_emptied_prefix_is_refused_and_keeps_mirror(s3, url):
    s3.pipe_file(f"{url}/1.png", b"one")
    path = Mirror(url).update()
    s3.rm_file(f"{url}/1.png")
    with pytest.raises(NotFoundError):
        Mirror(url).update()
    assert read_files(path) == {"1.png": b"one"}


@pytest.mark.parametrize("name", ["../../x", "a/../../x", "/x", "a//x", "./x", "a", "x\0"])
def test_update_key_that_is_no_relative_path_writes_nothing(
    https_server, cache_directory, monkeypatch, name
):
    # SeaweedFS normalizes such keys, whereas Amazon S3 stores them.
    objects = dict.fromkeys(["a/1.png", name], RemoteObject(1, "1"))
    monkeypatch.setattr(Client, "list_objects", lambda _: objects)
    https_server.content = b"x"
    with pytest.raises(StorageError):
        Mirror(f"https://{https_server.address}/photos").update()
    assert not https_server.offsets
    assert {path.name for path in cache_directory.rglob("*") if path.is_file()} <= {"lock"}


@pytest.fixture
def https_mirror(https_server):
    https_server.content = LARGE_CONTENT
    return Mirror(f"https://{https_server.address}/my photos.zip")


def test_update_https_downloads_once_per_version(https_server, https_mirror):
    https_mirror.update()
    assert https_mirror.update().read_bytes() == LARGE_CONTENT
    https_server.content = LARGE_CONTENT[::-1]
    assert https_mirror.update().read_bytes() == LARGE_CONTENT[::-1]
    assert https_server.offsets == [0, 0]


def test_update_https_without_version_notices_change(https_server, https_mirror):
    https_server.has_etag = False
    https_mirror.update()
    https_server.content = LARGE_CONTENT[::-1]
    assert https_mirror.update().read_bytes() == LARGE_CONTENT[::-1]


def interrupt_download(server, mirror):
    server.max_body_bytes = 2_000_000
    with pytest.raises(StorageError):
        mirror.update()
    assert not mirror.path.exists()
    server.max_body_bytes = None


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_update_https_truncated_response_resumes(https_server, https_mirror, supports_ranges):
    https_server.supports_ranges = supports_ranges
    interrupt_download(https_server, https_mirror)
    assert https_mirror.update().read_bytes() == LARGE_CONTENT
    assert https_server.offsets[-1] > 0


def test_update_https_changed_after_interruption_starts_again(https_server, https_mirror):
    interrupt_download(https_server, https_mirror)
    https_server.content = LARGE_CONTENT[::-1]
    assert https_mirror.update().read_bytes() == LARGE_CONTENT[::-1]


@pytest.mark.parametrize(
    ("template", "credential"),
    [
        ("https://{address}/a.zip?sig={secret}%2F", "sig=hunter2%2F"),
        ("https://me:{secret}@{address}/a.zip", base64.b64encode(b"me:hunter2").decode()),
    ],
)
def test_update_https_credentials_are_sent_and_never_quoted(https_server, template, credential):
    https_server.content, https_server.credential = b"content", credential
    url = register_url(template.format(address=https_server.address, secret="hunter2"))
    assert Mirror(url).update().read_bytes() == b"content"
    https_server.credential = "another"
    with pytest.raises(AccessDeniedError) as error:
        Mirror(url).update()
    assert "hunter2" not in str(error.value)


def test_update_https_untrusted_certificate_is_refused(https_mirror, monkeypatch):
    monkeypatch.setattr(fsspec.config, "conf", {})
    with pytest.raises(StorageError, match="SSL_CERT_FILE"):
        https_mirror.update()
