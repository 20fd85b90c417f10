"""Convert pixels from their embedded ICC profile to sRGB."""

import functools
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from augreg.schemas.records.preprocessing import ICC_COLOR_SPACE_OFFSET, SRGB_RED_PRIMARY


def needs_conversion(profile: bytes | None) -> bool:
    """Return whether `profile` is an RGB or CMYK profile with other primaries than sRGB's."""
    color_space = (profile or b"")[ICC_COLOR_SPACE_OFFSET:][:4]
    return color_space in (b"RGB ", b"CMYK") and SRGB_RED_PRIMARY not in (profile or b"")


def convert_to_srgb(pixels: NDArray[np.uint8], profile: bytes) -> NDArray[np.uint8] | None:
    """Convert gray, RGB or RGBA `pixels` with an RGB `profile`. Return None if it is invalid."""
    if not (transform := _build_transform(profile, "RGB")):
        return None
    pixels = np.atleast_3d(pixels)
    color = pixels[..., :3].repeat(3, -1) if pixels.shape[-1] == 1 else pixels[..., :3]
    converted = np.asarray(transform.apply(Image.fromarray(color)))
    # Rounding must not give a gray image three different channels.
    if (color[0] == color[0, :, :1]).all() and (color == color[..., :1]).all():
        converted = converted[..., 1:2].repeat(3, -1)
    return np.dstack([converted, pixels[..., 3:]]) if pixels.shape[-1] == 4 else converted


def convert_cmyk_to_srgb(image: Image.Image, profile: bytes) -> Image.Image | None:
    """Convert a CMYK `image` with a CMYK `profile`. Return None if it is not a valid one."""
    transform = _build_transform(profile, "CMYK")
    return transform.apply(image) if transform else None


@functools.lru_cache(maxsize=8)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    # For a matrix profile, the colorimetric intent is just its curves and matrix, as in serving.
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC if mode == "RGB" else ImageCms.Intent.PERCEPTUAL
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", intent
        )
    except ImageCms.PyCMSError:
        return None
