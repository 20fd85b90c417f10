"""Converts pixels from a matrix-based ICC profile, such as Display P3, to sRGB with TensorFlow ops.

Section numbers are those of ICC.1:2010. Ingestion uses Little CMS for the same conversion.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from augreg.schemas.records.preprocessing import ICC_COLOR_SPACE_OFFSET, SRGB_RED_PRIMARY

_MAX_PROFILE_BYTES, _MAX_TAG_COUNT = 2**16, 100
_TAG_COUNT_INDEX = 32  # section 7.3: then each tag's signature, offset and size
_TAGS = (b"rXYZ", b"gXYZ", b"bXYZ", b"rTRC", b"gTRC", b"bTRC", b"A2B0")
# sRGB's primaries in XYZ, as rows, adapted to the D50 white of the profile connection space.
_SRGB_PRIMARIES = (
    (0.43604, 0.22249, 0.01392),
    (0.38511, 0.71690, 0.09707),
    (0.14305, 0.06061, 0.71391),
)
_XYZ_TO_SRGB = np.linalg.inv(_SRGB_PRIMARIES).astype(np.float32)
_LINEAR = np.linspace(0, 1, 2**14 + 1)
_SRGB_LEVELS = (
    255 * np.where(_LINEAR <= 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)
    + 0.5
).astype(np.uint8)
_UNSUPPORTED_MESSAGE = "an image's ICC profile is not a matrix profile; convert the image to sRGB"


class ColorTransform(NamedTuple):
    """A conversion to sRGB. Both tensors are empty if an image needs none."""

    curves: tf.Tensor  # (3 * 256,), the linear value of each level of each channel
    matrix: tf.Tensor  # (3, 3), from linear values to linear sRGB

    def apply(self, pixels: tf.Tensor) -> tf.Tensor:
        """Return uint8 `pixels` (H, W, 3) in sRGB."""

        def convert_pixels() -> tf.Tensor:
            indices = tf.reshape(tf.cast(pixels, tf.int32), [-1, 3]) + tf.constant([0, 256, 512])
            linear = tf.clip_by_value(tf.gather(self.curves, indices) @ self.matrix, 0, 1)
            levels = tf.gather(
                _SRGB_LEVELS, tf.cast(linear * (len(_SRGB_LEVELS) - 1) + 0.5, tf.int32)
            )
            return tf.reshape(levels, tf.shape(pixels))

        return tf.cond(tf.size(self.curves) > 0, convert_pixels, lambda: pixels)


def parse_profile(profile: tf.Tensor) -> ColorTransform:
    """Return the conversion for `profile`. The op fails for a CMYK or table-based profile."""
    color_space = tf.strings.substr(profile + bytes(32), ICC_COLOR_SPACE_OFFSET, 4)
    parts = tf.raw_ops.StringSplitV2(input=[profile], sep=SRGB_RED_PRIMARY, maxsplit=1).values
    needs_conversion = tf.reduce_any(color_space == [b"RGB ", b"CMYK"]) & (tf.size(parts) < 2)
    identity = ColorTransform(tf.zeros([0]), tf.zeros([0, 3]))
    transform: ColorTransform = tf.cond(
        needs_conversion, lambda: _parse_matrix_profile(profile), lambda: identity
    )
    return transform


def _parse_matrix_profile(profile: tf.Tensor) -> ColorTransform:
    # Tags and their fields are aligned to four bytes, so the profile is read as 32-bit words.
    words = tf.io.decode_raw(
        profile, tf.int32, little_endian=False, fixed_length=_MAX_PROFILE_BYTES
    )
    entries = tf.reshape(words[_TAG_COUNT_INDEX + 1 :][: 3 * _MAX_TAG_COUNT], [-1, 3])
    entries = entries[: words[_TAG_COUNT_INDEX]]
    is_tag = entries[:, 0] == [[int.from_bytes(tag)] for tag in _TAGS]
    # A lookup table, A2B0, would take precedence over the matrix.
    is_supported = tf.reduce_all(tf.reduce_any(is_tag, 1) == [True] * 6 + [False])
    is_complete = words[0] <= tf.minimum(tf.strings.length(profile), _MAX_PROFILE_BYTES)
    is_aligned = tf.reduce_all(entries[:, 1] % 4 == 0)
    check = tf.debugging.Assert(is_supported & is_complete & is_aligned, [_UNSUPPORTED_MESSAGE])
    with tf.control_dependencies([check]):
        starts = tf.reduce_max(tf.where(is_tag, entries[:, 1] // 4, 0), 1, keepdims=True)
    fields = tf.gather(words, starts + tf.range(10))
    primaries = tf.cast(fields[:3, 2:5], tf.float32) / 2**16
    curves = _evaluate_curves(words, starts[3:6], fields[3:6])
    return ColorTransform(tf.reshape(curves, [-1]), primaries @ _XYZ_TO_SRGB)


def _evaluate_curves(words: tf.Tensor, starts: tf.Tensor, fields: tf.Tensor) -> tf.Tensor:
    """Return three tone curves at 256 levels, given each tag's word index and first ten words."""
    x = np.linspace(0, 1, 256, dtype=np.float32)
    tag_type, _, count = tf.split(fields[:, :3], 3, 1)
    # Section 10.5: `count` samples of 16 bits. One sample is an exponent, and none the identity.
    is_function = tag_type == int.from_bytes(b"para")
    position = tf.cast(tf.where(is_function, 0, tf.maximum(count - 1, 0)), tf.float32) * x
    indices = tf.cast(position, tf.int32) + tf.constant([[[0]], [[1]]])
    pairs = tf.gather(words, starts + 3 + indices // 2)
    samples = tf.where(indices % 2 == 0, pairs // 2**16, pairs) % 2**16
    low, high = tf.unstack(tf.cast(samples, tf.float32), 2)
    interpolated = (low + (high - low) * (position % 1)) / 65535
    table = tf.where(count > 1, interpolated, tf.pow(x, tf.where(count == 1, low / 256, 1)))
    # Section 10.16, whose parameter names these are. The function type is where `count` was.
    g, a, b, c, d, e, f = tf.split(tf.cast(fields[:, 3:], tf.float32) / 2**16, 7, 1)
    power = tf.maximum(a * x + b, 0) ** g
    functions = [
        tf.pow(x, g),
        power,
        power + c,
        tf.where(d <= x, power, c * x),
        tf.where(d <= x, power + e, c * x + f),
    ]
    function_type = tf.where(is_function, count // 2**16, 0)[:, 0]
    return tf.where(
        is_function, tf.gather(tf.stack(functions, 1), function_type, batch_dims=1), table
    )
