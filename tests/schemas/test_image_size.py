"""Validation of a grid against the stored size of the images."""

from types import SimpleNamespace

import pytest

from augreg.schemas.errors import InputError
from augreg.schemas.study.grid import check_against_data
from tests.schemas.test_pretrained_weights import expand_study


def check_grid(grid, height, width):
    data = SimpleNamespace(preparation=SimpleNamespace(shape=(height, width, 3)))
    check_against_data(expand_study(grid), data)


@pytest.mark.parametrize("network", ["quick", "resnet18", "dinov2-small"])
def test_check_against_data_image_size_above_stored_size_is_refused(network):
    check_grid({"network": network}, 24, 32)
    check_grid({"network": network, "image_size": 32}, 24, 32)
    with pytest.raises(InputError, match=r"data\.image_size.* 33"):
        check_grid({"network": network, "image_size": 33}, 24, 32)


def test_check_against_data_rot90_on_non_square_images_is_refused():
    check_grid({"augmentation": "crop+rot90"}, 32, 32)
    check_grid({"augmentation": "crop+flips"}, 24, 32)
    with pytest.raises(InputError, match=r"data\.image_size.* 32"):
        check_grid({"augmentation": "crop+rot90"}, 24, 32)
