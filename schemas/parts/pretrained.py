"""Specs of the built-in pretrained networks."""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import create_model, model_validator

from augreg.schemas.base import FrozenModel
from augreg.schemas.parts.backbone_families import get_architecture
from augreg.schemas.parts.specs import NetworkSpec, Options
from augreg.schemas.parts.weights import (
    fetch_weights,
    list_tensor_files,
    pin_weights,
    read_pretrained_config,
)
from augreg.schemas.records.training_config import Cost, PluginConfig, Timescale, Weights

Freeze = Literal["all", "early", "none"]
Pooling = Literal["multi_depth"]

PUBLISHED_WEIGHTS = {
    "dinov2-small": Weights(
        source="hf://facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "dinov2-base": Weights(
        source="hf://facebook/dinov2-base",
        revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
        sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
    "resnet18": Weights(
        source="hf://timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": Weights(
        source="hf://timm/resnet50.a1_in1k",
        revision="767268603ca0cb0bfe326fa87277f19c419566ef",
        sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
}
# Known in advance, so that a study with these networks is validated without a download.
_EMBEDDING_SIZES = {
    PUBLISHED_WEIGHTS["dinov2-small"]: 768,
    PUBLISHED_WEIGHTS["dinov2-base"]: 1536,
    PUBLISHED_WEIGHTS["resnet18"]: 512,
    PUBLISHED_WEIGHTS["resnet50"]: 2048,
}

_FINE_TUNING_SPEC = NetworkSpec(
    id="augreg.models.networks.pretrained.network:pretrained",
    import_path="augreg.models.networks.pretrained.backbone:build_pretrained",
    epochs=5,
    batch_size=32,
    optimizer="adamw",
    schedule="cosine",
    part_defaults={"tied": {"strength": Timescale(timescale=0.25)}},
    image_size=224,
    shares_graph=True,
)
_LINEAR_PROBE_FIELDS: dict[str, Any] = {
    "is_head_only": True,
    "taps": ("features", "dropout"),
    "epochs": 20,
    "batch_size": 64,
    "learning_rate": 3e-3,
    "part_defaults": {"decay": {"strength": Timescale(timescale=1)}, "dropout": {"strength": 0.2}},
}
# A convolutional network's learning rate causes catastrophic forgetting in a transformer.
_TRANSFORMER_LEARNING_RATE = 5e-5
_CONVOLUTIONAL_LEARNING_RATE = 1e-3
_RESNET_LEARNING_RATE = 4e-3


class _BackboneOptions(FrozenModel):
    freeze: Freeze = "all"
    pooling: Pooling | None = None  # None is omitted from a resolved config, and so from its keys

    @model_validator(mode="after")
    def _validate_pooling(self) -> Self:
        if self.pooling and self.freeze != "all":
            raise ValueError(f"pooling: {self.pooling} needs freeze: all, not {self.freeze}")
        return self


class _SourceOptions(_BackboneOptions):
    source: str
    revision: str | None = None


def get_embedding_size(network: PluginConfig) -> int | None:
    """Return the number of leading features that `network` has without its `pooling` option.

    Returns:
        None if those are all of its features.
    """
    weights = network.weights
    if network.path != _FINE_TUNING_SPEC.id or not weights or not network.options.get("pooling"):
        return None
    if weights in _EMBEDDING_SIZES:
        return _EMBEDDING_SIZES[weights]
    config = read_pretrained_config(fetch_weights(weights)).config
    return get_architecture(config, weights.source).embedding_size


def _get_recipe_fields(freeze: Freeze, fine_tuning_rate: float) -> dict[str, Any]:
    return _LINEAR_PROBE_FIELDS if freeze == "all" else {"learning_rate": fine_tuning_rate}


def _get_revision(*, trains_embeddings: bool) -> dict[str, int]:
    """Return the training revision. Revision 1 treated tokens and embeddings as kernels."""
    return {"training_revision": 2 if trains_embeddings else 1}


def _make_built_in_spec(
    name: str, freeze: Freeze, learning_rate: float, macs_per_pixel: float, weight_count: float
) -> NetworkSpec:
    def get_fields(selected_options: Options) -> dict[str, Any]:
        trains_embeddings = name.startswith("dinov2") and selected_options["freeze"] == "none"
        return _get_recipe_fields(selected_options["freeze"], learning_rate) | _get_revision(
            trains_embeddings=trains_embeddings
        )

    return replace(
        _FINE_TUNING_SPEC,
        options=create_model("Options", __base__=_BackboneOptions, freeze=(Freeze, freeze)),
        by_options=get_fields,
        weights=PUBLISHED_WEIGHTS[name],
        cost=Cost(products_per_pixel=macs_per_pixel, weights=weight_count),
    )


def _read_source_fields(selected_options: Options) -> dict[str, Any]:
    """Return the spec fields that depend on the model's files, which it downloads if needed."""
    weights = pin_weights(selected_options["source"], selected_options.get("revision"))
    directory = fetch_weights(weights)
    model = read_pretrained_config(directory)
    weight_count = sum(file.stat().st_size for file in list_tensor_files(directory)) / 4  # float32
    architecture = get_architecture(model.config, weights.source)
    cost = Cost(
        products_per_pixel=weight_count / architecture.pixels_per_weight_use, weights=weight_count
    )
    fields = {"weights": weights, "image_size": model.image_size, "cost": cost}
    files = () if weights.revision else ("source",)
    is_transformer = architecture.is_transformer
    learning_rate = _TRANSFORMER_LEARNING_RATE if is_transformer else _CONVOLUTIONAL_LEARNING_RATE
    revision = _get_revision(
        trains_embeddings=is_transformer and selected_options["freeze"] == "none"
    )
    return (
        fields
        | {"files": files}
        | revision
        | _get_recipe_fields(selected_options["freeze"], learning_rate)
    )


_SOURCE_SPEC = replace(
    _FINE_TUNING_SPEC, options=_SourceOptions, files=("source",), by_options=_read_source_fields
)

PRETRAINED = {
    "dinov2-small": _make_built_in_spec(
        "dinov2-small", "all", _TRANSFORMER_LEARNING_RATE, 115e3, 22.1e6
    ),
    "dinov2-base": _make_built_in_spec(
        "dinov2-base", "all", _TRANSFORMER_LEARNING_RATE, 445e3, 86.6e6
    ),
    "efficientnet-b0": replace(
        _SOURCE_SPEC, defaults={"source": "hf://timm/efficientnet_b0.ra_in1k"}
    ),
    "resnet18": _make_built_in_spec("resnet18", "early", _RESNET_LEARNING_RATE, 36e3, 11.7e6),
    "resnet50": _make_built_in_spec("resnet50", "early", _RESNET_LEARNING_RATE, 82e3, 25.6e6),
    "pretrained": _SOURCE_SPEC,
}
