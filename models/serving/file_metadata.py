"""Extracts the EXIF data, XMP packet and ICC profile of a JPEG or PNG file with TensorFlow ops."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

_PNG_SIGNATURE_BYTES, _JPEG_SIGNATURE_BYTES = 8, 2
_JPEG_START_OF_SCAN = 0xDA
_MIN_BLOCK_BYTES, _ALL_BYTES = 8, 2**30


class FileMetadata(NamedTuple):
    """Scalar strings, each empty if the file lacks it."""

    exif: tf.Tensor  # from the TIFF header on
    xmp: tf.Tensor
    icc_profile: tf.Tensor  # of a JPEG, only its first segment


def read_jpeg_metadata(file: tf.Tensor) -> FileMetadata:
    """Return the metadata of a JPEG's primary image, ignoring that of embedded previews."""

    def read_segment(offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        first, marker, high, low = tf.unstack(decode_bytes(tf.strings.substr(file, offset, 4), 4))
        length = high * 256 + low
        segment = tf.strings.substr(file, offset, length + 2)
        # Decoders skip padding between segments.
        is_padding = (first != 0xFF) | (marker == 0xFF) | (marker == 0)
        end = tf.where(marker == _JPEG_START_OF_SCAN, _ALL_BYTES, offset + 2 + length)
        typed = tf.strings.substr(segment, 0, 2) + _drop_bytes(segment, 4)
        return tf.where(is_padding, b"", typed), tf.where(is_padding, offset + 1, end)

    prefixes = b"\xff\xe1Exif\0\0", b"\xff\xe1http://ns.adobe.com/xap/", b"\xff\xe2ICC_PROFILE\0\1"
    exif, xmp, profile = _find_payloads(file, _JPEG_SIGNATURE_BYTES, read_segment, prefixes)
    return FileMetadata(exif, xmp, _drop_bytes(profile, 1))  # the count of segments


def read_png_metadata(file: tf.Tensor) -> FileMetadata:
    """Return the metadata of a PNG. The op fails if an orientation may be in an encoded text."""

    def read_chunk(offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        digits = tf.cast(decode_bytes(tf.strings.substr(file, offset, 4), 4), tf.int64)
        length = tf.reduce_sum(digits * [2**24, 2**16, 2**8, 1])
        end = tf.minimum(tf.cast(offset, tf.int64) + length + 12, _ALL_BYTES)
        end = tf.cast(end, tf.int32)
        typed = tf.strings.substr(file, offset + 4, end - offset - 8)
        return typed, tf.where(typed == b"IEND", _ALL_BYTES, end)

    prefixes = [b"eXIf", b"iCCP"]
    for keyword in (b"XML:com.adobe.xmp\0", b"Raw profile type exif\0"):
        prefixes += [chunk_type + keyword for chunk_type in (b"iTXt", b"tEXt", b"zTXt")]
    exif, profile, xmp, plain_xmp, compressed_xmp, *hexadecimal_exif = _find_payloads(
        file, _PNG_SIGNATURE_BYTES, read_chunk, prefixes
    )
    has_encoded_text = (tf.strings.join([compressed_xmp, *hexadecimal_exif]) != b"") | (
        tf.strings.substr(xmp, 0, 1) == b"\1"
    )
    message = "a PNG has EXIF or XMP data in an encoded text chunk; save it without metadata"
    with tf.control_dependencies(
        [tf.debugging.Assert((exif != b"") | ~has_encoded_text, [message])]
    ):
        # The profile's name and the compression method, 0, precede the zlib stream.
        stream = tf.strings.regex_replace(profile, r"^\C*?\x00\x00", "", replace_global=False)
        profile = tf.cond(
            stream == b"", lambda: stream, lambda: tf.io.decode_compressed(stream, "ZLIB")
        )
    return FileMetadata(exif, xmp + plain_xmp, profile)


def decode_bytes(data: tf.Tensor, length: int) -> tf.Tensor:
    """Return the first `length` bytes of the scalar string `data` as int32, padded with zeros."""
    return tf.cast(tf.io.decode_raw(data, tf.uint8, fixed_length=length), tf.int32)


def _find_payloads(
    file: tf.Tensor,
    start: int,
    read_block: Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
    prefixes: Sequence[bytes],
) -> list[tf.Tensor]:
    """Return what follows each of `prefixes` in the first block that starts with it, or b"".

    `read_block` maps an offset to that block's type and payload, and to the next offset.
    """
    lengths = [len(prefix) for prefix in prefixes]

    def visit_block(offset: tf.Tensor, blocks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block, next_offset = read_block(offset)
        heads = tf.fill([len(lengths)], tf.strings.substr(block, 0, max(lengths)))
        is_match = tf.strings.substr(heads, [0] * len(lengths), lengths) == list(prefixes)
        return next_offset, tf.where(is_match & (blocks == b""), block, blocks)

    _, blocks = tf.while_loop(
        lambda offset, _: offset < tf.strings.length(file) - _MIN_BLOCK_BYTES,
        visit_block,
        (tf.constant(start), tf.constant([b""] * len(lengths))),
    )
    return list(map(_drop_bytes, tf.unstack(blocks), lengths))


def _drop_bytes(data: tf.Tensor, count: int) -> tf.Tensor:
    return tf.strings.substr(data, tf.minimum(count, tf.strings.length(data)), _ALL_BYTES)
