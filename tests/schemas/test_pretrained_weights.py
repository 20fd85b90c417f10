"""Resolution of pretrained weights, and validation of the studies that use them."""

import hashlib
import json

import pytest
from huggingface_hub import constants

from augreg.schemas.errors import InputError
from augreg.schemas.parts.pretrained import PUBLISHED_WEIGHTS, get_embedding_size
from augreg.schemas.parts.weights import fetch_weights, is_downloaded, pin_weights
from augreg.schemas.records.training_config import Weights
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.linear_probe import get_extractions
from augreg.schemas.study_file import load_study
from tests.models import tiny_backbones

COMMIT = "a" * 40


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    fetch_weights.cache_clear()
    yield tmp_path
    fetch_weights.cache_clear()


def expand_study(grid, **study):
    return expand_grid(
        Study.model_validate({"name": "a", "data": {"source": "x"}, "grid": grid} | study)
    )


def test_fetch_weights_offline_error_lists_alternatives(offline_cache):
    assert not is_downloaded(PUBLISHED_WEIGHTS["resnet18"])
    with pytest.raises(InputError, match=r"timm/resnet18.*a network\?.*source: FOLDER.*`quick`"):
        fetch_weights(PUBLISHED_WEIGHTS["resnet18"])


def test_cached_weights_offline_are_pinned_and_verified(offline_cache):
    repository = offline_cache / "models--me--mine"
    tensors = tiny_backbones.write_dinov2(repository / "snapshots" / COMMIT) / "model.safetensors"
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    sha256 = hashlib.sha256(tensors.read_bytes()).hexdigest()
    weights = pin_weights("hf://me/mine")
    assert weights == Weights(source="hf://me/mine", revision=COMMIT, sha256=sha256)
    tensors.write_bytes(tensors.read_bytes()[:-1])
    with pytest.raises(InputError, match="not those of this study"):
        fetch_weights(weights)


def test_pretrained_network_relative_source_sets_image_size(tmp_path):
    tiny_backbones.write_dinov2(tmp_path / "weights")
    study = {"networks": {"mine": {"kind": "pretrained", "source": "weights"}}}
    (tmp_path / "a.yaml").write_text(json.dumps(study | {"grid": {"network": "mine"}}))
    [cell] = expand_grid(load_study(tmp_path / "a.yaml"))
    assert (cell.training.image_size, cell.training.is_head_only) == (12, True)
    assert cell.training.network.weights == pin_weights(str(tmp_path / "weights"))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", None, "Other formats of weights are not read"),
        ("preprocessor_config.json", None, "Is it an image model"),
        ("config.json", '{"registered_name": "a"}', "Keras preset"),
        ("config.json", "<html>", "not a JSON object"),
    ],
)
def test_pin_weights_unsupported_directory_raises_input_error(tmp_path, file, content, message):
    (tiny_backbones.write_dinov2(tmp_path) / file).rename(tmp_path / "pytorch_model.bin")
    if content:
        (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match=message):
        pin_weights(str(tmp_path))


@pytest.mark.parametrize(
    "axes",
    [
        {"augmentation": "light+mixup"},
        {"augmentation": "cutmix"},
        *(
            {"regularization": name}
            for name in (
                *("adversarial", "hidden-noise", "input-noise", "multitask", "stochastic-depth"),
                *("tangent-prop", "tied", "on-pixels", "coarse"),
            )
        ),
    ],
)
def test_linear_probe_unsupported_plugin_is_rejected(axes):
    grid = {"network": "dinov2-small"} | axes
    regularizers = {"on-pixels": {"kind": "dropout", "input_ratio": 0.4}}
    regularizers["coarse"] = {"kind": "multitask", "task": "superclass"}
    with pytest.raises(InputError, match=r"dinov2-small is frozen.*`freeze`"):
        expand_study(grid, regularizers=regularizers)
    assert expand_study(
        grid, regularizers=regularizers, networks={"dinov2-small": {"freeze": "early"}}
    )


@pytest.mark.parametrize(
    ("grid", "study", "message"),
    [
        ({"network": "resnet18", "batch_norm": False}, {}, "layers cannot change"),
        ({"network": "resnet18"}, {"training": {"width": 0.5}}, "width cannot change"),
        ({"network": "quick", "regularization": "tied"}, {}, "quick has none"),
        ({}, {"networks": {"a": {"kind": "pretrained", "source": "timm/a"}}}, "hf://owner/name"),
    ],
)
def test_pretrained_setting_without_effect_is_rejected(grid, study, message):
    with pytest.raises(InputError, match=message):
        expand_study(grid, **study)


def test_extractions_are_independent_of_seed_fold_and_regularizer():
    grid = {"network": "dinov2-small", "augmentation": "crop", "seed": [0, 1]}
    data = {"source": "x", "folds": 2, "mirror": False}
    first, *others = expand_study(grid | {"regularization": ["none", "decay+dropout"]}, data=data)
    assert all(get_extractions(other) == get_extractions(first) for other in others)
    augmentations = [
        augmentation
        for extraction in get_extractions(first).values()
        for augmentation in extraction.augmentation
    ]
    assert [augmentation.options["mirror"] for augmentation in augmentations] == [False, False]


@pytest.mark.parametrize("name", PUBLISHED_WEIGHTS)
def test_get_embedding_size_built_in_network_needs_no_download(offline_cache, name):
    def resolve_network(**options):
        [cell] = expand_study({"network": name}, networks={name: {"freeze": "all"} | options})
        return cell.training.network

    expected = {"dinov2-small": 768, "dinov2-base": 1536, "resnet18": 512, "resnet50": 2048}
    assert get_embedding_size(resolve_network(pooling="multi_depth")) == expected[name]
    assert get_embedding_size(resolve_network()) is None
    assert "pooling" not in resolve_network().options


def test_pooling_on_fine_tuned_network_is_rejected():
    with pytest.raises(InputError, match="freeze"):
        expand_study({"network": "resnet18"}, networks={"resnet18": {"pooling": "multi_depth"}})
