"""Cell ids and node ids. If one changes, users' finished cells train again."""

import pytest

from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.study_file import list_shipped_studies, load_study

PLUGIN = """\
from augreg.models.networks.allcnn import allcnn
from augreg.models.regularizers.base import Regularizer


class Custom(Regularizer):
    def penalty(self, step, draws):
        return self.strength
"""
STUDY_WITH_PLUGINS = """\
name: other-parts
data: {source: digits, folds: 2}
regularizers: {custom: {kind: "plugin:Custom"}}
grid:
  - {network: dinov2-small, augmentation: [none, crop+trivialaugment], regularization: decay}
  - {network: resnet18, augmentation: colour-jitter+randaugment, regularization: tied}
  - {network: wrn, optimizer: adamw, regularization: custom}
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("workspace"))


def get_ids(study, workspace):
    record = resolve_study(study, workspace)
    # Each id is a hash of the ids before it, so the last of a cell stands for all.
    cells = {planned.cell.id: planned.evaluator for planned in (*record.cells, *record.finals)}
    return {"version": record.version, "data": record.nodes.dump_non_defaults(), "cells": cells}


@pytest.mark.parametrize("name", list_shipped_studies())
def test_shipped_study(name, workspace, assert_golden):
    assert_golden(get_ids(load_study(name, data="digits"), workspace))


def test_pretrained_networks_and_plugin(workspace, tmp_path, assert_golden):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "study.yaml").write_text(STUDY_WITH_PLUGINS)
    assert_golden(get_ids(load_study(tmp_path / "study.yaml"), workspace))
