"""Crops, color jitter, RandAugment and TrivialAugment, against Pillow."""

import colorsys
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from augreg.models.augmentations import auto_augment, color
from augreg.models.augmentations.auto_augment import STANDARD, WIDE, Operation
from augreg.models.augmentations.crop import apply_random_crop, crop_and_resize
from augreg.models.rng import RandomStream

HEIGHT, WIDTH, BORDER = 40, 56, 64
RANDOM_AUGMENTATIONS = {
    "crop": partial(apply_random_crop, area=0.3, stretch=4 / 3),
    "trivialaugment": auto_augment.apply_trivialaugment,
    "randaugment": partial(auto_augment.apply_randaugment, operations=2, magnitude=9),
}


def make_photo(mode="RGB"):
    coarse = np.random.default_rng(0).integers(30, 200, (10, 14, 3), np.uint8)
    return Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).convert(mode)


def make_batch(image, count=1):
    return tf.constant(np.repeat(np.atleast_3d(image)[None], count, 0) / 255, tf.float32)


def assert_levels_close(actual, image, tolerance_levels):
    np.testing.assert_allclose(
        np.asarray(actual) * 255, np.atleast_3d(image), atol=tolerance_levels + 1e-3
    )


def transform_with_edge_padding(image, transform):
    padded = np.pad(np.atleast_3d(image), [(BORDER, BORDER)] * 2 + [(0, 0)], "edge").squeeze()
    return ImageOps.crop(transform(Image.fromarray(padded)), BORDER)


def transform_affine(image, shear_x=0.0, shear_y=0.0, shift_x=0, shift_y=0):
    x, y = image.width / 2, image.height / 2
    matrix = (1, shear_x, shift_x - shear_x * y, shear_y, 1, shift_y - shear_y * x)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def apply_with_pillow(image, operation, strength, limits):
    warps = {
        Operation.SHEAR_X: partial(transform_affine, shear_x=strength * limits.shear),
        Operation.SHEAR_Y: partial(transform_affine, shear_y=strength * limits.shear),
        Operation.SHIFT_X: partial(
            transform_affine, shift_x=round(strength * limits.shift * WIDTH)
        ),
        Operation.SHIFT_Y: partial(
            transform_affine, shift_y=round(strength * limits.shift * HEIGHT)
        ),
        Operation.ROTATE: lambda x: x.rotate(strength * limits.rotation, Image.Resampling.BILINEAR),
    }
    enhancers = {
        Operation.BRIGHTNESS: ImageEnhance.Brightness,
        Operation.SATURATION: ImageEnhance.Color,
        Operation.CONTRAST: ImageEnhance.Contrast,
        Operation.SHARPNESS: ImageEnhance.Sharpness,
    }
    if operation in warps:
        return transform_with_edge_padding(image, warps[operation]), 1
    if operation in enhancers:
        return enhancers[operation](image).enhance(1 + strength * limits.enhancement), 1.5
    bits = 8 - round(abs(strength) * limits.bits_dropped)
    return {
        Operation.IDENTITY: (image, 0),
        Operation.POSTERIZE: (ImageOps.posterize(image, bits), 0),
        Operation.SOLARIZE: (ImageOps.solarize(image, 256 * (1 - abs(strength))), 0),
        Operation.AUTOCONTRAST: (ImageOps.autocontrast(image), 1),
        Operation.EQUALIZE: (ImageOps.equalize(image), 0),
    }[operation]


@pytest.mark.slow
@pytest.mark.parametrize("gpus", [[], ["GPU:0"]])
@pytest.mark.parametrize(
    ("mode", "limits", "compiled"), [("RGB", WIDE, True), ("L", STANDARD, False)]
)
def test_apply_operation_every_operation_in_one_batch_equals_pillow(
    mode, limits, compiled, gpus, monkeypatch
):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: gpus)
    cases = [(operation, strength) for operation in Operation for strength in (-0.8, 0.3, 1.0)]
    operations, strengths = zip(*cases, strict=True)
    apply_operation = partial(auto_augment.apply_operation, limits=limits)
    apply_operation = tf.function(apply_operation, jit_compile=compiled, autograph=False)
    actual = apply_operation(
        make_batch(make_photo(mode), len(cases)), tf.constant(operations), tf.constant(strengths)
    )
    for result, case in zip(actual, cases, strict=True):
        assert_levels_close(result, *apply_with_pillow(make_photo(mode), *case, limits))


@pytest.mark.slow
def test_apply_operation_constant_image_is_unchanged():
    flat = Image.new("RGB", (2, 2), (10, 100, 250))
    operations = tf.constant([Operation.AUTOCONTRAST, Operation.EQUALIZE, Operation.SHARPNESS])
    for result in auto_augment.apply_operation(make_batch(flat, 3), operations, tf.ones(3), WIDE):
        assert_levels_close(result, flat, 0)


def test_crop_and_resize_equals_pillow_resize():
    box = {"left": [0.25, 0.75], "top": [0.1, 0.1], "width": [0.5, -0.5], "height": [0.7, 0.7]}
    unflipped, flipped = crop_and_resize(
        make_batch(make_photo(), 2), **{k: tf.constant(v) for k, v in box.items()}
    )
    expected = make_photo().resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, box=(14, 4, 42, 32))
    assert_levels_close(unflipped, expected, 1)
    assert_levels_close(flipped, ImageOps.mirror(expected), 1)


def test_random_crop_covers_the_range_of_areas_and_aspect_ratios():
    y, x = np.mgrid[0:1:100j, 0:1:100j]
    ramps = tf.constant(np.repeat(np.stack([x, y, x], -1)[None], 300, 0), tf.float32)
    cropped, _ = RANDOM_AUGMENTATIONS["crop"](
        ramps, None, RandomStream(tf.constant([0, 0])), mirror=False
    )
    width, height, _ = np.ptp(cropped, axis=(1, 2)).T
    assert np.quantile(width * height, [0, 0.5, 1]) == pytest.approx([0.3, 0.65, 1], abs=0.04)
    assert np.quantile(width / height, [0, 1]) == pytest.approx([3 / 4, 4 / 3], abs=0.02)


def test_adjust_color_equals_pillow_enhancers_in_sequence():
    factors = {"brightness": 1.2, "contrast": 0.7, "saturation": 1.3, "hue": 0.0}
    [actual] = color.adjust_color(
        make_batch(make_photo()), **{k: tf.constant([v]) for k, v in factors.items()}
    )
    expected = ImageEnhance.Contrast(ImageEnhance.Brightness(make_photo()).enhance(1.2)).enhance(
        0.7
    )
    assert_levels_close(actual, ImageEnhance.Color(expected).enhance(1.3), 3)


def test_adjust_hue_equals_colorsys():
    [actual] = color.adjust_hue(make_batch(make_photo()), tf.constant([-0.3]))
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in np.asarray(make_photo())[0] / 255]
    expected = [colorsys.hsv_to_rgb((h - 0.3) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", RANDOM_AUGMENTATIONS)
def test_random_augmentation_flips_only_if_mirror_is_set(name):
    ramp = Image.linear_gradient("L").rotate(90).resize((16, 16)).point(lambda level: level // 9)

    def compute_flipped_fraction(mirror):
        @tf.function(autograph=False)
        def augment_batch(images):
            return RANDOM_AUGMENTATIONS[name](
                images, None, RandomStream(tf.constant([0, 0])), mirror=mirror
            )[0]

        images = augment_batch(make_batch(ramp, 400))
        left, right = (np.mean(half, (1, 2, 3)) for half in np.split(images, 2, axis=2))
        return np.mean(left > right + 1e-4)

    assert compute_flipped_fraction(True) == pytest.approx(0.48, abs=0.08)
    # The strongest solarizing inverts even these dark levels.
    assert compute_flipped_fraction(False) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    "augment",
    [
        *(partial(function, mirror=True) for function in RANDOM_AUGMENTATIONS.values()),
        partial(color.apply_color_jitter, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1),
    ],
)
def test_random_augmentation_varies_per_image_and_repeats_by_key(augment):
    @tf.function(jit_compile=True, autograph=False)
    def augment_batch(key):
        return augment(make_batch(make_photo().resize((12, 12)), 32), None, RandomStream(key))[0]

    first, repeated, next_step = (
        augment_batch(tf.constant([7, step])).numpy() for step in (0, 0, 1)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, next_step)
    assert len(np.unique(first, axis=0)) > 20
    assert first.min() >= 0
    assert first.max() <= 1 + 1e-6
