"""Linear probes: the features that they extract, and the plugins that they do not support."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError
from augreg.schemas.parts.augmentations import get_tta_augmentation
from augreg.schemas.parts.specs import NetworkSpec
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.training_config import (
    ExtractionConfig,
    PluginConfig,
    RegularizerConfig,
    TrainingConfig,
)

_UNFREEZE_HINT = "Set the network's `freeze` to early or none, or give it a grid of its own."


def get_training_extractions(training: TrainingConfig) -> dict[str, ExtractionConfig]:
    """Return the feature extractions that a linear probe trains on, by input key."""
    make_extraction = partial(
        ExtractionConfig, network=training.network, image_size=training.image_size
    )
    extractions = {feature_keys.PLAIN_FEATURES: make_extraction()}
    if training.augmentation:
        extractions[feature_keys.AUGMENTED_FEATURES] = make_extraction(
            augmentation=training.augmentation, views=training.views
        )
    return extractions


def get_extractions(cell: Cell) -> dict[str, ExtractionConfig]:
    """Return all feature extractions of `cell`, by input key; none unless it is a linear probe."""
    training = cell.training
    if not training.is_head_only:
        return {}
    extractions = get_training_extractions(training)
    if cell.is_scored_on_features:
        augmentation = (get_tta_augmentation(mirror=training.mirror),)
        changes = {"augmentation": augmentation, "views": cell.evaluation.tta_views}
        extractions[feature_keys.TTA_FEATURES] = extractions[
            feature_keys.PLAIN_FEATURES
        ].model_copy(update=changes)
    return extractions


def check_network(
    axes: Mapping[str, Any],
    spec: NetworkSpec,
    network: PluginConfig,
    mixing_augmentations: Sequence[str],
) -> None:
    """Raise InputError for a setting that cannot affect a pretrained or frozen network.

    Args:
        axes: The cell's value on each grid axis.
        spec: The network's spec.
        network: The network's resolved config.
        mixing_augmentations: The names of the cell's augmentations that combine images.
    """
    name = axes["network"]
    if spec.weights or spec.is_head_only:
        if not axes["batch_norm"]:
            raise InputError(f"grid.batch_norm: {name} is pretrained, so its layers cannot change.")
        if network.options["width"] != 1:
            raise InputError(f"training.width: {name} is pretrained, so its width cannot change.")
    if spec.is_head_only and mixing_augmentations:
        raise InputError(
            f"grid.augmentation: {mixing_augmentations[0]} combines images, and {name} is frozen, "
            f"so each image's features are computed alone. {_UNFREEZE_HINT}"
        )


def check_regularizer(regularizer: RegularizerConfig, network_name: str, spec: NetworkSpec) -> None:
    """Raise InputError if the network with `spec` lacks what `regularizer` requires."""
    needs = regularizer.needs
    if needs.pretrained and not spec.weights:
        raise InputError(
            f"grid.regularization: {regularizer.kind} pulls towards pretrained weights, and "
            f"{network_name} has none. Give it a `model` under `regularizers`."
        )
    is_tap_in_backbone = needs.tap in ("input", "hidden", "branch")
    if spec.is_head_only and (
        is_tap_in_backbone or needs.backbone or needs.input_gradients or needs.pretrained
    ):
        raise InputError(
            f"grid.regularization: {regularizer.kind} acts on the images or inside the backbone, "
            f"and {network_name} is frozen, so only its classification head trains. "
            f"{_UNFREEZE_HINT}"
        )
