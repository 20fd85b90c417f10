"""The types that every reader returns: labelled items, in independently readable shards."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from augreg.models.hardware import get_cpu_count
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.records.dataset_summary import DatasetDiagnostic

ITEMS_PER_SHARD = 2000
MAX_CLASSES = 2000
SOURCE_FILES = "files.json"  # in ExampleGen's artifact
_MIN_BYTES_FOR_THREADS = 8_000
_MAX_THREADS = 32

Result = TypeVar("Result")

Content = Path | bytes | NDArray[Any]


class Item(NamedTuple):
    """One image as a reader yields it, before decoding."""

    name: str
    label: str  # empty for an unlabelled image, which is skipped
    content: Content  # an image file, an encoded image, or pixels
    split: str = ""  # empty if the data set has no splits
    group: str = ""
    superclass: str = ""


ShardReader = Callable[[], Iterator[Item]]


@dataclass(frozen=True)
class Source:
    """An opened data set.

    Attributes:
        layout: A description of the layout, for the user.
        files: All files that the data set is read from.
        parts: The reader of each shard. They are picklable, so that Beam can distribute them.
        diagnostics: What the user should know about how the data set was read.
        is_benchmark: Whether to keep the split exactly as published, so that scores are comparable.
        name_prefix: The common directory prefix of all images, which the items' names omit.
    """

    layout: str
    files: Sequence[Path]
    parts: Sequence[ShardReader]
    diagnostics: list[DatasetDiagnostic] = field(default_factory=list)
    is_benchmark: bool = False
    name_prefix: str = ""


def split_into_shards(items: Sequence[Item]) -> list[ShardReader]:
    """Return readers of consecutive slices of at most ITEMS_PER_SHARD of `items`."""
    starts = range(0, len(items), ITEMS_PER_SHARD)
    return [partial(iter, items[start : start + ITEMS_PER_SHARD]) for start in starts]


def map_items(function: Callable[[Item], Result], shard: ShardReader) -> Iterator[Result]:
    """Yield `function(item)` for each item of `shard`, in order.

    Only large files use a thread pool, since small ones would contend for the GIL.
    """
    items = shard()
    with ThreadPoolExecutor(min(_MAX_THREADS, get_cpu_count())) as executor:
        while chunk := list(itertools.islice(items, 64)):
            is_large = _get_encoded_size(chunk[0].content) > _MIN_BYTES_FOR_THREADS
            yield from (executor.map if is_large else map)(function, chunk)


def _get_encoded_size(content: Content) -> int:
    if isinstance(content, Path):
        return content.stat().st_size if content.exists() else 0
    return len(content) if isinstance(content, bytes) else 0


def extract_regex_group(key: str, pattern: str, names: Iterable[str]) -> list[str | None]:
    """Return the capture group of `pattern` for each of `names`, or None if it does not match.

    The file name is searched first, then the whole path. For labels, the path is searched only if
    `pattern` contains a slash.

    Args:
        key: The key of `pattern` in the `data` section: `group` or `label_pattern`.
        pattern: A regular expression with one capture group.
        names: Relative paths.

    Raises:
        InputError: If `pattern` is invalid, or does not have exactly one capture group.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"data.{key}: '{pattern}' is not a valid regular expression: {error}."
        ) from None
    if compiled.groups != 1:
        kind = "neither a column of the data nor a" if key == "group" else "not a"
        raise InputError(
            f"data.{key}: '{pattern}' is {kind} regular expression with one capture group, such as "
            "'^([a-z]+)_'."
        )
    in_path = key == "group" or "/" in pattern
    matches = (
        compiled.search(name.rpartition("/")[2]) or compiled.search(name if in_path else "")
        for name in names
    )
    return [match and match[1] for match in matches]


def make_skipped_diagnostics(names: Sequence[object], description: str) -> list[DatasetDiagnostic]:
    """Return a diagnostic that lists the skipped `names`, if any. `description` is plural."""
    text = f"Skipped {len(names):,} {description}: {format_truncated_list(names, 3)}."
    return [DatasetDiagnostic(kind="skipped", text=text)] if names else []


def clean_text(text: str) -> str:
    """Return `text` stripped and in Unicode NFC, with undecodable bytes escaped."""
    printable = text.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", printable).strip()
