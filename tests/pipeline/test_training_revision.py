"""A network's training revision invalidates only the cells whose options it applies to."""

import pytest

from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.parts import pretrained
from augreg.schemas.study.config import Study


@pytest.mark.parametrize(
    ("kind", "freeze", "is_outdated"),
    [
        ("dinov2-small", "none", True),
        ("dinov2-small", "early", False),
        ("dinov2-small", "all", False),
        ("resnet18", "none", False),
    ],
)
def test_trainer_id_training_revision_changes_only_if_embeddings_train(
    kind, freeze, is_outdated, tmp_path, monkeypatch
):
    networks = {"net": {"kind": kind, "freeze": freeze}}
    study = Study.model_validate({"name": "a", "networks": networks, "grid": {"network": "net"}})
    [current] = resolve_study(study, Workspace(tmp_path)).cells
    monkeypatch.setattr(pretrained, "_get_revision", lambda **_: {})
    [initial] = resolve_study(study, Workspace(tmp_path)).cells
    assert (current.trainer != initial.trainer) == is_outdated
