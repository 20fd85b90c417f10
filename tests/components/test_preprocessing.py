"""The decoding and preprocessing of single images."""

import numpy as np
import pytest
from PIL import Image

from augreg.components.datasets import decoding
from augreg.components.datasets.preprocessing import (
    UnreadableError,
    decode_image,
    preprocess_pixels,
)
from augreg.schemas.records.preprocessing import PreprocessingConfig
from tests.helpers import make_random_image, save_image


def load_preprocessed(content, height, width, channels=3, fit="pad"):
    config = PreprocessingConfig(
        height=height, width=width, channels=channels, fit=fit, value_range=(0, 65535)
    )
    return preprocess_pixels(decode_image(content), config)


def test_preprocess_with_16_bits_scales_without_clipping(tmp_path):
    path = save_image(np.uint16([[0, 32768, 65535]]), tmp_path / "deep.png")
    assert load_preprocessed(path, 1, 3, 1).ravel().tolist() == [0, 128, 255]


def test_preprocess_with_exif_orientation_rotates_image(tmp_path):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_image(np.rot90(upright).copy(), tmp_path / "phone.jpg", exif=exif)
    np.testing.assert_allclose(load_preprocessed(path, 32, 16), upright, atol=8)


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("RGB", "JPEG"), ("CMYK", "JPEG"), ("P", "GIF"), ("RGBA", "PNG"), ("RGB", "WEBP")],
)
def test_preprocess_with_any_mode_and_format_preserves_color(mode, image_format, tmp_path):
    path = save_image(
        Image.new("RGB", (8, 8), "red").convert(mode), tmp_path / "red.jpg", format=image_format
    )
    np.testing.assert_allclose(load_preprocessed(path, 8, 8)[4, 4], [255, 0, 0], atol=3)


@pytest.mark.parametrize("ink", [0, 255])
def test_preprocess_with_transparent_background_keeps_foreground_visible(ink, tmp_path):
    drawing = np.full((4, 4, 4), ink, np.uint8)
    drawing[..., 3] = 255 * np.eye(4)
    pixels = load_preprocessed(save_image(drawing, tmp_path / "ink.png"), 4, 4, 1)[..., 0]
    np.testing.assert_array_equal(pixels, np.where(np.eye(4), ink, 255 - ink))


def test_preprocess_with_wide_image_pads_crops_or_stretches():
    wide = np.full((20, 40, 3), 200, np.uint8)
    wide[:, :8] = 100
    padded = load_preprocessed(wide, 10, 10)[..., 0]
    assert (padded > 0).any(1).sum() == 5
    assert (padded[4, 0], padded[4, 9]) == pytest.approx((100, 200), abs=3)
    assert load_preprocessed(wide, 10, 10, fit="crop").min() > 190
    assert load_preprocessed(wide, 10, 10, fit="stretch")[0, 0, 0] == pytest.approx(100, abs=3)


def test_decode_image_with_truncated_or_oversized_file_names_cause(tmp_path, monkeypatch):
    encoded = save_image(make_random_image(0, (64, 64, 3)), tmp_path / "a.jpg").read_bytes()
    with pytest.raises(UnreadableError, match="truncated"):
        decode_image(encoded[: len(encoded) // 2])
    monkeypatch.setattr(decoding, "MAX_PIXELS", 4000)
    with pytest.raises(UnreadableError, match="more than 4,000 pixels"):
        decode_image(encoded)
