"""Defines the studies that `init` can propose, in order of decreasing cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from augreg.schemas.parts.networks import NETWORKS
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.training_config import scale_to_longer_side

FROZEN, FINE_TUNED, FROM_SCRATCH = "dinov2-small", "resnet50", "quick"

_PATCH_SIZE = 14  # of DINOv2, in pixels
# Images are stored slightly larger than the network's input, so that crops keep their detail.
_MAX_STORED_PATCH_SIZE = 18
# The rest allows for estimation error and for the time of `init` itself.
MAX_BUDGET_FRACTION = 0.85
_ALL_HEADS = "linear", "mlp", "kernel"
# `mlp` trains longest, and is seldom clearly ahead of both other heads.
_FAST_HEADS = "linear", "kernel"
# The augmented view count, the patch count along the side of a square with the input's area, the
# heads, and the fraction of the budget that the level may use. The budget is a cap, so the less
# a level gains, the cheaper it must be. Resolution gains more than a third head or further views.
_FROZEN_LEVELS = [
    (4, 16, _ALL_HEADS, 0.1),
    (2, 16, _ALL_HEADS, 0.15),
    (1, 16, _ALL_HEADS, 0.2),
    *((1, patch_count, _FAST_HEADS, 0.35) for patch_count in (16, 15)),
    *((1, patch_count, _FAST_HEADS, 0.5) for patch_count in (14, 13, 12)),
    *((1, patch_count, _FAST_HEADS, MAX_BUDGET_FRACTION) for patch_count in range(11, 6, -1)),
]
_MAX_FINE_TUNING_STORED_SIZE = 288
_MAX_SCRATCH_SIZE = 64
# The epochs, the width multiplier, and the percentage of the training images.
_SCRATCH_LEVELS = [
    *((epochs, 1.0, 100) for epochs in (60, 30)),
    *((30, width, 100) for width in (0.5, 0.25)),
    *((15, 0.25, percent) for percent in (100, 50, 20, 10, 5, 2, 1)),
]
_MIN_TRAINING_IMAGES = 200


@dataclass(frozen=True)
class StudyPreset:
    """The values that fill in the study template.

    Attributes:
        network: The value of `grid.network`: a name, or whatever the user set.
        stored_size: The height and width of the stored images.
        augmentation: The values of `grid.augmentation`.
        seed_count: The minimum number of seeds.
        max_seed_count: The number up to which seeds are added while they fit.
        budget_fraction: The fraction of the time budget that the study may use.
        heads: The values of `grid.head`, for a frozen network.
        image_size: The longer side of the network's input, or None for the default.
        train_percent: The percentage of the training images to use.
        training: The entries of the `training` section.
        tta_views: The value of `evaluation.tta_views`, or None for the default.
    """

    network: object
    stored_size: tuple[int, int]
    augmentation: tuple[str, ...]
    seed_count: int = 3
    max_seed_count: int = 5
    budget_fraction: float = MAX_BUDGET_FRACTION
    heads: tuple[str, ...] = ()
    image_size: int | None = None
    train_percent: int = 100
    training: dict[str, Any] = field(default_factory=dict)
    tta_views: int | None = None


def iter_frozen_presets(data: DatasetSummary) -> Iterator[StudyPreset]:
    """Yield the frozen network's presets for `data`, the most expensive first."""
    height, width = data.original_size
    for view_count, patch_count, heads, budget_fraction in _FROZEN_LEVELS:
        row_count, column_count = (
            max(1, round(patch_count * side / math.sqrt(height * width)))
            for side in (height, width)
        )
        longer_count = max(row_count, column_count)
        patch_size = max(max(height, width) // longer_count, _PATCH_SIZE)
        patch_size = min(patch_size, _MAX_STORED_PATCH_SIZE)
        yield StudyPreset(
            FROZEN,
            (row_count * patch_size, column_count * patch_size),
            # Test-time augmentation is `light` too, so both share one pass over the images.
            ("none", "light"),
            # Two seeds leave one degree of freedom. From three, test images limit the intervals.
            max_seed_count=3,
            budget_fraction=budget_fraction,
            heads=heads,
            image_size=longer_count * _PATCH_SIZE,
            training={"views": view_count},
        )


def make_fine_tuning_preset(data: DatasetSummary) -> StudyPreset:
    """Return the preset that fine-tunes a pretrained network on `data`."""
    longer_side = min(max(data.original_size), _MAX_FINE_TUNING_STORED_SIZE)
    stored_size = scale_to_longer_side(longer_side, *data.original_size)
    augmentation = "none", "light", "crop+trivialaugment"
    return StudyPreset(FINE_TUNED, stored_size, augmentation, training={"epochs": 15}, tta_views=4)


def iter_scratch_presets(
    data: DatasetSummary, stored_size: tuple[int, int] | None
) -> Iterator[StudyPreset]:
    """Yield the presets that train from scratch, the most expensive first.

    Args:
        data: The dataset's summary.
        stored_size: The height and width that the user set, or None to choose them.
    """
    height, width, _ = data.preparation.shape
    longer_side = min(max(height, width), _MAX_SCRATCH_SIZE)
    stored_size = stored_size or scale_to_longer_side(longer_side, height, width)
    base_preset = StudyPreset(FROM_SCRATCH, stored_size, ("none", "light", "heavier"))
    spec = NETWORKS[FROM_SCRATCH]
    for epochs, width_multiplier, percent in _SCRATCH_LEVELS:
        image_count = data.train_examples * percent / 100
        if percent < 100 and image_count < _MIN_TRAINING_IMAGES:
            return
        # The limits give enough steps per epoch, and activations that fit in memory.
        limit = min(spec.batch_size, image_count / 16, 128 * 64 * 64 / math.prod(stored_size))
        batch_size = 2 ** int(math.log2(max(8, limit)))
        training = {
            "epochs": epochs,
            "width": width_multiplier,
            "batch_size": batch_size,
            "learning_rate": spec.learning_rate * batch_size / spec.batch_size,
        }
        tta_views = None if width_multiplier == 1 else 2
        yield replace(base_preset, train_percent=percent, training=training, tta_views=tta_views)
