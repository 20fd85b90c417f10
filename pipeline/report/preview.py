"""Plot sample images as originals, as network inputs, and under each augmentation."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from augreg.components.datasets.indexing import open_indexed_source
from augreg.components.datasets.preprocessing import decode_image, preprocess_pixels
from augreg.pipeline.environment import redirect_native_stderr
from augreg.pipeline.fingerprint.cache_keys import add_plugin_directory_to_path, resolve_study
from augreg.pipeline.storage.workspace import Workspace, WorkspaceLike, to_workspace
from augreg.schemas.errors import InputError
from augreg.schemas.feature_keys import TRAIN
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.study.config import Study
from augreg.schemas.study.study_record import StudyRecord

_COLUMN_COUNT = 8
_MAX_ORIGINAL_SIZE = 512


def preview(study: Study, out: str | Path, workspace: WorkspaceLike = DEFAULT_WORKSPACE) -> None:
    """Write a figure with one column per training image and one row per augmentation.

    Args:
        study: Gives the data and the augmentations.
        out: The output file, ending in .png, .jpg, .pdf or .svg.
        workspace: The workspace whose cache holds the dataset index.

    Raises:
        InputError: If `out` has another suffix, or is in a subdirectory of `data.source`.
    """
    if Path(out).suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise InputError(f"{out}: the name must end in .png, .jpg, .pdf or .svg.")
    if Path(study.data.source).resolve() in Path(out).resolve().parent.parents:
        raise InputError(f"{out} would be taken for part of the data. Save it outside data.source.")
    workspace = to_workspace(workspace)
    record = resolve_study(study, workspace)
    labels, originals, inputs = zip(*_load_samples(record, workspace), strict=True)
    rows: dict[str, Any] = {"original": originals, "network input": inputs}
    add_plugin_directory_to_path(study)
    with redirect_native_stderr(workspace.logs / "preview.log"):
        from augreg.models.augmentations.visualization import augment_samples

        for cell in (planned.cell for planned in record.cells):
            if cell.training.augmentation and cell.augmentation not in rows:
                augmentations = cell.training.augmentation
                rows[cell.augmentation] = augment_samples(augmentations, np.stack(inputs))
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(1.6 * len(labels), 1.65 * len(rows)), layout="constrained")
        panels = figure.subplots(len(rows), len(labels), squeeze=False)
        for row_panels, (name, images) in zip(panels, rows.items(), strict=True):
            row_panels[0].set_ylabel(name)
            for panel, image in zip(row_panels, images, strict=True):
                panel.imshow(image, cmap="gray", vmin=0, vmax=255)
                panel.set(xticks=[], yticks=[])
        for panel, label in zip(panels[0], labels, strict=True):
            panel.set_title(label[:20], fontsize=10)
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(out, dpi=140)


def _load_samples(record: StudyRecord, workspace: Workspace) -> list[tuple[str, Any, Any]]:
    """Return the label, original and network input of a few training images, across classes."""
    manifest_path = workspace.root / record.manifest
    manifest = pd.read_parquet(manifest_path)
    train = manifest[manifest.split == TRAIN]
    interleaved = train.assign(rank_in_class=train.groupby("label").cumcount()).sort_values(
        ["rank_in_class", "label"]
    )
    shards = open_indexed_source(record.study.data, manifest_path).parts
    preprocessing = record.data.preparation
    samples = []
    for row in interleaved.head(_COLUMN_COUNT).itertuples():
        pixels = decode_image(
            next(itertools.islice(shards[row.part](), row.position, None)).content
        )
        scale_factor = min(1, _MAX_ORIGINAL_SIZE / max(pixels.shape[:2]))
        height, width = (max(1, round(size * scale_factor)) for size in pixels.shape[:2])
        original_config = preprocessing.model_copy(
            update={"height": height, "width": width, "fit": "pad"}
        )
        samples.append(
            (
                row.label,
                preprocess_pixels(pixels, original_config),
                preprocess_pixels(pixels, preprocessing),
            )
        )
    return samples
