"""A pretrained backbone with a new classification head."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any

import keras
from keras import KerasTensor
from safetensors import SafetensorError

from augreg.models.networks.head import build_classification_head
from augreg.models.networks.pretrained import dinov2
from augreg.models.networks.pretrained.depthwise import replace_grouped_convolutions
from augreg.models.networks.pretrained.keras_hub_adapter import apply_backbone
from augreg.models.networks.pretrained.layers import Normalization
from augreg.models.networks.pretrained.pooling import pool_depths, pool_embedding
from augreg.models.networks.pretrained.verification import verify_output
from augreg.models.networks.pretrained.vit import apply_vit
from augreg.models.networks.resize import resize_images
from augreg.schemas.errors import InputError
from augreg.schemas.parts.pretrained import Freeze, Pooling
from augreg.schemas.parts.weights import fetch_weights, read_pretrained_config
from augreg.schemas.records.training_config import Weights

# Each fine-tuned cell builds the same graph again, and one check per process covers them all.
_verified_graphs: set[tuple[object, ...]] = set()


def build_pretrained(
    images: KerasTensor,
    class_count: int,
    *,
    weights: Weights,
    freeze: Freeze,
    pooling: Pooling | None = None,
    **_: Any,
) -> KerasTensor:
    """Return the logits, or the features if `freeze` is "all"."""
    features = build_backbone_features(images, fetch_weights(weights), freeze, pooling)
    return features if freeze == "all" else build_classification_head(features, class_count)


def build_backbone_features(
    images: KerasTensor, weights_directory: Path, freeze: Freeze, pooling: Pooling | None = None
) -> KerasTensor:
    """Return the features (N, D) of grayscale or RGB images in [0, 1].

    Raises:
        InputError: keras-hub cannot convert the model in `weights_directory`, or the features
            differ from that model's own output.
    """
    pretrained = read_pretrained_config(weights_directory)
    x = Normalization(pretrained.mean, pretrained.std)(images)
    backbone = _load_backbone(weights_directory)
    _freeze_weights(backbone, freeze)
    model_type = pretrained.config.get("model_type")
    if model_type == "dinov2":
        x = dinov2.embed_dinov2_tokens(backbone, x)
        activations = dinov2.apply_dinov2(backbone, x)
        compute_reference = partial(dinov2.compute_dinov2_reference, backbone)
    else:
        [(_, height, width, _)] = [tensor.shape for tensor in backbone.inputs]
        x = resize_images(x, (height, width)) if height else x
        activations = (apply_vit if model_type == "vit" else apply_backbone)(backbone, x)
        compute_reference = partial(_call_backbone, backbone)
    graph_key = (weights_directory, freeze, x.shape, activations[-1].dtype)
    if graph_key not in _verified_graphs:
        verify_output(x, activations[-1], compute_reference, str(weights_directory))
        _verified_graphs.add(graph_key)
    return pool_depths(activations) if pooling else pool_embedding(activations[-1])


def _call_backbone(backbone: keras.Model, images: Any) -> Any:
    return backbone(keras.tree.map_structure(lambda _: images, backbone.input), training=False)


def _load_backbone(weights_directory: Path) -> keras.Model:
    # A deferred import: it takes seconds, and a linear probe on stored features never needs it.
    import keras_hub

    try:
        # The MobileNet converter prints a line for each weight.
        with contextlib.redirect_stdout(None):
            backbone = keras_hub.models.Backbone.from_preset(str(weights_directory.absolute()))
    except (ValueError, SafetensorError) as error:
        raise InputError(f"keras-hub cannot convert {weights_directory}: {error}") from None
    replace_grouped_convolutions(backbone.layers)
    return backbone


def _freeze_weights(backbone: keras.Model, freeze: Freeze) -> None:
    """Make the backbone's weights non-trainable, as far as `freeze` specifies.

    "early" freezes those before the middle kernel: in ResNet-18, the stem and two of the four
    stages.
    """
    weights = backbone.weights
    kernel_indices = [index for index, weight in enumerate(weights) if weight.name == "kernel"]
    frozen_count = {
        "all": len(weights),
        "early": kernel_indices[len(kernel_indices) // 2],
        "none": 0,
    }[freeze]
    for weight in weights[:frozen_count]:
        weight.trainable = False
