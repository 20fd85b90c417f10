"""Augmentation in three peer libraries: from uint8 images to floats, with per-image randomness.

Runs in .venv-bench.
"""

import os
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from benchmarks.work import Workload, run_benchmarks

StepFunction = Callable[[], object]

_AREA = (0.35, 1.0)
_SHEAR_DEGREES = 8.6


def build_kornia_step(workload: Workload, device: str = "cpu") -> Callable[[], torch.Tensor]:
    from kornia import augmentation

    shift_options = {
        "translate": (0.1, 0.1),
        "padding_mode": "border",
        "resample": "nearest",
        "p": 1,
    }
    transforms = {
        "light": [augmentation.RandomAffine(0, **shift_options)],
        "heavier": [
            augmentation.RandomAffine(
                22.5, scale=(0.85, 1.15) * 2, shear=_SHEAR_DEGREES, **shift_options
            ),
            augmentation.RandomContrast((0.5, 1.5)),
            augmentation.RandomBrightness((0.75, 1.25)),
        ],
        "crop": [augmentation.RandomResizedCrop((workload.image_size, workload.image_size), _AREA)],
        "trivialaugment": [augmentation.auto.TrivialAugment()],
    }
    pixels = torch.from_numpy(workload.make_images()[0]).to(device).permute(0, 3, 1, 2)
    augment = nn.Sequential(augmentation.RandomHorizontalFlip(), *transforms[workload.augmentation])
    if workload.augmentation == "trivialaugment":
        # Given a batch, it would draw one operation for all of it.
        return lambda: torch.cat([augment(image) for image in (pixels / 255).split(1)])
    return lambda: augment(pixels / 255)


def build_torchvision_step(workload: Workload) -> StepFunction:
    from torchvision.transforms import InterpolationMode, v2

    transforms = {
        "heavier": [
            v2.RandomAffine(22.5, (0.1, 0.1), (0.85, 1.15), _SHEAR_DEGREES),
            v2.ColorJitter(0.25, 0.5),
        ],
        "crop": [v2.RandomResizedCrop(workload.image_size, _AREA)],
        "trivialaugment": [v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR)],
    }
    pixels = torch.from_numpy(workload.make_images()[0]).permute(0, 3, 1, 2)
    augment = v2.Compose([v2.RandomHorizontalFlip(), *transforms[workload.augmentation]])
    return lambda: torch.stack([augment(image) for image in pixels]) / 255


def build_albumentations_step(workload: Workload) -> StepFunction:
    """Return the step for `heavier` or `crop`. The library has no TrivialAugment."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    affine = albumentations.Affine(
        scale=(0.85, 1.15),
        translate_percent=(-0.1, 0.1),
        rotate=(-22.5, 22.5),
        shear=(-_SHEAR_DEGREES, _SHEAR_DEGREES),
        interpolation=cv2.INTER_NEAREST,
        border_mode=cv2.BORDER_REPLICATE,
        p=1,
    )
    transforms = {
        "heavier": [affine, albumentations.RandomBrightnessContrast(0.25, 0.5, p=1)],
        "crop": [
            albumentations.RandomResizedCrop((workload.image_size, workload.image_size), _AREA)
        ],
    }
    pixels = workload.make_images()[0]
    flip = albumentations.HorizontalFlip()
    augment = albumentations.Compose([flip, *transforms[workload.augmentation]])
    return lambda: np.stack([augment(image=image)["image"] for image in pixels]) / np.float32(255)


if __name__ == "__main__":
    run_benchmarks(
        {
            "kornia": build_kornia_step,
            "torchvision": build_torchvision_step,
            "albumentations": build_albumentations_step,
        }
    )
