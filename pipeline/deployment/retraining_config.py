"""Exports a cell's training settings for a user's TFX pipeline. See docs/production.md."""

import statistics
from typing import Any

from augreg.pipeline.analysis.recommendation import BEST
from augreg.pipeline.analysis.selector import select_cells
from augreg.pipeline.storage.workspace import WorkspaceLike
from augreg.schemas.records.retraining_config import RetrainingConfig
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE


def build_retraining_config(
    cell: str = BEST,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    image_key: str = "image",
    label_key: str = "label",
    study: str | None = None,
) -> dict[str, Any]:
    """Build the config that retrains a cell's model in another TFX pipeline.

    Each tuned hyperparameter is fixed at its median over the selected cells.

    Args:
        cell: A cell's id, or `best` for the recommended configuration.
        workspace: The workspace, or its directory.
        image_key: The feature of the pipeline's examples that holds the encoded image.
        label_key: The feature that holds the class.
        study: The study to search. The default is all studies, or for `best` the latest run.

    Returns:
        The JSON-serializable `custom_config` for `augreg.components.production.run_fn`.

    Raises:
        InputError: If `cell` has no usable model, or the study has no recommendation.
    """
    selection = select_cells(cell, workspace, study)
    rows, data = selection.rows, selection.results.record.data
    selected_cell = selection.first_cell.cell
    tuned = {name: statistics.median(row.tuned[name] for row in rows) for name in rows[0].tuned}
    config = RetrainingConfig(
        training=selected_cell.training.replace_values(tuned).model_copy(update={"search": None}),
        preparation=data.preparation,
        image_key=image_key,
        label_key=label_key,
        validation_share=selected_cell.subset.validation_share,
        superclass_of=dict(zip(data.classes, data.superclass_of, strict=False)),
    )
    return config.model_dump(mode="json")
