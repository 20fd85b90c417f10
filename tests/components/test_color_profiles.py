"""Decoding converts images with an ICC profile to sRGB."""

import numpy as np
import pytest
import tifffile
from PIL import ImageCms

from augreg.components.datasets.decoding import COLOR_PROFILE_WARNING, read_image
from tests import icc_profiles
from tests.components.dataset_builder import encode_image, make_smooth_image

WIDE_PROFILE = icc_profiles.make_profile(icc_profiles.PROPHOTO, icc_profiles.GAMMA_2)
PIXELS = np.asarray(make_smooth_image(0)) // 3 + 90


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF"])
def test_read_image_with_wide_gamut_profile_converts_to_srgb(image_format):
    stored = read_image(encode_image(PIXELS, image_format)).pixels
    actual = read_image(encode_image(PIXELS, image_format, icc_profile=WIDE_PROFILE)).pixels
    expected = icc_profiles.convert_gamma_2_to_srgb(stored, icc_profiles.PROPHOTO)
    assert np.abs(actual - expected).mean() < 0.5 < 5 < np.abs(stored - expected).mean()


def test_read_image_with_srgb_profile_keeps_pixels():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    np.testing.assert_equal(
        tuple(read_image(encode_image(PIXELS, icc_profile=profile))), (PIXELS, "")
    )


def test_read_image_with_gray_pixels_and_profile_keeps_one_channel():
    file = encode_image(PIXELS[..., :1].repeat(3, -1), icc_profile=WIDE_PROFILE)
    assert read_image(file).pixels.shape[-1] == 1


def test_read_image_with_truncated_profile_keeps_pixels_and_warns():
    actual = read_image(encode_image(PIXELS, icc_profile=WIDE_PROFILE[:140]))
    np.testing.assert_equal(tuple(actual), (PIXELS, COLOR_PROFILE_WARNING))


def test_read_image_with_16_bits_and_profile_warns(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS.astype(np.uint16), iccprofile=WIDE_PROFILE)
    assert read_image(tmp_path / "a.tif").warning == COLOR_PROFILE_WARNING
