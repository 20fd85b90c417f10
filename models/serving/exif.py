"""Applies a photo's EXIF or XMP orientation, which TensorFlow's decoders ignore."""

import tensorflow as tf

from augreg.models.serving.file_metadata import FileMetadata, decode_bytes

# Exif 2.32, sections 4.5.2 and 4.6.2: a TIFF header, then directories of 12-byte entries.
_TIFF_MAGIC, _ORIENTATION_TAG, _ENTRY_BYTES = 42, 0x0112, 12
_MAX_EXIF_BYTES = 2**16
_XMP_ORIENTATION_PATTERN = r'^\C*?tiff:Orientation(?:="|>)([0-9])\C*'
# The orientations that need each operation. The operations apply in this order.
_TRANSPOSED, _ROWS_REVERSED, _COLUMNS_REVERSED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


def apply_orientation(pixels: tf.Tensor, metadata: FileMetadata) -> tf.Tensor:
    """Return `pixels` (H, W, C), transposed and flipped as EXIF specifies, or else XMP.

    Missing or corrupt metadata leave the pixels unchanged.
    """
    orientation = _read_exif_orientation(metadata.exif)
    # The pattern is Pillow's. Without a match, the first byte stays, which is no digit.
    digit = tf.strings.regex_replace(b" " + metadata.xmp, _XMP_ORIENTATION_PATTERN, r"\1")
    orientation = tf.where(orientation < 0, decode_bytes(digit, 1)[0] - ord("0"), orientation)
    is_transposed, *is_axis_reversed = (
        tf.reduce_any(orientation == orientations)
        for orientations in (_TRANSPOSED, _ROWS_REVERSED, _COLUMNS_REVERSED)
    )
    transposed = tf.cond(is_transposed, lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    return tf.reverse(transposed, tf.where(is_axis_reversed)[:, 0])


def _read_exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Return the value of the orientation tag, or -1 if there is none."""
    tiff = decode_bytes(exif, _MAX_EXIF_BYTES)
    is_big_endian = tiff[0] == ord("M")

    def read_uint16(offsets: tf.Tensor) -> tf.Tensor:
        clamped_offsets = tf.minimum(offsets, _MAX_EXIF_BYTES - 2)
        first, second = tf.gather(tiff, clamped_offsets), tf.gather(tiff, clamped_offsets + 1)
        return tf.where(is_big_endian, first * 256 + second, second * 256 + first)

    directory_offset = read_uint16(
        tf.where(is_big_endian, 6, 4)
    )  # the lower half of a four-byte offset
    entry_offsets = directory_offset + 2 + _ENTRY_BYTES * tf.range(read_uint16(directory_offset))
    is_orientation = (read_uint16(entry_offsets) == _ORIENTATION_TAG) & (
        read_uint16(2) == _TIFF_MAGIC
    )
    return tf.reduce_max(
        tf.concat([[-1], tf.where(is_orientation, read_uint16(entry_offsets + 8), -1)], 0)
    )
