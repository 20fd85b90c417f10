"""The settings and constants that convert an image of any size and bit depth to a model input."""

from typing import Literal

from augreg.schemas.base import FrozenModel

Fit = Literal["pad", "crop", "stretch"]


class PreprocessingConfig(FrozenModel):
    """The conversion of an image to a network input, in both ingestion and prediction."""

    height: int
    width: int
    channels: int
    fit: Fit
    # The values that become black and white. 8-bit images always run from 0 to 255.
    value_range: tuple[float, float]
    # Whether the user set `value_range`, so that values outside it are clipped on purpose.
    clips: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


# A transparent image is composited on black if none of it is darker than this value, out of 255.
NEAR_WHITE_THRESHOLD = 200
# Alpha is mostly 0 or 255. A channel with a larger fraction of other values holds a measurement.
MAX_PARTIAL_ALPHA_FRACTION = 0.5
# New images may exceed the value range of the training images by this fraction of that range.
VALUE_RANGE_TOLERANCE = 0.25
# A downsampled image replaces the original if it is this many times larger than the output.
MIN_OVERSAMPLING_RATIO = 1.5
DOWNSAMPLED_SIZE = round(224 * MIN_OVERSAMPLING_RATIO)
MIN_DOWNSAMPLING_FACTOR = 4
ICC_COLOR_SPACE_OFFSET = 16
# An ICC profile counts as sRGB if it has this start of an XYZ tag, whose X is 0.434 to 0.437.
SRGB_RED_PRIMARY = b"XYZ \0\0\0\0\0\0\x6f"
