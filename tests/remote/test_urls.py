"""The validation and redaction of URLs. No test sends a request."""

import fsspec
import pytest

from augreg.components.remote.client import Client, StorageError
from augreg.schemas import urls
from augreg.schemas.errors import InputError
from augreg.schemas.study_file import load_study
from augreg.schemas.urls import get_base_name, redact_urls, register_url, restore_url

ORIGIN = "https://127.0.0.1:1"
SIGNED_URLS = [
    "https://me:hunter2@127.0.0.1:1/photos.zip",
    "https://hunter2@127.0.0.1:1/photos.zip",
    f"{ORIGIN}/photos.zip?X-Amz-Signature=hunter2",
    f"{ORIGIN}/photos.zip?id=1&auth=hunter2#hunter2",
]


@pytest.mark.parametrize("url", SIGNED_URLS)
def test_load_study_url_with_credentials_stores_none(url):
    study = load_study("demo", data=url)
    assert "hunter2" not in study.model_dump_json()
    assert study.data.label == "photos.zip"


@pytest.mark.parametrize("url", SIGNED_URLS)
def test_restore_url_registered_again_returns_full_url(url):
    assert restore_url(register_url(register_url(url))) == url


def test_restore_url_variable_applies_only_to_same_file(monkeypatch):
    stored_url = redact_urls(f"{ORIGIN}/get?id=1&sig=old")
    monkeypatch.setenv(urls.FULL_URL_VARIABLE, f"{ORIGIN}/get?id=1&sig=new")
    assert restore_url(stored_url) == f"{ORIGIN}/get?id=1&sig=new"
    monkeypatch.setenv(urls.FULL_URL_VARIABLE, f"{ORIGIN}/get?id=2&sig=new")
    with pytest.raises(urls.MissingCredentialsError):
        restore_url(stored_url)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/photos",
        "s3://key:hunter2/more@bucket/photos",
        "s3://bucket/photos?secret=hunter2",
        "s3://bucket/../hunter2",
        "https://me:hunter2/more@127.0.0.1/photos.zip",
        "ftp://me:hunter2@127.0.0.1/photos.zip",
    ],
)
def test_load_study_invalid_url_is_refused_and_not_quoted(url):
    with pytest.raises(InputError) as error:
        load_study("demo", data=url)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("url", [*SIGNED_URLS, "s3://key:hunter2@bucket/photos"])
def test_redact_urls_setting_has_no_credentials(url):
    assert "hunter2" not in redact_urls(f"data.source={url}")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/my%20set.zip", "my set.zip"),
        ("/..%2F..%2Fa", "a"),
        ("/%2E%2E", "download"),
        ("", "download"),
    ],
)
def test_get_base_name_http_url_is_one_segment(path, expected):
    assert get_base_name(ORIGIN + path) == expected


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "[s3]"), ("gs", "[gcs]")])
def test_client_missing_package_names_extra(monkeypatch, scheme, extra):
    def raise_import_error(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(fsspec, "get_filesystem_class", raise_import_error)
    with pytest.raises(StorageError) as error:
        Client(f"{scheme}://bucket/photos")
    assert extra in str(error.value)
