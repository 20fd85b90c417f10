"""The supported families of pretrained backbones, identified by their config.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from augreg.schemas.errors import InputError


@dataclass(frozen=True)
class BackboneArchitecture:
    """The properties of a backbone that are needed before it is built.

    Attributes:
        embedding_size: The number of features with the default pooling.
        pixels_per_weight_use: The number of input pixels per multiplication by an average weight.
            For DenseNet, EfficientNet and MobileNetV3 it is fitted to their CPU time per image.
        is_transformer: Whether it is a transformer, and not a convolutional network.
    """

    embedding_size: int
    pixels_per_weight_use: float
    is_transformer: bool = False


def _make_family(
    pixels_per_weight_use: float, **embedding_sizes: int
) -> dict[str, BackboneArchitecture]:
    return {
        name: BackboneArchitecture(embedding_size, pixels_per_weight_use)
        for name, embedding_size in embedding_sizes.items()
    }


# By family, then by timm's `architecture`.
TIMM_FAMILIES = {
    "ResNet": _make_family(
        300,
        resnet18=512,
        resnet26=2048,
        resnet34=512,
        resnet50=2048,
        resnet101=2048,
        resnet152=2048,
    ),
    "ResNetV2": _make_family(300, resnetv2_50=2048, resnetv2_101=2048, resnetv2_152=2048),
    "DenseNet": _make_family(90, densenet121=1024, densenet169=1664, densenet201=1920),
    "EfficientNet": _make_family(
        200,
        efficientnet_b0=1280,
        efficientnet_b1=1280,
        efficientnet_b2=1408,
        efficientnet_b3=1536,
        efficientnet_b4=1792,
        efficientnet_b5=2048,
        efficientnet_lite0=1280,
    ),
    "MobileNetV3": _make_family(
        400, mobilenetv3_small_050=288, mobilenetv3_small_100=576, mobilenetv3_large_100=960
    ),
    "VGG": _make_family(450, vgg11=512, vgg13=512, vgg16=512, vgg19=512),
}
# keras-hub reads a ViT's weights only under the names that this class gives them.
_VIT_CLASS = "ViTForImageClassification"


def get_architecture(config: Mapping[str, Any], source: str) -> BackboneArchitecture:
    """Return the architecture that `config`, the config.json of the model `source`, describes.

    Raises:
        InputError: The architecture is unsupported. The message lists the supported ones.
    """
    name = str(config.get("architecture") or config.get("model_type"))
    for architectures in TIMM_FAMILIES.values():
        if name in architectures:
            return architectures[name]
    if name == "dinov2" or (name == "vit" and config.get("architectures") == [_VIT_CLASS]):
        hidden_size, patch_size = config.get("hidden_size"), config.get("patch_size")
        if not (isinstance(hidden_size, int) and isinstance(patch_size, int)):
            raise InputError(f"{source}: config.json needs integers as hidden_size and patch_size.")
        return BackboneArchitecture(2 * hidden_size, patch_size**2, is_transformer=True)
    timm_names = ", ".join(name for family in TIMM_FAMILIES.values() for name in family)
    raise InputError(
        f"{source}: the architecture '{name}' is not supported. Supported from transformers: "
        f"dinov2, vit (as {_VIT_CLASS}). Supported from timm: {timm_names}."
    )
