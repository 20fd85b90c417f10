"""Fixtures for remote storage. Clients reach only the servers that these fixtures start."""

import os
import shutil
import ssl
import subprocess
import uuid

import fsspec
import pytest

from augreg.schemas import urls
from tests.remote import servers
from tests.remote.servers import ACCESS_KEY, BUCKET, HOST, SECRET_KEY


@pytest.fixture(scope="package", autouse=True)
def isolated_environment():
    """Hide the user's proxies and cloud configuration."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for protocol in list(fsspec.config.conf):
            patch.delitem(fsspec.config.conf, protocol)
        patch.delenv(urls.FULL_URL_VARIABLE, raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """An empty user cache, in a process that has seen no URL."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(urls, "_full_url_by_redacted_url", {})
    return tmp_path / "cache"


@pytest.fixture(scope="package")
def s3_server(isolated_environment, tmp_path_factory):
    """The port of a SeaweedFS server, and a file system for it."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH: see CONTRIBUTING.md")
    with servers.run_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture
def s3(s3_server):
    """A file system that reaches the server directly."""
    return s3_server[1]


@pytest.fixture
def proxy(s3_server, monkeypatch):
    """The proxy through which augreg reaches the server, with valid keys."""
    with servers.serve_in_background(servers.StoppingProxy(s3_server[0])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{proxy.server_address[1]}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        yield proxy


@pytest.fixture
def url(proxy):
    """The URL of an empty prefix."""
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(scope="package")
def certificate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
        f"-keyout ca.key -out ca.pem -addext subjectAltName=IP:{HOST}"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / "ca.pem"


@pytest.fixture
def https_server(certificate, monkeypatch):
    """A `FileServer` that this process trusts."""
    # aiohttp reads SSL_CERT_FILE when it is imported, so the variable suits only a new process.
    options = {"ssl": ssl.create_default_context(cafile=certificate)}
    for protocol in ("http", "https"):
        monkeypatch.setitem(fsspec.config.conf, protocol, options)
    with servers.serve_in_background(servers.FileServer(certificate)) as server:
        yield server
