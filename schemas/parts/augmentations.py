"""Specs of the built-in augmentations."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from augreg.schemas.base import Count, FrozenModel, NonNegative, Positive, Share
from augreg.schemas.errors import InputError
from augreg.schemas.feature_keys import LIGHT_SHIFT
from augreg.schemas.parts.specs import AugmentationSpec, options
from augreg.schemas.records.training_config import PluginConfig

HEAVIER_DEFAULTS = {
    "scale": 0.15,
    "rotation": 22.5,
    "shear": 0.15,
    "contrast": 0.5,
    "brightness": 0.25,
}


class DistortionOptions(FrozenModel):
    """Each bound is the half-width of a uniform distribution centered on the identity."""

    mirror: bool = True
    shift: Share = LIGHT_SHIFT
    scale: Annotated[Share, Field(lt=1)] = 0.0
    rotation: Annotated[NonNegative, Field(le=180)] = 0.0  # degrees
    shear: Share = 0.0  # radians
    contrast: Share = 0.0
    brightness: Share = 0.0
    interpolation: Literal["nearest", "bilinear"] = "nearest"


class CropOptions(FrozenModel):
    mirror: bool = True
    area: Annotated[Share, Field(gt=0)] = 0.35  # the minimum fraction of the area kept
    stretch: Annotated[Positive, Field(ge=1)] = 4 / 3


class JitterOptions(FrozenModel):
    """Each bound is the half-width of a uniform distribution centered on the identity."""

    brightness: Share = 0.4
    contrast: Share = 0.4
    saturation: Share = 0.4
    hue: Annotated[Share, Field(le=0.5)] = 0.1  # as a fraction of the hue circle


class RandAugmentOptions(FrozenModel):
    mirror: bool = True
    operations: Annotated[Count, Field(le=8)] = 2
    magnitude: Annotated[NonNegative, Field(le=30)] = 9.0


_PACKAGE = "augreg.models.augmentations"
_MIX_OPTIONS = options(alpha=(Positive, 1.0))
_MIRROR_OPTIONS = options(mirror=(bool, True))


def _make_spec(frozen_id: str, import_path: str, **fields: Any) -> AugmentationSpec:
    """Return a spec whose `frozen_id` and `import_path` are relative to the package."""
    return AugmentationSpec(
        id=f"{_PACKAGE}.{frozen_id}", import_path=f"{_PACKAGE}.{import_path}", **fields
    )


_LIGHT = _make_spec(
    "distortion:distort", "affine:apply_random_distortion", options=DistortionOptions
)
_ROT90 = _make_spec("dihedral:rot90", "dihedral:apply_random_rot90", options=_MIRROR_OPTIONS)

AUGMENTATIONS = {
    "light": _LIGHT,
    "heavier": replace(_LIGHT, defaults=HEAVIER_DEFAULTS),
    "cutout": _make_spec(
        "patches:cutout", "cutout_mixup:apply_cutout", options=options(size=(Share, 0.5))
    ),
    "mixup": _make_spec(
        "patches:mixup", "cutout_mixup:apply_mixup", options=_MIX_OPTIONS, mixes_images=True
    ),
    "cutmix": _make_spec(
        "patches:cutmix", "cutout_mixup:apply_cutmix", options=_MIX_OPTIONS, mixes_images=True
    ),
    "crop": _make_spec("crop:crop", "crop:apply_random_crop", options=CropOptions),
    "flips": _make_spec("dihedral:flips", "dihedral:apply_random_flips", options=_MIRROR_OPTIONS),
    "rot90": _ROT90,
    "colour-jitter": _make_spec("colour:jitter", "color:apply_color_jitter", options=JitterOptions),
    "trivialaugment": _make_spec(
        "policies:trivialaugment",
        "auto_augment:apply_trivialaugment",
        options=_MIRROR_OPTIONS,
        revision=2,
    ),
    "randaugment": _make_spec(
        "policies:randaugment",
        "auto_augment:apply_randaugment",
        options=RandAugmentOptions,
        revision=2,
    ),
}


def needs_square_images(augmentation: PluginConfig) -> bool:
    """Return whether `augmentation` is the built-in that swaps the height and the width."""
    return augmentation.path == _ROT90.id


def check_square_images(height: int, width: int) -> None:
    """Raise InputError unless images of this size keep their shape in a quarter turn."""
    if height != width:
        raise InputError(
            f"grid.augmentation: rot90 needs square images, and these are stored at "
            f"{height}x{width}. Set data.image_size to {max(height, width)}, or use flips."
        )


def get_tta_augmentation(*, mirror: bool) -> PluginConfig:
    """Return the test-time augmentation: the built-in `light`, even if a study redefines it."""
    return PluginConfig(
        path=_LIGHT.id, options=DistortionOptions(mirror=mirror).model_dump(mode="json")
    )
