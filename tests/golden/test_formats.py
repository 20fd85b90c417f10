"""The names in stored records and in JSON output, and the numbers of a verdict."""

import pytest

from augreg.pipeline.planning.plan import Plan
from augreg.schemas.records.history import History
from augreg.schemas.records.model_card import ModelCard
from augreg.schemas.records.pushed_version import VersionRecord
from augreg.schemas.records.results import Result
from augreg.schemas.records.retraining_config import RetrainingConfig
from augreg.schemas.records.split_indices import SplitIndices
from augreg.schemas.records.workspace_manifest import WorkspaceManifest
from augreg.schemas.study.study_record import StudyRecord
from tests import fake_results

RECORDS = {
    "study": StudyRecord,
    "model card": ModelCard,
    "history": History,
    "subset": SplitIndices,
    "recipe": RetrainingConfig,
    "pushed version": VersionRecord,
    "workspace": WorkspaceManifest,
    "results": Result,
    "plan": Plan,
}
PROSE_FIELDS = ("headlines", "method", "evidence", "text", "command")


def drop_prose(value):
    if isinstance(value, dict):
        return {key: "" if key in PROSE_FIELDS else drop_prose(item) for key, item in value.items()}
    return list(map(drop_prose, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("name", RECORDS)
def test_field_names(name, assert_golden):
    schema = RECORDS[name].model_json_schema(mode="serialization")
    objects = [schema, *schema.get("$defs", {}).values()]
    assert_golden(sorted(" ".join(sorted(item.get("properties", ()))) for item in objects))


def test_verdict_json(tmp_path, assert_golden):
    def get_accuracy(row):
        return 0.7 + 0.1 * (row.augmentation != "none") + 0.005 * (row.regularization != "none")

    verdict = fake_results.make_verdict(fake_results.make_pending_results(tmp_path), get_accuracy)
    assert_golden(drop_prose(verdict.as_json()), tolerance=1e-6)
