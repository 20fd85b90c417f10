"""Downloads from a mock of the Hugging Face Hub on the loopback interface."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants

from augreg.schemas.errors import InputError
from augreg.schemas.parts.pretrained import get_embedding_size
from augreg.schemas.parts.weights import pin_weights
from tests.models import tiny_backbones
from tests.schemas.test_pretrained_weights import COMMIT, expand_study


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files`, or `server.error` for the paths that contain `server.error_path`."""

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requested_paths.append(path)
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if self.server.error and self.server.error_path in path:
            (status, headers), body = self.server.error, b"{}"
        elif "/resolve/" in path:
            body = files[path.rpartition("/")[2]]
            headers["ETag"] = hashlib.sha256(body).hexdigest()
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": COMMIT}
                for name, content in files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            body = json.dumps({"id": "owner/name", "sha": COMMIT}).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    directory = tiny_backbones.write_dinov2(tmp_path / "model")
    server.files = {file.name: file.read_bytes() for file in directory.iterdir()}
    server.requested_paths, server.error, server.error_path = [], None, "/"
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_pin_weights_supported_model_is_downloaded(hub):
    weights = pin_weights("hf://owner/name")
    expected_sha256 = hashlib.sha256(hub.files["model.safetensors"]).hexdigest()
    assert (weights.revision, weights.sha256) == (COMMIT, expected_sha256)


@pytest.mark.parametrize(
    "config",
    [
        {"architecture": "convnext_tiny"},
        {"architecture": "hgnetv2_b0"},
        {"model_type": "vit", "architectures": ["ViTModel"]},
        *({"model_type": name} for name in ("deit", "dinov3_vit", "dinov2_with_registers", "swin")),
    ],
)
def test_study_unsupported_architecture_is_refused_before_its_weights_download(hub, config):
    hub.files["config.json"] = json.dumps(config).encode()
    networks = {"custom": {"kind": "pretrained", "source": "hf://owner/name"}}
    with pytest.raises(InputError, match=r"dinov2.*resnet18.*efficientnet_b0"):
        expand_study({"network": "custom"}, networks=networks)
    assert not any(path.endswith(".safetensors") for path in hub.requested_paths)


def test_efficientnet_b0_resolves_to_its_repository(hub):
    pretrained_config = {"mean": [0.5] * 3, "std": [0.2] * 3, "input_size": [3, 224, 224]}
    config = {"architecture": "efficientnet_b0", "pretrained_cfg": pretrained_config}
    hub.files["config.json"] = json.dumps(config).encode()
    networks = {"efficientnet-b0": {"pooling": "multi_depth"}}
    [cell] = expand_study({"network": "efficientnet-b0"}, networks=networks)
    network = cell.training.network
    assert network.weights.source == "hf://timm/efficientnet_b0.ra_in1k"
    assert (cell.training.is_head_only, get_embedding_size(network)) == (True, 1280)


@pytest.mark.parametrize(
    ("status", "headers", "error_path", "cause"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, "/resolve/", "gated"),
        (403, {"X-Error-Code": "GatedRepo"}, "/", "gated"),
        (401, {"X-Error-Code": "RepoNotFound"}, "/", "private"),
        (429, {}, "/", "rate limit"),
    ],
)
def test_pin_weights_http_error_names_the_cause_and_token(hub, status, headers, error_path, cause):
    hub.error, hub.error_path = (status, headers), error_path
    with pytest.raises(InputError, match=f"{status}.*{cause}") as error:
        pin_weights("hf://owner/name")
    assert "HF_TOKEN" in str(error.value)
