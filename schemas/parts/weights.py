"""Validation and checksums of pretrained weights, without TensorFlow.

Only JSON and safetensors files are read, so no code in a model's repository can run.
"""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augreg.schemas.errors import InputError
from augreg.schemas.parts.backbone_families import get_architecture
from augreg.schemas.parts.hub import HUB_PREFIX, download_snapshot, find_cached_snapshot
from augreg.schemas.records.training_config import Weights

_CONFIG_FILE, _PREPROCESSOR_FILE = "config.json", "preprocessor_config.json"
_TENSOR_PATTERNS = ("model.safetensors", "model-*.safetensors")
_DOWNLOAD_PATTERNS = [
    _CONFIG_FILE,
    _PREPROCESSOR_FILE,
    "model.safetensors.index.json",
    *_TENSOR_PATTERNS,
]


@dataclass(frozen=True)
class PretrainedConfig:
    """A pretrained model's input normalization and size, and the content of its config.json."""

    mean: tuple[float, ...]
    std: tuple[float, ...]  # per channel
    image_size: int  # the longer side in pixels
    config: dict[str, Any]


def pin_weights(source: str, revision: str | None = None) -> Weights:
    """Return the commit and checksum of a model, which it downloads if needed.

    Args:
        source: A local directory, or `hf://owner/name`.
        revision: A commit, branch or tag on the Hub. None selects the commit that is cached.

    Raises:
        InputError: The model is unavailable, or its files or its architecture are unsupported.
    """
    if source.startswith(HUB_PREFIX) and not _find_cached_directory(source, revision):
        # An unsupported architecture is refused before its weights are downloaded.
        config_file = download_snapshot(source, revision, [_CONFIG_FILE]) / _CONFIG_FILE
        if not config_file.is_file():
            raise InputError(f"{source} has no {_CONFIG_FILE}. Give a timm or transformers model.")
        get_architecture(_read_json_object(config_file), source)
    directory = _get_model_directory(source, revision)
    get_architecture(read_pretrained_config(directory).config, source)
    commit = directory.name if source.startswith(HUB_PREFIX) else None
    return Weights(source=source, revision=commit, sha256=_compute_sha256(directory))


@functools.cache
def fetch_weights(weights: Weights) -> Path:
    """Return the directory that holds `weights`, which it downloads if needed.

    Raises:
        InputError: The model is unavailable, or its checksum differs from `weights.sha256`.
    """
    directory = _get_model_directory(weights.source, weights.revision)
    if _compute_sha256(directory) != weights.sha256:
        hint = "Delete that directory to download them again." if weights.revision else ""
        raise InputError(
            f"The weights in {directory} are not those of this study, whose SHA-256 is "
            f"{weights.sha256}. {hint}".strip()
        )
    return directory


def is_downloaded(weights: Weights) -> bool:
    """Return whether `fetch_weights` can run without a download."""
    return not weights.source.startswith(HUB_PREFIX) or bool(
        _find_cached_directory(weights.source, weights.revision)
    )


def list_tensor_files(directory: Path) -> list[Path]:
    """Return the safetensors files in `directory`, sorted by name."""
    return sorted(file for pattern in _TENSOR_PATTERNS for file in directory.glob(pattern))


def read_pretrained_config(directory: Path) -> PretrainedConfig:
    """Read the configuration of a timm or transformers model.

    Raises:
        InputError: `directory` holds no image model in safetensors format.
    """
    if not (directory / _CONFIG_FILE).is_file() or not list_tensor_files(directory):
        raise InputError(
            f"{directory} needs {_CONFIG_FILE} and model.safetensors. Other formats of weights "
            "are not read, since loading them can run code."
        )
    config = _read_json_object(directory / _CONFIG_FILE)
    if "registered_name" in config:
        raise InputError(f"{directory} is a Keras preset. Give a timm or transformers model.")
    try:
        if preprocessing := config.get("pretrained_cfg"):
            return PretrainedConfig(
                tuple(preprocessing["mean"]),
                tuple(preprocessing["std"]),
                preprocessing["input_size"][-1],
                config,
            )
        preprocessing = _read_json_object(directory / _PREPROCESSOR_FILE)
        size = (
            preprocessing.get("do_center_crop") and preprocessing.get("crop_size")
        ) or preprocessing["size"]
        image_size = max(filter(None, size.values())) if isinstance(size, dict) else size
        return PretrainedConfig(
            tuple(preprocessing["image_mean"]),
            tuple(preprocessing["image_std"]),
            image_size,
            config,
        )
    except (KeyError, FileNotFoundError):
        raise InputError(
            f"{directory} does not specify the image size, mean and standard deviation, in "
            f"{_PREPROCESSOR_FILE} or as pretrained_cfg in {_CONFIG_FILE}. Is it an image model?"
        ) from None


def _read_json_object(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is not a JSON object: {error}") from None


def _get_model_directory(source: str, revision: str | None) -> Path:
    if source.startswith(HUB_PREFIX):
        return _find_cached_directory(source, revision) or download_snapshot(
            source, revision, _DOWNLOAD_PATTERNS
        )
    if not Path(source).is_dir():
        raise InputError(
            f"{source} is not a directory. Name a model on the Hub as {HUB_PREFIX}owner/name."
        )
    return Path(source)


def _find_cached_directory(source: str, revision: str | None) -> Path | None:
    directory = find_cached_snapshot(source, revision, _DOWNLOAD_PATTERNS)
    try:
        # An interrupted download, or another program's, may have left only some of the files.
        return directory if directory and read_pretrained_config(directory) else None
    except (OSError, ValueError):
        return None


def _compute_sha256(directory: Path) -> str:
    return _hash_files(
        tuple((file, file.stat().st_ctime_ns) for file in list_tensor_files(directory))
    )


@functools.cache
def _hash_files(paths_and_ctimes: tuple[tuple[Path, int], ...]) -> str:
    """Return the SHA-256 of the concatenated files. The ctimes only invalidate the cache."""
    hasher = hashlib.sha256()
    for path, _ in paths_and_ctimes:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()
