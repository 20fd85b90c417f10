"""An exported model's preprocessing of image files, against ingestion's, which uses Pillow."""

import io

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, PngImagePlugin

from augreg.components.datasets.preprocessing import load_image
from augreg.models.serving.preprocessing import build_preprocessing_fn
from augreg.schemas.records.preprocessing import PreprocessingConfig
from tests import icc_profiles

TABLE_PROFILE = icc_profiles.make_profile(icc_profiles.PROPHOTO, icc_profiles.GAMMA_2, A2B0=b"mft2")


def make_config(fit="pad", channels=3):
    return PreprocessingConfig(
        height=20, width=28, channels=channels, fit=fit, value_range=(0, 4095)
    )


def preprocess_files(files, config):
    return build_preprocessing_fn(config)(tf.constant(files))


def make_image(height=61, width=47, mode="RGB"):
    coarse = np.random.default_rng(height).integers(0, 256, (7, 7, 4), np.uint8)
    image = Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST)
    return image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def assert_matches_ingestion(files, config):
    for actual, file in zip(preprocess_files(files, config).numpy(), files, strict=True):
        difference = np.abs(actual.astype(int) - load_image(file, config))
        # For some tall images Pillow resizes the height first, and so rounds a little differently.
        is_tall = np.less(*Image.open(io.BytesIO(file)).size)
        assert difference.max() <= (3 if is_tall else 1)
        assert difference.mean() < (0.3 if is_tall else 0.02)


@pytest.mark.parametrize(("fit", "channels"), [("pad", 3), ("crop", 3), ("stretch", 1)])
def test_preprocessing_mixed_sizes_in_one_batch_match_ingestion(fit, channels):
    sizes = [(20, 28), (61, 47), (9, 13), (300, 5), (1, 1), (240, 320), (20, 90), (1351, 1702)]
    files = [
        encode_image(make_image(*size), image_format)
        for size in sizes
        for image_format in ("JPEG", "PNG")
    ]
    assert_matches_ingestion(files, make_config(fit, channels))


def test_preprocessing_every_pixel_format_matches_ingestion():
    nearly_white = np.dstack(
        [np.full((30, 30, 3), 250, np.uint8), np.asarray(make_image(30, 30, "L"))]
    )
    gray_16_bit = np.asarray(make_image(mode="L")).astype(np.uint16) * 16
    files = [encode_image(make_image(mode=mode)) for mode in ("1", "L", "P", "LA", "RGBA")]
    files += [
        encode_image(make_image(mode=mode), "JPEG", progressive=True) for mode in ("L", "CMYK")
    ]
    files += [encode_image(Image.fromarray(pixels)) for pixels in (nearly_white, gray_16_bit)]
    soft_edged = np.array(make_image(mode="RGBA"))
    soft_edged[:40, :, 3] = 255
    rgb_16_bit = np.asarray(make_image()).astype(np.uint16) * 16
    files += [encode_image(Image.fromarray(soft_edged)), bytes(imagecodecs.png_encode(rgb_16_bit))]
    palette = make_image(mode="P")
    files += [encode_image(palette, transparency=palette.getpixel((0, 0)))]
    assert_matches_ingestion(files, make_config())


@pytest.mark.parametrize("endian", ["<", ">"])
def test_preprocessing_exif_orientation_is_applied(endian):
    files = []
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x010F: "a camera", 0x0112: orientation, 0x0131: "a program"})
        files += [
            encode_image(make_image(), image_format, exif=exif.tobytes())
            for image_format in ("JPEG", "PNG")
        ]
    assert (
        len({image.tobytes() for image in preprocess_files(files[::2], make_config()).numpy()}) == 8
    )
    assert_matches_ingestion(files, make_config())


def make_png_text(keyword, text, **options):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(keyword, text, **options)
    return chunks


def test_preprocessing_xmp_orientation_matches_ingestion():
    exif = Image.Exif()
    exif[0x0112] = 3
    packet = '<é tiff:Orientation="6"/>'
    files = [
        encode_image(make_image(), "JPEG", xmp=packet.encode()),
        encode_image(make_image(), "JPEG", xmp=b"<tiff:Orientation>8</tiff:Orientation>"),
        encode_image(make_image(), "JPEG", xmp=packet.encode(), exif=exif),
        encode_image(make_image(), "JPEG", xmp=b"6"),
        encode_image(make_image(), pnginfo=make_png_text("XML:com.adobe.xmp", packet)),
    ]
    assert_matches_ingestion(files, make_config())


def test_preprocessing_metadata_of_embedded_image_is_ignored():
    exif = Image.Exif()
    exif[0x0112] = 6
    profile = icc_profiles.make_profile(icc_profiles.PROPHOTO, icc_profiles.GAMMA_2)
    preview = encode_image(make_image(9, 9), "JPEG", exif=exif, icc_profile=profile)
    file = encode_image(make_image(), "JPEG", comment=preview) + preview
    assert_matches_ingestion([file], make_config())


@pytest.mark.parametrize(
    ("primaries", "curve"),
    [
        (icc_profiles.SRGB, icc_profiles.GAMMA_2),
        (icc_profiles.PROPHOTO, icc_profiles.GAMMA_2),
        (icc_profiles.DISPLAY_P3, icc_profiles.SRGB_CURVE),
        (icc_profiles.DISPLAY_P3, icc_profiles.make_function(0, 2.2)),
        (
            icc_profiles.DISPLAY_P3,
            icc_profiles.make_function(4, 2, 0.9, 0.05, 0.1, 0.05, 0.02, 0.02),
        ),
        (icc_profiles.DISPLAY_P3, icc_profiles.make_curve([n * n for n in range(0, 256, 5)])),
    ],
    ids=["srgb", "gamma", "p3", "power", "offset", "table"],
)
def test_preprocessing_matrix_profile_matches_ingestion(primaries, curve):
    profile, config = icc_profiles.make_profile(primaries, curve), make_config()
    files = [
        encode_image(make_image(20, 28, mode), image_format, icc_profile=profile)
        for mode, image_format in (("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("P", "PNG"))
    ]
    for actual, file in zip(preprocess_files(files, config).numpy(), files, strict=True):
        difference = np.abs(actual.astype(int) - load_image(file, config))
        assert difference.max() <= 2
        assert difference.mean() < 0.2


def test_preprocessing_corrupt_exif_is_ignored():
    corrupt = encode_image(make_image(), "JPEG", exif=b"Exif\0\0MM\0*" + b"\xff" * 9)
    expected, actual = preprocess_files(
        [encode_image(make_image(), "JPEG"), corrupt], make_config()
    )
    np.testing.assert_array_equal(expected, actual)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "neither JPEG nor PNG"),
        (encode_image(make_image(), "GIF"), "neither JPEG nor PNG"),
        (encode_image(Image.fromarray(np.uint16([[0, 60000]]))), "ran from 0 to 4095"),
        (encode_image(make_image(), "JPEG", icc_profile=TABLE_PROFILE), "ICC profile"),
        (
            encode_image(make_image(), pnginfo=make_png_text("XML:com.adobe.xmp", "x", zip=True)),
            "encoded text",
        ),
    ],
    ids=["empty", "gif", "16-bit", "table profile", "compressed xmp"],
)
def test_preprocessing_unsupported_file_raises(file, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        preprocess_files([file], make_config())
