"""The augmentations `flips` and `rot90`, compared with NumPy's flips and rotations."""

import numpy as np
import pytest
import tensorflow as tf

from augreg.models.factory import apply_augmentations
from augreg.models.rng import RandomStream
from augreg.schemas.errors import InputError
from tests.models import model_fixtures

IMAGE_COUNT = 2000


def augment_copies(name, image, mirror=True):
    training = model_fixtures.make_training_config(
        {"augmentation": name}, data={"source": "tiny", "mirror": mirror}
    )
    images, draws = tf.constant([image] * IMAGE_COUNT), RandomStream(tf.constant([1, 2]))
    return apply_augmentations(training.augmentation, images, None, draws)[0].numpy()


@pytest.mark.parametrize("mirror", [True, False])
@pytest.mark.parametrize(
    ("name", "width", "turn_counts"), [("flips", 5, (0, 2)), ("rot90", 3, (0, 1, 2, 3))]
)
def test_augmentation_samples_its_symmetries_uniformly(name, width, turn_counts, mirror):
    image = np.random.default_rng(0).random((3, width, 2), np.float32)
    expected = [np.rot90(image, turn_count) for turn_count in turn_counts]
    expected += [np.fliplr(rotated) for rotated in expected] if mirror else []
    actual = augment_copies(name, image, mirror)
    counts = np.array([(actual == variant).all((1, 2, 3)).sum() for variant in expected])
    assert counts.sum() == IMAGE_COUNT
    np.testing.assert_allclose(counts / IMAGE_COUNT, 1 / len(expected), atol=0.04)


def test_rot90_non_square_images_are_refused():
    with pytest.raises(InputError, match="3x5"):
        augment_copies("rot90", np.zeros((3, 5, 1), np.float32))
