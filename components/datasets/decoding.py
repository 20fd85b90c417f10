"""Decode image files of any supported format and bit depth into pixel arrays."""

import functools
import io
import logging
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from augreg.components.datasets.color_profiles import (
    convert_cmyk_to_srgb,
    convert_to_srgb,
    needs_conversion,
)
from augreg.components.datasets.file_types import (
    LFS_POINTER_MESSAGE,
    LFS_POINTER_PREFIX,
    UNSUPPORTED_IMAGE_FORMATS,
    format_unsupported_message,
)
from augreg.schemas.records.preprocessing import MAX_PARTIAL_ALPHA_FRACTION, NEAR_WHITE_THRESHOLD

MAX_PIXELS = 250_000_000
MAX_BYTES = 750_000_000
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# tifffile would log each corrupt tag, without the file name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

MULTI_FRAME_WARNING = "hold several frames, of which the first is used"
EXTRA_BAND_WARNING = "have a last band that is not transparency, and is left out"
COLOR_PROFILE_WARNING = "have an ICC profile that is not applied (invalid, or over 8 bits)"

# The codecs behind tifffile and pillow-heif raise RuntimeError.
_CORRUPTION_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    struct.error,
    Image.DecompressionBombError,
)
_MIN_IMAGECODECS_PIXELS = 1_000_000
_ROWS_PER_STRIP = 256
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# In a TIFF, a fourth band is far more often data, such as near infrared, than partial alpha.
_MAX_TIFF_TRANSLUCENT_FRACTION = 0.05
# For each EXIF orientation: whether to transpose, then the row step and the column step.
_EXIF_TRANSFORMS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class UnreadableError(Exception):
    """An image cannot be decoded. The message gives the cause without the image's name."""


class UnsupportedError(UnreadableError):
    """An intact image file has an unsupported format."""


class DecodedImage(NamedTuple):
    """Pixels of shape (H, W, 1 or 3) in EXIF orientation. Grayscale images have one channel.

    8-bit images are uint8. Images of a higher bit depth keep their dtype and values.
    """

    pixels: NDArray[Any]
    warning: str = ""  # describes discarded data, as the continuation of "3 images"


def read_image(content: Path | bytes | NDArray[Any]) -> DecodedImage:
    """Decode `content`, convert it to sRGB, and composite or drop its alpha channel.

    Raises:
        UnreadableError: If the image is corrupt, too large, not finite, or unsupported.
    """
    pixels, warning = _decode_file(content) if isinstance(content, Path | bytes) else (content, "")
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise UnreadableError("it holds NaN or infinite values")
    if pixels.shape[-1] in (2, 4):
        if warning != EXTRA_BAND_WARNING and _is_transparency(pixels, MAX_PARTIAL_ALPHA_FRACTION):
            pixels = _flatten_transparency(pixels)
        else:
            pixels, warning = pixels[..., :-1], EXTRA_BAND_WARNING
    first_channel = pixels[..., :1]
    # Testing the first row short-circuits for nearly every color image.
    is_gray = (pixels[0] == first_channel[0]).all() and (pixels == first_channel).all()
    return DecodedImage(first_channel if is_gray else pixels, warning)


def has_image_header(path: Path) -> bool:
    """Return False if the file at `path` is in no image format, supported or not."""
    try:
        with path.open("rb") as file:
            if not _read_header(file).startswith(_TIFF_MAGIC):
                Image.open(file)
    except UnidentifiedImageError:
        return False
    except (UnsupportedError, *_CORRUPTION_ERRORS):
        pass  # `read_image` reports the cause
    return True


def _read_header(file: io.BufferedIOBase) -> bytes:
    """Return the first bytes of `file`, rewind it, and register the Pillow plugin that it needs."""
    header = file.read(132)
    file.seek(0)
    if header[128:] == b"DICM":
        raise UnsupportedError(format_unsupported_message(".dcm"))
    if header[4:8] == b"ftyp":
        _register_heif()
    return header


def _decode_file(content: Path | bytes) -> DecodedImage:
    if isinstance(content, Path) and content.suffix.lower() in UNSUPPORTED_IMAGE_FORMATS:
        raise UnsupportedError(format_unsupported_message(content.suffix.lower()))
    try:
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            header = _read_header(file)
            if header.startswith(LFS_POINTER_PREFIX):
                raise UnsupportedError(LFS_POINTER_MESSAGE)
            return (
                _decode_tiff(file) if header.startswith(_TIFF_MAGIC) else _decode_with_pillow(file)
            )
    except UnidentifiedImageError:
        raise UnreadableError("not an image that Pillow can open") from None
    except _CORRUPTION_ERRORS as error:
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def _decode_with_pillow(file: io.BufferedIOBase) -> DecodedImage:
    with Image.open(file) as image:  # type: ignore[arg-type]
        _check_size(image.width * image.height, 4 if image.has_transparency_data else 3)
        # A phone's MPO file is a JPEG with a preview or a depth map after it.
        is_multi_frame = image.format != "MPO" and getattr(image, "is_animated", False)
        warning, profile = (
            MULTI_FRAME_WARNING if is_multi_frame else "",
            image.info.get("icc_profile"),
        )
        pixels = _decode_with_imagecodecs(image, file)
        if not profile or not needs_conversion(profile):
            return DecodedImage(_convert_to_array(image) if pixels is None else pixels, warning)
        if image.mode == "CMYK" and (
            rgb := convert_cmyk_to_srgb(ImageOps.exif_transpose(image), profile)
        ):
            return DecodedImage(np.asarray(rgb), warning)
        pixels = _convert_to_array(image) if pixels is None else pixels
    converted = convert_to_srgb(pixels, profile) if pixels.dtype == np.uint8 else None
    if converted is None:
        return DecodedImage(pixels, COLOR_PROFILE_WARNING)
    return DecodedImage(converted, warning)


def _convert_to_array(image: Image.Image) -> NDArray[Any]:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if image.has_transparency_data:
        return np.asarray(image if image.mode == "RGBA" else image.convert("RGBA"))
    return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _decode_with_imagecodecs(image: Image.Image, file: io.BufferedIOBase) -> NDArray[Any] | None:
    """Decode a 16-bit color PNG or a large JPEG, and return None for any other image.

    Pillow would truncate the former to 8 bits, and takes twice as long for the latter.
    """
    is_16_bit_png = image.format == "PNG" and image.mode in ("RGB", "RGBA")
    is_16_bit_png = is_16_bit_png and any(";16" in str(tile.args) for tile in image.tile)  # type: ignore[attr-defined]
    is_large_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("L", "RGB")
    is_large_jpeg = is_large_jpeg and image.width * image.height > _MIN_IMAGECODECS_PIXELS
    if not is_16_bit_png and not is_large_jpeg:
        return None
    import imagecodecs

    file.seek(0)
    encoded = file.read()
    if is_16_bit_png:
        _check_size(image.width * image.height, 2 * len(image.mode))
        pixels = imagecodecs.png_decode(encoded)
    elif encoded.endswith(b"\xff\xd9"):
        pixels = imagecodecs.jpeg8_decode(encoded)
    else:
        return None  # only Pillow distinguishes a truncated file from one with a trailer
    return _apply_exif_orientation(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


def _apply_exif_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation not in _EXIF_TRANSFORMS:
        return pixels
    transpose, row_step, column_step = _EXIF_TRANSFORMS[orientation]
    # NumPy copies pixels viewed as single elements several times faster than their samples.
    packed = pixels.reshape(*pixels.shape[:2], -1)
    packed = packed.view(f"V{packed.strides[1]}")
    oriented = (packed.swapaxes(0, 1) if transpose else packed)[::row_step, ::column_step]
    return np.ascontiguousarray(oriented).view(pixels.dtype)


def _decode_tiff(file: io.BufferedIOBase) -> DecodedImage:
    import tifffile

    with tifffile.TiffFile(file, name="image.tif") as tiff:
        if not tiff.pages:
            raise UnreadableError("it is a TIFF without an image")
        page = tiff.pages.first
        bands = page.samplesperpixel
        if bands > 4 and page.photometric != tifffile.PHOTOMETRIC.SEPARATED:
            raise UnsupportedError(f"{bands} bands are not supported; export 1 or 3 of them")
        is_rgb_or_gray = page.photometric in (
            tifffile.PHOTOMETRIC.RGB,
            tifffile.PHOTOMETRIC.MINISBLACK,
        )
        is_multiband_gray = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK and bands > 2
        is_high_bit_depth = page.bitspersample > (8 if bands > 1 else 32)
        if is_rgb_or_gray and (is_high_bit_depth or is_multiband_gray):
            _check_size(page.imagewidth * page.imagelength, bands * page.bitspersample // 8)
            pixels = page.asarray(maxworkers=1)
            pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
            orientation = page.tags.valueof("Orientation", 1)
            pixels = _apply_exif_orientation(np.ascontiguousarray(pixels), orientation)
            warning = MULTI_FRAME_WARNING if len(tiff.pages) > 1 else ""
            warning = COLOR_PROFILE_WARNING if needs_conversion(page.iccprofile) else warning
        else:
            file.seek(0)
            pixels, warning = _decode_with_pillow(file)
    has_extra_band = pixels.ndim == 3 and pixels.shape[-1] in (2, 4)
    if has_extra_band and not _is_transparency(pixels, _MAX_TIFF_TRANSLUCENT_FRACTION):
        return DecodedImage(pixels, EXTRA_BAND_WARNING)
    return DecodedImage(pixels, warning)


def _check_size(pixel_count: int, bytes_per_pixel: int) -> None:
    limit = min(MAX_PIXELS, MAX_BYTES // bytes_per_pixel)
    if pixel_count > limit:
        raise UnreadableError(f"it has more than {limit:,} pixels")


def _is_transparency(pixels: NDArray[Any], max_translucent_fraction: float) -> bool:
    """Return whether the last channel is alpha, as opposed to a data band."""
    if pixels.dtype.kind != "u":
        return False
    color, alpha = pixels[..., :-1], pixels[..., -1]
    is_translucent = (alpha > 0) & (alpha < np.iinfo(pixels.dtype).max)
    # A drawing may consist only of the alpha channel over one constant color.
    return bool(is_translucent.mean() <= max_translucent_fraction or (color == color[0, 0]).all())


def _flatten_transparency(pixels: NDArray[Any]) -> NDArray[Any]:
    """Composite the image onto white, or onto black if all visible pixels are nearly white."""
    color, alpha, white = pixels[..., :-1], pixels[..., -1:], np.iinfo(pixels.dtype).max
    if alpha.min() == white:
        return color
    darkest = color.min(where=alpha > 0, initial=white)
    background = 0 if alpha.any() and darkest >= NEAR_WHITE_THRESHOLD / 255 * white else white
    composited = np.empty_like(color)
    for top in range(0, len(composited), _ROWS_PER_STRIP):
        rows = slice(top, top + _ROWS_PER_STRIP)
        opacity = alpha[rows].astype(np.float32) / white
        composited[rows] = (color[rows] * opacity + background * (1 - opacity)).round()
    return composited
