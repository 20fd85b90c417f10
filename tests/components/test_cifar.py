"""The CIFAR reader and its download."""

import hashlib
import os
import pickle
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from augreg.components.datasets.download import Download
from augreg.components.datasets.indexing import index_dataset
from augreg.components.datasets.source_resolver import open_source
from augreg.schemas.errors import InputError
from augreg.schemas.study.data_config import DataSettings
from tests.helpers import make_random_image


def index_source(source):
    return index_dataset(DataSettings(source=str(source)), source.parent / "cache")


@pytest.mark.slow
def test_read_full_cifar10_has_published_channel_means(cifar, tmp_path):
    source = open_source(DataSettings(source=str(cifar("cifar10", "python", tmp_path))), tmp_path)
    train = np.stack(
        [item.content for shard in source.parts for item in shard() if item.split == "train"]
    )
    assert len(train) == 50_000
    np.testing.assert_allclose(train.mean((0, 1, 2)), [125.307, 122.950, 113.865], atol=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "image_count"), [("cifar10", 101), ("cifar100", 1000)])
def test_index_dataset_with_any_cifar_version_gives_same_manifest(
    cifar, tmp_path, dataset, image_count
):
    sources = [
        cifar(dataset, layout, tmp_path / layout, "--train", image_count, "--test", 33)
        for layout in ("binary", "python", "folders")
    ]
    shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "python")
    indexes = [index_source(source) for source in (*sources, tmp_path / "packed.tar.gz")]
    rows = [
        pd.read_parquet(index.manifest)[["split", "index", "label", "digest", "unit"]]
        for index in indexes
    ]
    assert all(manifest.equals(rows[0]) for manifest in rows)
    assert len(rows[0]) == image_count + 33
    if dataset == "cifar100":
        binary, python = (index.summary for index in indexes[:2])
        assert binary.superclass_of == python.superclass_of
        assert binary.superclass_of[binary.classes.index("whale")] == "aquatic_mammals"


@pytest.fixture
def synthetic_cifar(tmp_path):
    """A synthetic CIFAR-10 in the binary layout, with two records per file."""
    directory = tmp_path / "data"
    directory.mkdir()
    (directory / "batches.meta.txt").write_text("a\nb\n\n")
    for index, stem in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        np.column_stack([np.uint8([0, 1]), make_random_image(index, (2, 3072))]).tofile(
            directory / f"{stem}.bin"
        )
    return directory


def test_index_dataset_with_truncated_or_missing_batch_names_it(synthetic_cifar):
    assert index_source(synthetic_cifar).summary.train_counts == (5, 5)
    os.truncate(synthetic_cifar / "data_batch_2.bin", 4000)
    with pytest.raises(InputError, match=r"data_batch_2\.bin is truncated"):
        index_source(synthetic_cifar)
    (synthetic_cifar / "data_batch_2.bin").unlink()
    with pytest.raises(InputError, match=r"lacks data_batch_2\.bin"):
        index_source(synthetic_cifar)


def test_index_dataset_with_pickled_call_does_not_execute_it(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data").mkdir()
    for name in ("meta", "train", "test"):
        (tmp_path / "data" / name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match=r"asks to run posix\.mkdir"):
        index_source(tmp_path / "data")
    assert not (tmp_path / "ran").exists()


CONTENT = make_random_image(0, 100_000).tobytes()


@pytest.fixture
def download_server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.request_count += 1
            self.send_response(200)
            self.send_header("Content-Length", str(server.content_length))
            self.end_headers()
            self.wfile.write(server.body)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.request_count, server.content_length, server.body = 0, len(CONTENT), CONTENT
        url = f"http://127.0.0.1:{server.server_port}/cifar.tar.gz"
        server.download = Download(url, hashlib.sha256(CONTENT).hexdigest())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_fetch_called_twice_downloads_once_with_progress_bar(download_server, tmp_path, capsys):
    assert (
        download_server.download.fetch()
        == download_server.download.fetch()
        == tmp_path / "augreg/cifar.tar.gz"
    )
    assert download_server.download.path.read_bytes() == CONTENT
    assert download_server.request_count == 1
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("content_length", [len(CONTENT), 500])
def test_fetch_with_truncated_response_raises_and_keeps_no_file(
    download_server, tmp_path, content_length
):
    download_server.content_length, download_server.body = content_length, CONTENT[:500]
    with pytest.raises(InputError, match=r"could not download .* --data PATH"):
        download_server.download.fetch()
    assert not list((tmp_path / "augreg").iterdir())


def test_fetch_without_connection_raises_input_error(download_server):
    download_server.shutdown()
    download_server.server_close()
    with pytest.raises(InputError, match="ConnectionError"):
        download_server.download.fetch()
