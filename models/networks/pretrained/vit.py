"""The Vision Transformer (Dosovitskiy et al., 2021), with access to its blocks' outputs."""

from typing import Any

from keras import KerasTensor

from augreg.models.networks.pretrained.layers import InferenceModeWrapper
from augreg.models.networks.pretrained.pooling import select_pooled_blocks


def apply_vit(backbone: Any, images: KerasTensor) -> list[KerasTensor]:
    """Return the normalized tokens (N, T, C) at each pooled depth. The last are the output."""
    _, embedding, encoder = backbone.layers
    x, block_outputs = InferenceModeWrapper(embedding)(images), []
    for block in encoder.encoder_layers:
        x = InferenceModeWrapper(block)(x)
        block_outputs.append(x)
    return list(map(InferenceModeWrapper(encoder.layer_norm), select_pooled_blocks(block_outputs)))
