"""Migrations of stored records and model cards from every released format.

Release 0.1 wrote format 1. A migration works in memory and never rewrites the stored file, so
reading needs no write access, and a crash loses nothing.
"""

import json
import re
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from augreg.schemas.base import compute_digest
from augreg.schemas.parts.augmentations import AUGMENTATIONS
from augreg.schemas.parts.optimizers import OPTIMIZERS, SCHEDULES
from augreg.schemas.parts.regularizers import REGULARIZERS
from augreg.schemas.records.model_card import MODEL_CARD_FILE, ModelCard
from augreg.schemas.records.split_indices import SPLIT_INDICES_FILE
from augreg.schemas.study.study_record import StudyRecord

JsonObject = dict[str, Any]


def parse_study_record(text: bytes) -> StudyRecord:
    """Parse a study record of any released format from JSON `text`.

    Raises:
        ValueError: `text` is corrupt.
    """
    fields = from_json(text)
    return StudyRecord.model_validate(
        fields if "version" in fields else _migrate_format_1_record(fields)
    )


def read_model_card(model_directory: Path) -> ModelCard:
    """Read the model card, of any released format, in `model_directory`."""
    fields = json.loads((model_directory / MODEL_CARD_FILE).read_bytes())
    if fields.pop("pixel_scale", None):  # only format 1 has it
        fields["training"] = _migrate_format_1_training(fields["training"])
    return ModelCard.model_validate(fields)


def is_format_1_record(record: StudyRecord) -> bool:
    """Return whether release 0.1 wrote `record`.

    That release had no Exporter, so the migration gives each cell its Trainer's node id instead.
    Its sample images show the augmented images only, without the originals.
    """
    return any(node_ids.exporter == node_ids.trainer for node_ids in record.cells[:1])


def is_format_1_subset(subset_directory: Path) -> bool:
    """Return whether release 0.1 wrote this SubsetSampler artifact.

    Such an artifact holds the images, as `Split-<split>/0.tfrecord`, instead of their indices.
    """
    return not (subset_directory / SPLIT_INDICES_FILE).exists()


def _migrate_format_1_record(record: JsonObject) -> JsonObject:
    """Add what format 1 did not store: cell ids, the version, Exporters and diagnostic kinds."""
    for node_ids in record["cells"]:
        cell = node_ids["cell"]
        id_template = (
            "{data}_{network}_{augmentation}_{regularization}_{}_{train_percent:g}pct_s{seed}"
        )
        name = id_template.format("bn" if cell["batch_norm"] else "nobn", **cell)
        suffix = compute_digest(cell["training"], cell["subset"])[:6]
        cell["id"] = re.sub(r"[^\w+.-]", "-", name).lstrip(".-") + f"_{suffix}"
        cell["training"] = _migrate_format_1_training(cell["training"])
        node_ids["exporter"] = node_ids["trainer"]
    cells = [(node_ids["cell"]["id"], node_ids["evaluator"]) for node_ids in record["cells"]]
    study, data = record["study"], record["data"]
    notes = data.pop("notes")
    data["notices"] = [
        {"kind": "leak" if "leaks" in note else "other", "text": note} for note in notes
    ]
    data["has_own_test"] = not any("held out" in note for note in notes)
    return record | {"version": f"{study['name']}@{compute_digest(cells, study['evaluation'])[:8]}"}


def _migrate_format_1_training(training: JsonObject) -> JsonObject:
    """Add what format 1 implied: the SGD optimizer, the schedule and bilinear interpolation."""
    old_recipe = training["recipe"]
    sgd_options = {name: old_recipe[name] for name in ("momentum", "nesterov")}
    recipe = {name: old_recipe[name] for name in ("epochs", "batch_size", "learning_rate")}
    recipe["optimizer"] = {"kind": "sgd", "path": OPTIMIZERS["sgd"].id, "options": sgd_options}
    if "rise" in old_recipe:
        recipe["schedule"] = {
            "path": SCHEDULES["one-cycle"].id,
            "options": {"rise": old_recipe["rise"]},
        }
        recipe["weight_averaging"] = old_recipe["averaged"]
    else:
        options = {"drops": old_recipe["drops"], "factor": old_recipe["drop_factor"]}
        recipe["schedule"] = {"path": SCHEDULES["steps"].id, "options": options}
    for plugin in training["augmentation"]:
        if plugin["path"] == AUGMENTATIONS["light"].id:
            plugin["options"]["interpolation"] = "bilinear"
    for plugin in training["regularizers"]:
        if spec := REGULARIZERS.get(plugin["kind"]):
            plugin |= {"needs": spec.apply_options(plugin["options"]).needs, "files": spec.files}
    return training | {"recipe": recipe}
