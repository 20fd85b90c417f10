"""The names and pixel hashes of the images that a model has seen. It imports no TFX."""

from pathlib import Path

from augreg.schemas.migrations import is_format_1_subset
from augreg.schemas.records.pushed_version import STUDY_IMAGES_FILE, StudyImages, StudyImageSource
from augreg.schemas.records.split_indices import SplitIndices


def collect_study_images(source: StudyImageSource) -> StudyImages | None:
    """Read the images of a model from its workspace.

    Returns:
        None if the manifest was deleted from the cache, or if release 0.1 sampled the subset.
    """
    import pandas as pd  # deferred: it would slow down the commands that import this module

    subset_directory = Path(source.subset_directory)
    if not Path(source.manifest).exists() or is_format_1_subset(subset_directory):
        return None
    manifest = pd.read_parquet(source.manifest, columns=["name", "digest"])
    digests = dict(zip(manifest.name, manifest.digest.tolist(), strict=True))
    splits = SplitIndices.read(subset_directory)

    def get_hashes(indices: list[int]) -> dict[str, str]:
        names = sorted({splits.names[index] for index in indices})
        return {name: format_pixel_hash(digests[name]) for name in names}

    return StudyImages(
        training=get_hashes(splits.train + splits.validation),
        selection=get_hashes(splits.test if source.is_selected_on_test else []),
    )


def write_study_images(source: StudyImageSource | None, model_directory: Path) -> None:
    """Store the images of `source` with the model in `model_directory`, if they are known."""
    if source and (images := collect_study_images(source)):
        (model_directory / STUDY_IMAGES_FILE).write_bytes(images.model_dump_json(indent=1).encode())


def read_study_images(model_directory: Path) -> StudyImages | None:
    """Return the images that are stored with a pushed version, or None if it has no such file."""
    path = model_directory / STUDY_IMAGES_FILE
    return StudyImages.model_validate_json(path.read_bytes()) if path.exists() else None


def format_pixel_hash(digest: int) -> str:
    """Return `digest` in hexadecimal, since JSON readers round integers above 2**53."""
    return f"{digest:016x}"
