"""Detect the layouts whose files each contain many images, such as Parquet and TFRecord."""

import itertools
from collections.abc import Collection

from augreg.components.datasets.dataset_files import DatasetFiles
from augreg.components.datasets.layout_candidates import Ambiguity, LayoutCandidate
from augreg.components.datasets.layout_inference.detection import Detection, InferredLayout
from augreg.components.datasets.layout_inference.parquet import infer_parquet_settings
from augreg.components.datasets.readers.factory import CONTAINERS
from augreg.components.datasets.split_names import find_split_in_path, parse_split_name
from augreg.schemas.errors import InputError, format_truncated_list
from augreg.schemas.study.data_config import DataSettings

_MAX_DOCUMENTATION_IMAGES = 10  # with more image files than this, those are the data set
_MAX_VARIANT_CANDIDATES = 7


def detect_container(
    layout: str, dataset_files: DatasetFiles, settings: DataSettings
) -> Detection | None:
    """Detect `layout`, a key of CONTAINERS. Return None if it does not apply."""
    if settings.layout not in (None, layout):
        return None
    files = dataset_files.select_files(settings, CONTAINERS[layout])
    if not files:
        message = f"{settings.source} has no files of the layout '{layout}'."
        return Detection(InputError(message)) if settings.layout else None
    if not (settings.layout or dataset_files.source_filename or layout in ("cifar", "tfrecords")):
        image_count = len(dataset_files.list_images(DataSettings()))
        if image_count > _MAX_DOCUMENTATION_IMAGES + len(files):
            return None
    if layout == "arrays" and len(files) > 1:
        candidates = [LayoutCandidate(f"Use {name}", {"images": [name]}) for name in files]
        return Detection(Ambiguity("there are several .npz files; augreg reads one.", candidates))
    inferred = infer_parquet_settings(files, settings) if layout == "parquet" else []
    if isinstance(inferred, Ambiguity):
        return Detection(inferred)
    may_have_variants = layout in ("parquet", "tfrecords") and not settings.images
    if may_have_variants and (ambiguity := _detect_variants(files)):
        return Detection(ambiguity)
    reason = f"The images are in {format_truncated_list(list(files), 3)}."
    return Detection(InferredLayout(layout, reason, inferred))


def _detect_variants(names: Collection[str]) -> Ambiguity | None:
    """Detect sibling variants of a data set with separate splits, as on the Hub and in TFDS."""
    train_names = [name for name in names if find_split_in_path(name, {}) == "train"]
    roots = dict.fromkeys(map(_get_variant_root, train_names))
    if len(roots) < 2 or "" in roots:
        return None
    candidates = [LayoutCandidate(f"Use {root}", {"images": [root]}) for root in roots]
    return Ambiguity(
        "several directories each contain a train split.",
        [*candidates[:_MAX_VARIANT_CANDIDATES], LayoutCandidate("Use them all", {"images": ["*"]})],
    )


def _get_variant_root(name: str) -> str:
    """Return the directory of `name`, truncated before the first split name."""
    parts = name.split("/")[:-1]
    return "/".join(itertools.takewhile(lambda part: not parse_split_name(part), parts))
