"""Affine augmentation against SciPy, and the defining properties of mixup, CutMix and cutout."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage, stats

from augreg.models.augmentations.affine import apply_distortion, apply_random_distortion
from augreg.models.factory import apply_augmentations
from augreg.models.rng import RandomStream
from augreg.models.serving.tta import average_over_views, compute_image_seeds
from tests.models import model_fixtures

HEAVIER = model_fixtures.make_training_config({"augmentation": "heavier"}).augmentation[0].options


def apply_augmentation(name, images, step=0, seed=0, targets=None):
    augmentations = model_fixtures.make_training_config({"augmentation": name}).augmentation
    targets = tf.zeros([len(images), 2]) if targets is None else targets
    draws = RandomStream(tf.constant([seed, step]))
    return [
        tensor.numpy()
        for tensor in apply_augmentations(
            augmentations, tf.constant(images, tf.float32), targets, draws
        )
    ]


def distort_with_scipy(image, uniform, order):
    """Apply the paper's Table 1 and its matrix with SciPy."""
    flip, tx, ty, zx, zy, theta, phi, gamma, delta = 2 * uniform - 1
    zx, zy, theta, phi = 1 + 0.15 * zx, 1 + 0.15 * zy, np.radians(22.5) * theta, 0.15 * phi
    rows_first = np.array(
        [
            [zy * np.cos(theta + phi), zx * np.sin(theta)],
            [-zy * np.sin(theta + phi), zx * np.cos(theta)],
        ]
    )
    size = np.array(image.shape[:2])
    center = (size - 1) / 2
    offset = center - rows_first @ center + 0.1 * size * [ty, tx]
    channels = [
        ndimage.affine_transform(channel, rows_first, offset, order=order, mode="nearest")
        for channel in np.moveaxis(image, -1, 0)
    ]
    image = np.stack(channels, -1)[:, :: -1 if flip < 0 else 1]
    mean = image.mean((0, 1))
    return np.clip((1 + 0.5 * gamma) * (image - mean) + mean + 0.25 * delta, 0, 1)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shape", [(32, 32, 3), (9, 14, 1), (1, 5, 1)])
@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("bilinear", 1)])
def test_apply_distortion_heavier_equals_scipy(shape, compiled, interpolation, order):
    rng = np.random.default_rng(0)
    images, uniform = rng.random((12, *shape), "float32"), rng.random((12, 9), "float32")
    function = (
        tf.function(apply_distortion, jit_compile=True, autograph=False)
        if compiled
        else apply_distortion
    )
    options = HEAVIER | {"interpolation": interpolation}
    actual = function(tf.constant(images), tf.constant(uniform), **options)
    expected = [distort_with_scipy(*pair, order) for pair in zip(images, uniform, strict=True)]
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_augment_batch_varies_by_step_and_repeats_by_seed():
    def augment_three_steps(seed):
        learner = model_fixtures.make_learner({"augmentation": "heavier", "seed": seed})
        image = learner.data.train.take(np.array([0]))
        return np.array(
            [
                learner.augment_batch(image, tf.constant([0]), tf.constant(step))[0]
                for step in range(3)
            ]
        )

    first = augment_three_steps(0)
    assert len(np.unique(first, axis=0)) == 3
    np.testing.assert_array_equal(augment_three_steps(0), first)
    assert len(np.unique(np.concatenate([first, augment_three_steps(1)]), axis=0)) == 6


def test_heavier_parameters_are_independent_per_image_and_operation():
    image = np.full((32, 32, 1), 0.4)
    image[14:18, 7:11] = 0.6
    images = apply_augmentation("heavier", np.repeat(image[None], 256, 0))[0][..., 0]
    assert len(np.unique(images, axis=0)) == 256
    background = np.median(images, (1, 2))
    spots = images - background[:, None, None]
    rows, columns = np.transpose([ndimage.center_of_mass(spot) for spot in spots])
    is_flipped = columns > 15.5
    assert 100 < is_flipped.sum() < 156
    effects = np.corrcoef([is_flipped, rows, background, spots.max((1, 2))])
    assert np.abs(effects - np.eye(4)).max() < 0.2


def test_light_only_flips_and_shifts_by_a_tenth():
    image = np.zeros((1, 40, 20, 1))
    image[0, 19:21, 9:11] = 1
    images = apply_augmentation("light", np.repeat(image, 300, 0))[0][..., 0]
    shifts = np.array([ndimage.center_of_mass(shifted) for shifted in images]) - [19.5, 9.5]
    np.testing.assert_allclose(np.abs(shifts).max(0), [4, 2], rtol=0.03)
    np.testing.assert_allclose(images.sum((1, 2)), 4, rtol=1e-4)


def test_light_in_training_and_tta_does_not_blur():
    pixels = 255 * np.random.default_rng(0).integers(0, 2, (50, 32, 32, 1), np.uint8)
    assert set(np.unique(apply_augmentation("light", pixels / 255)[0])) == {0, 1}

    def compute_max_gray_level(images):
        return tf.reduce_max(images * (1 - images), [1, 2])

    seeds = compute_image_seeds(pixels)
    assert (
        not average_over_views(compute_max_gray_level, pixels, seeds, 4, mirror=True).numpy().any()
    )


def test_heavier_stays_in_range_and_zero_bounds_change_nothing():
    ramp = np.linspace(0, 1, 64).reshape(8, 8, 1)
    images = np.float32([ramp * 0, ramp * 0 + 0.5, ramp * 0 + 1, ramp] * 50)
    actual = apply_augmentation("heavier", images)[0]
    assert (actual.min(), actual.max()) == (0, 1)
    assert 0.24 < np.abs(actual[1::4] - 0.5).max() <= 0.25
    zero_bounds = dict.fromkeys(HEAVIER, 0)
    unchanged, _ = apply_random_distortion(
        tf.constant(images), None, RandomStream(tf.constant([0, 0])), **zero_bounds
    )
    np.testing.assert_array_equal(unchanged, images)


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_mixing_augmentation_targets_match_the_pixel_fractions(name):
    labels = np.arange(400) % 2
    images = np.ones((400, 8, 10, 1)) * labels[:, None, None, None]
    mixed, targets = apply_augmentation(name, images, targets=tf.one_hot(labels, 2))
    np.testing.assert_allclose(mixed.mean((1, 2, 3)), targets[:, 1], atol=1e-6)
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-6)
    assert len(np.unique(targets[:, 1].round(4))) > 20


def test_mixup_weights_follow_the_beta_distribution():
    training = model_fixtures.make_training_config(
        {"augmentation": "mixup"}, augmentations={"mixup": {"alpha": 0.4}}
    )
    labels = tf.one_hot(np.arange(2000) % 2, 2)
    _, targets = apply_augmentations(
        training.augmentation, tf.zeros([2000, 1, 1, 1]), labels, RandomStream(tf.constant([0, 0]))
    )
    assert stats.kstest(targets[::2, 1], stats.beta(0.4, 0.4).cdf).pvalue > 0.01


def test_cutout_erases_one_box_per_image():
    image = np.linspace(0, 1, 256).reshape(1, 16, 16, 1)
    erased = apply_augmentation("cutout", np.repeat(image, 100, 0))[0] != np.float32(image)
    areas = erased.sum((1, 2, 3))
    np.testing.assert_array_equal(areas, erased.any(1).sum((1, 2)) * erased.any(2).sum((1, 2)))
    assert areas.max() == 64
    assert areas.min() >= 16
    assert len(np.unique(erased, axis=0)) > 70
