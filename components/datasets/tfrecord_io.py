"""Read TFRecord files of tf.Example without TensorFlow, which takes seconds to import."""

import functools
import gzip
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import google_crc32c
from google.protobuf import descriptor_pb2, message, message_factory, text_format

from augreg.schemas.errors import InputError

Features = dict[str, list[Any]]

_HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that length
_FOOTER = struct.Struct("<I")
# The wire format of tf.Example, with the feature map declared as its repeated entries.
_EXAMPLE_PROTO = """
name: "augreg_example.proto" package: "augreg"
message_type {name: "Bytes" field {name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED}}
message_type {name: "Floats" field {name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED}}
message_type {name: "Ints" field {name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED}}
message_type {name: "Feature"
  field {name: "bytes" number: 1 type_name: "Bytes"}
  field {name: "floats" number: 2 type_name: "Floats"}
  field {name: "ints" number: 3 type_name: "Ints"}}
message_type {name: "Entry"
  field {name: "key" number: 1 type: TYPE_STRING}
  field {name: "feature" number: 2 type_name: "Feature"}}
message_type {name: "Features"
  field {name: "entries" number: 1 type_name: "Entry" label: LABEL_REPEATED}}
message_type {name: "Example" field {name: "features" number: 1 type_name: "Features"}}
"""


def read_examples(path: Path) -> Iterator[Features]:
    """Yield each example's lists of bytes, floats or integers, by feature name.

    Raises:
        InputError: If the file is truncated or fails a checksum.
    """
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            for record in _iter_records(file):
                yield {
                    entry.key: [
                        value for _, kind in entry.feature.ListFields() for value in kind.value
                    ]
                    for entry in _get_example_class().FromString(record).features.entries
                }
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile, message.DecodeError):
        raise InputError(f"{path} is truncated or is not a TFRecord file.") from None


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    # A record's length may start with the same bytes, but is followed by its checksum.
    return header[:2] == b"\x1f\x8b" and header[8:] != _FOOTER.pack(_compute_masked_crc(header[:8]))


def _iter_records(file: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
    while header := file.read(_HEADER.size):
        length, checksum = _HEADER.unpack(header)
        if checksum != _compute_masked_crc(header[:8]):
            raise EOFError
        record = file.read(length)
        if _FOOTER.unpack(file.read(_FOOTER.size)) != (_compute_masked_crc(record),):
            raise EOFError
        yield record


def _compute_masked_crc(data: bytes) -> int:
    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@functools.cache
def _get_example_class() -> Any:
    file = text_format.Parse(_EXAMPLE_PROTO, descriptor_pb2.FileDescriptorProto())
    return message_factory.GetMessages([file])["augreg.Example"]
