"""Extract zip and tar archives, rejecting path traversal and decompression bombs."""

import contextlib
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from augreg.components.datasets.cache import get_or_create_directory
from augreg.components.datasets.file_listing import compute_stat_fingerprint
from augreg.components.datasets.file_types import (
    LFS_POINTER_MESSAGE,
    LFS_POINTER_PREFIX,
    get_suffix,
)
from augreg.schemas.errors import InputError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# Maximum compression ratio. Sparse bitmaps reach about 100, and zip bombs 1,000.
MAX_EXPANSION = 300
ALWAYS_ALLOWED_BYTES = 2**30
MAX_MEMBERS = 5_000_000

_ZIP_MAGIC, _UNSUPPORTED_MAGIC = b"PK\3\4", (b"7z\xbc\xaf", b"Rar!\x1a")
_ZIP_DOCUMENT_SUFFIXES = (
    ".npz",
    ".xlsx",
    ".ods",
    ".odt",
    ".docx",
    ".pptx",
    ".pt",
    ".pth",
    ".keras",
)
_VOLUME_SUFFIX = re.compile(r"\.(zip|tar|tgz|gz|bz2|xz)\.(part-?)?(\d{2,3}|a[a-z])$", re.IGNORECASE)
_ENCRYPTED_FLAG = 1
_CORRUPTION_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


def is_archive(path: Path) -> bool:
    """Return whether `path` is an archive, by its suffix or else by its first bytes."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    if get_suffix(path.name) in _ZIP_DOCUMENT_SUFFIXES or not path.is_file():
        return False
    if _VOLUME_SUFFIX.search(path.name):
        return _list_volumes(path)[0] == path
    header = _read_header(path)
    if header.startswith((_ZIP_MAGIC, *_UNSUPPORTED_MAGIC)):
        return True
    # tarfile accepts any file that starts with a block of zeros, as an empty archive.
    with contextlib.suppress(*_CORRUPTION_ERRORS), tarfile.open(path) as tar:
        return tar.next() is not None
    return False


def get_archive_stem(name: str) -> str:
    """Return the relative path `name` of an archive without its suffixes."""
    return re.sub(r"(\.tar)?\.[^./]+$", "", name, flags=re.IGNORECASE)


def unpack_archive(archive: Path, cache: Path) -> Path:
    """Extract `archive` into `cache` unless it is there already, and return its directory.

    Raises:
        InputError: If the archive is corrupt or unsupported, is too large, or has an unsafe member.
    """
    volumes = _list_volumes(archive)
    try:
        return get_or_create_directory(
            cache / f"unpacked-{compute_stat_fingerprint(volumes)}",
            partial(_extract_members, archive)
            if len(volumes) == 1
            else partial(_extract_volumes, volumes),
        )
    except (NotImplementedError, UnicodeDecodeError) as error:
        cause = "its file names are not UTF-8" if isinstance(error, UnicodeError) else error
        raise InputError(
            f"{archive} is not supported: {cause}. Unpack it first, and pass the directory."
        ) from None
    except _CORRUPTION_ERRORS as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{archive} is truncated or corrupt: {reason}") from None


def check_expansion(archive: Path, uncompressed_bytes: int) -> None:
    """Raise InputError if `uncompressed_bytes` exceeds the limit for the size of `archive`."""
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
    if uncompressed_bytes > limit:
        raise InputError(
            f"{archive} expands to over {MAX_EXPANSION} times its size. If you trust it, unpack it "
            "yourself."
        )


def _list_volumes(path: Path) -> list[Path]:
    """Return the volumes of an archive that was split as a.zip.001, a.zip.002, or else `path`."""
    if not _VOLUME_SUFFIX.search(path.name):
        return [path]
    siblings = (other for other in path.parent.iterdir() if other.stem == path.stem)
    return sorted(other for other in siblings if _VOLUME_SUFFIX.search(other.name))


def _extract_volumes(volumes: list[Path], directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        archive = Path(temporary_directory, volumes[0].stem)
        with archive.open("wb") as file:
            for volume in volumes:
                with volume.open("rb") as content:
                    shutil.copyfileobj(content, file)
        _extract_members(archive, directory)


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(LFS_POINTER_PREFIX))


def _extract_members(archive: Path, directory: Path) -> None:
    total_bytes = 0
    for count, (name, size, content) in enumerate(_iter_members(archive), start=1):
        relative_path = PurePosixPath(name.replace("\\", "/"))
        if relative_path.is_absolute() or ".." in relative_path.parts:
            raise InputError(f"{archive} contains a path outside its root directory: {name}")
        if count > MAX_MEMBERS:
            raise InputError(f"{archive} holds more than {MAX_MEMBERS:,} files.")
        total_bytes += size
        check_expansion(archive, total_bytes)
        target = directory / relative_path
        if target.exists():
            raise InputError(f"{archive} holds {name} twice.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with content, target.open("wb") as file:
            shutil.copyfileobj(content, file)


def _iter_members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Yield the name, the size in bytes and an open stream of each file in `archive`."""
    header = _read_header(archive)
    if header.startswith(LFS_POINTER_PREFIX):
        raise InputError(f"{archive} is {LFS_POINTER_MESSAGE}.")
    if header.startswith(_UNSUPPORTED_MAGIC):
        raise NotImplementedError("it is a 7z or RAR archive")
    is_zip_name = archive.suffix.lower() in (".zip", ".npz")
    if header.startswith(_ZIP_MAGIC) or (is_zip_name and not tarfile.is_tarfile(archive)):
        # macOS and Linux store names in UTF-8 without setting the flag that says so.
        with zipfile.ZipFile(archive, metadata_encoding="utf-8") as zip_file:
            check_expansion(archive, sum(entry.file_size for entry in zip_file.infolist()))
            for entry in zip_file.infolist():
                if entry.flag_bits & _ENCRYPTED_FLAG:
                    raise NotImplementedError("it is encrypted")
                if not entry.filename.endswith(("/", "\\")):
                    yield entry.filename, entry.file_size, zip_file.open(entry)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isdir():
                continue
            content = tar.extractfile(member) if member.isfile() or member.islnk() else None
            if content is None:
                raise InputError(f"{archive} holds a link or device, not a file: {member.name}")
            size = tar.getmember(member.linkname).size if member.islnk() else member.size
            yield member.name, size, content
        # tarfile treats truncation between members as the end. An intact archive has more zero
        # blocks.
        if not (tar.fileobj and tar.fileobj.read(tarfile.BLOCKSIZE)):
            raise EOFError("its end marker is missing")
