"""The cells of `grid.head`, and the settings that it rejects."""

import pytest

from augreg.schemas.errors import InputError
from augreg.schemas.records.training_config import Range
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.heads import DEFAULT_RANGES

GRID = {"network": "dinov2-small", "head": "kernel"}


def expand_study(grid, **sections):
    study = {"name": "a", "data": {"source": "x"}, "grid": grid} | sections
    return expand_grid(Study.model_validate(study))


def test_expand_grid_head_axis_is_in_cell_ids():
    cells = expand_study(GRID | {"head": list(DEFAULT_RANGES)})
    assert [cell.id.split("_")[-3] for cell in cells] == ["linear", "mlp", "kernel"]


def test_expand_grid_head_pools_several_depths():
    [cell] = expand_study(GRID)
    assert cell.training.network.options["pooling"] == "multi_depth"


def test_expand_grid_without_head_has_no_head_in_hashed_settings():
    [cell] = expand_study({"network": "dinov2-small"})
    assert not {"head", "head_shapes"} & cell.training.dump_non_defaults().keys()
    assert "pooling" not in cell.training.network.options


@pytest.mark.parametrize(
    ("strength", "expected"),
    [
        (None, DEFAULT_RANGES["kernel"]["decay"]),
        (0.5, 0.5),
        ({"min": 1, "max": 2}, Range(min=1, max=2)),
    ],
)
def test_expand_grid_head_strength_needs_no_tuner_or_validation_split(strength, expected):
    [cell] = expand_study(
        GRID | {"regularization": "decay"}, regularizers={"decay": {"strength": strength}}
    )
    assert cell.training.regularizers[0].strength == expected
    assert (cell.training.search, cell.subset.validation_share) == (None, 0)


@pytest.mark.parametrize(
    ("axes", "sections", "key"),
    [
        ({"network": "allcnn"}, {}, "grid.head"),
        ({"network": "resnet18"}, {}, "grid.head"),
        ({"regularization": "label-smoothing"}, {}, "grid.regularization"),
        ({"regularization": "decay+early-stopping"}, {}, "grid.regularization"),
        ({"epochs": 5}, {}, "grid.epochs"),
        ({}, {"training": {"learning_rate": 0.1}}, "training.learning_rate"),
        ({}, {"evaluation": {"extra_views": "mc_dropout"}}, "evaluation.extra_views"),
        (
            {"regularization": "decay"},
            {"regularizers": {"decay": {"strength": {"timescale": 1}}}},
            "regularizers",
        ),
    ],
)
def test_expand_grid_head_with_ineffective_setting_is_rejected(axes, sections, key):
    with pytest.raises(InputError, match=f"^{key}"):
        expand_study(GRID | axes, **sections)


def test_expand_grid_training_settings_of_another_grid_are_accepted():
    cells = expand_study([GRID, {"network": "resnet18"}], training={"epochs": 3})
    assert [cell.head for cell in cells] == ["kernel", None]
