"""Decodes and resizes JPEG and PNG files with TensorFlow ops, as ingestion does with Pillow.

Any other resizing would change many of a model's predictions.
"""

from collections.abc import Callable

import tensorflow as tf

from augreg.models.graph_cache import GraphCache
from augreg.models.serving.color_profile import ColorTransform, parse_profile
from augreg.models.serving.exif import apply_orientation
from augreg.models.serving.file_metadata import read_jpeg_metadata, read_png_metadata
from augreg.schemas.records import preprocessing
from augreg.schemas.records.preprocessing import PreprocessingConfig

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_BIT_DEPTH_OFFSET = 24
_LUMA = (19595, 38470, 7471)  # ITU-R BT.601, in 65,536ths

_preprocessing_functions = GraphCache[Callable[[tf.Tensor], tf.Tensor]](4)


def build_preprocessing_fn(config: PreprocessingConfig) -> Callable[[tf.Tensor], tf.Tensor]:
    """Return a traced function from N encoded images of any sizes to uint8 (N, H, W, C)."""

    def preprocess_files(files: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(
            lambda file: _preprocess_file(file, config),
            files,
            fn_output_signature=tf.TensorSpec(config.shape, tf.uint8),
            parallel_iterations=4,  # a decoded photo is large
        )

    function = tf.function(preprocess_files, autograph=False)
    return _preprocessing_functions.get_or_create(
        config, lambda: function.get_concrete_function(tf.TensorSpec([None], tf.string))
    )


def _preprocess_file(file: tf.Tensor, config: PreprocessingConfig) -> tf.Tensor:
    is_png = tf.strings.substr(file, 0, len(_PNG_SIGNATURE)) == _PNG_SIGNATURE
    check = tf.debugging.Assert(is_png | tf.io.is_jpeg(file), ["an image is neither JPEG nor PNG"])
    with tf.control_dependencies([check]):
        is_16_bit = is_png & (tf.strings.substr(file + bytes(32), _BIT_DEPTH_OFFSET, 1) == b"\x10")
        metadata = tf.cond(
            is_png, lambda: read_png_metadata(file), lambda: read_jpeg_metadata(file)
        )
        transform = parse_profile(tf.where(is_16_bit, b"", metadata.icc_profile))
        rgb = tf.switch_case(
            tf.cast(is_png, tf.int32) + tf.cast(is_16_bit, tf.int32),
            [
                lambda: _decode_jpeg(file, transform),
                lambda: _decode_8_bit_png(file, transform),
                lambda: _scale_to_uint8(
                    _composite_alpha(tf.io.decode_png(file, 4, tf.uint16)), config
                ),
            ],
        )
    return _resize_to_fit(apply_orientation(rgb, metadata), config, can_downsample=~is_16_bit)


def _decode_jpeg(file: tf.Tensor, transform: ColorTransform) -> tf.Tensor:
    # TensorFlow's default is a faster transform than Pillow's, and gives other pixels.
    return transform.apply(tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"))


def _decode_8_bit_png(file: tf.Tensor, transform: ColorTransform) -> tf.Tensor:
    rgba = tf.io.decode_png(file, 4)
    rgb = transform.apply(rgba[..., :3])
    return _composite_alpha(tf.concat([rgb, rgba[..., 3:]], -1))


def _scale_to_uint8(pixels: tf.Tensor, config: PreprocessingConfig) -> tf.Tensor:
    """Map `config.value_range` of a 16-bit image linearly to [0, 255]."""
    values, (range_min, range_max) = tf.cast(pixels, tf.float32), config.value_range
    low, high = tf.reduce_min(values), tf.reduce_max(values)
    tolerance = preprocessing.VALUE_RANGE_TOLERANCE * (range_max - range_min)
    is_nearly_flat = (high > low) & (high - low <= (range_max - range_min) / 255)
    is_in_range = (low >= range_min - tolerance) & (high <= range_max + tolerance) & ~is_nearly_flat
    message = [
        f"the model's images ran from {range_min:g} to {range_max:g}; this one has",
        low,
        high,
    ]
    with tf.control_dependencies([tf.debugging.Assert(is_in_range | config.clips, message)]):
        scaled = tf.round((values - range_min) * (255 / (range_max - range_min)))
    return tf.saturate_cast(scaled, tf.uint8)


def _composite_alpha(rgba: tf.Tensor) -> tf.Tensor:
    """Composite the image over white, or over black if all its visible pixels are nearly white."""
    color, max_value = rgba[..., :3], float(rgba.dtype.max)
    opacity = tf.cast(rgba[..., 3:], tf.float32) / max_value

    def blend() -> tf.Tensor:
        values = tf.cast(color, tf.float32)
        is_nearly_white = tf.reduce_all(
            (values >= preprocessing.NEAR_WHITE_THRESHOLD / 255 * max_value) | (opacity == 0)
        )
        background = tf.where(is_nearly_white & tf.reduce_any(opacity > 0), 0.0, max_value)
        composited = tf.cast(tf.round(values * opacity + background * (1 - opacity)), rgba.dtype)
        translucent_fraction = tf.reduce_mean(tf.cast((opacity > 0) & (opacity < 1), tf.float64))
        is_single_color = tf.reduce_all(values == values[0, 0])
        return tf.where(
            (translucent_fraction <= preprocessing.MAX_PARTIAL_ALPHA_FRACTION) | is_single_color,
            composited,
            color,
        )

    return tf.cond(tf.reduce_min(opacity) == 1, lambda: color, blend)


def _resize_to_fit(
    rgb: tf.Tensor, config: PreprocessingConfig, *, can_downsample: tf.Tensor
) -> tf.Tensor:
    """Return uint8 `rgb` padded, cropped or stretched to `config.shape`."""
    source_size = tf.cast(tf.shape(rgb)[:2], tf.float64)
    target_size = tf.constant(config.shape[:2], tf.float64)
    size, crop_size, scale_factor = (
        target_size,
        source_size,
        tf.reduce_max(target_size / source_size),
    )
    if config.fit == "pad":
        scale_factor = tf.reduce_min(target_size / source_size)
        size = tf.maximum(tf.round(source_size * scale_factor), 1)
    elif config.fit == "crop":
        crop_size = target_size / scale_factor
    block_size = tf.reduce_min(source_size) // preprocessing.DOWNSAMPLED_SIZE
    should_downsample = (
        can_downsample
        & (block_size >= preprocessing.MIN_DOWNSAMPLING_FACTOR)
        & (scale_factor * block_size * preprocessing.MIN_OVERSAMPLING_RATIO <= 1)
    )
    block_size = tf.where(should_downsample, block_size, 1)
    pixels = tf.cond(
        should_downsample, lambda: _average_blocks(rgb, tf.cast(block_size, tf.int32)), lambda: rgb
    )
    if config.channels == 1:
        weighted = tf.reduce_sum(tf.cast(pixels, tf.int32) * _LUMA, axis=-1, keepdims=True)
        pixels = tf.cast((weighted + 2**15) // 2**16, tf.uint8)
    # Pillow nearly always resizes the width first, and rounds to bytes before the height.
    start, span = (source_size - crop_size) / 2 / block_size, crop_size / block_size
    for axis in (1, 0):
        pixels = _resize_rows(tf.transpose(pixels, [1, 0, 2]), start[axis], span[axis], size[axis])
    top, left = tf.unstack(tf.cast(target_size - size, tf.int32) // 2)
    padded = tf.image.pad_to_bounding_box(pixels, top, left, *config.shape[:2])
    return tf.ensure_shape(padded, config.shape)


def _average_blocks(rgb: tf.Tensor, block_size: tf.Tensor) -> tf.Tensor:
    """Average each `block_size` rows, then columns. The last block may be smaller."""
    for _ in range(2):
        block_ids = tf.range(tf.shape(rgb)[0]) // block_size
        means = tf.math.segment_mean(tf.cast(rgb, tf.float32), block_ids)
        rgb = tf.transpose(tf.cast(means + 0.5, tf.uint8), [1, 0, 2])
    return rgb


def _resize_rows(
    pixels: tf.Tensor, start: tf.Tensor, span: tf.Tensor, row_count: tf.Tensor
) -> tf.Tensor:
    """Resize `span` rows from `start` to `row_count`, with Pillow's bicubic kernel (a = -0.5)."""
    scale_factor = row_count / span
    resized = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None],
        size=[tf.cast(row_count, tf.int32), tf.shape(pixels)[1]],
        scale=[tf.cast(scale_factor, tf.float32), 1.0],
        translation=[tf.cast(-scale_factor * start, tf.float32), 0.0],
        kernel_type="keyscubic",
        antialias=True,
    )
    return tf.saturate_cast(resized[0] + 0.5, tf.uint8)
