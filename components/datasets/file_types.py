"""Classify files by their names."""

import re

_CAMERA_RAW_SUFFIXES = ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2"
UNSUPPORTED_IMAGE_FORMATS = {
    suffix: name
    for name, suffixes in {
        "DICOM": ".dcm .dicom .ima",
        "NIfTI": ".nii",
        "MetaImage": ".mha .mhd",
        "NRRD": ".nrrd",
        "camera raw": _CAMERA_RAW_SUFFIXES,
        "whole-slide": ".svs .ndpi .mrxs",
        "microscope": ".czi .nd2 .lif",
        "OpenEXR": ".exr",
        "JPEG XL": ".jxl",
        "SVG": ".svg",
    }.items()
    for suffix in suffixes.split()
}
# These are ignored if the data set has images, and reported as unsupported otherwise.
UNSUPPORTED_DATA_FORMATS = {
    suffix: name
    for name, suffixes in {
        "video": ".mov .mp4 .avi .mkv .m4v .webm",
        "HDF5": ".h5 .hdf5",
        "MATLAB": ".mat",
        "single-array NumPy": ".npy",
        "Arrow": ".arrow",
        "LMDB": ".mdb",
        "pickle": ".pkl .pickle .pt .pth",
        "PDF": ".pdf",
    }.items()
    for suffix in suffixes.split()
}
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt", ".lst", ".json", ".xlsx")
UNSUPPORTED_TABLE_SUFFIXES = (".xls", ".ods", ".xml")
# Files that may contain labels or a split, and so are reported whenever they are unused.
ANNOTATION_SUFFIXES = (
    *TABLE_SUFFIXES,
    ".xls",
    ".ods",
    ".mat",
    ".parquet",
    ".npz",
    ".names",
)
_DOCUMENT_SUFFIXES = (
    ".md .rst .doc .docx .html .js .css .xml .yaml .yml .toml .cfg .xmp .aae .db .ini .log"
)
_CODE_AND_ARCHIVE_SUFFIXES = ".py .ipynb .sh .m .r .cff .bib .zip .tar .gz .tgz .bz2 .xz .7z .rar"
# A file with any other suffix may be an image, which its header decides.
_NON_IMAGE_SUFFIXES = {
    *ANNOTATION_SUFFIXES,
    *UNSUPPORTED_DATA_FORMATS,
    *_DOCUMENT_SUFFIXES.split(),
    *_CODE_AND_ARCHIVE_SUFFIXES.split(),
}
_DOCUMENTATION_PATTERN = re.compile(
    r"(readme|licen[cs]e|citation|copying|requirements)([.-].*)?", re.IGNORECASE
)
COMMON_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".heic", ".heif", ".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".tga"),
)
LFS_POINTER_PREFIX = b"version https://git-lfs"
LFS_POINTER_MESSAGE = "a Git LFS pointer, not the file's content; run `git lfs pull`"


def get_suffix(name: str) -> str:
    """Return the lowercase suffix of `name` with its dot, or an empty string."""
    stem, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return (dot + suffix).lower() if stem else ""


def is_image_name(name: str) -> bool:
    """Return whether `name` could be an image. Unknown suffixes count as images."""
    suffix = get_suffix(name)
    return suffix in COMMON_IMAGE_SUFFIXES or (
        suffix not in _NON_IMAGE_SUFFIXES and not is_documentation_file(name)
    )


def is_documentation_file(name: str) -> bool:
    """Return whether `name` is a README, a license or a similar file."""
    return bool(_DOCUMENTATION_PATTERN.fullmatch(name.rpartition("/")[2]))


def format_unsupported_message(suffix: str) -> str:
    """Return the error text for a `suffix` of an unsupported image or data format."""
    name = (UNSUPPORTED_IMAGE_FORMATS | UNSUPPORTED_DATA_FORMATS)[suffix]
    return f"{name} files are not supported; export the images as PNG"
