"""Resolution of built-in and user plugins through their specs, and expansion of the grid."""

import ast

import pytest

from augreg.schemas.errors import InputError
from augreg.schemas.parts.registry import REGISTRIES
from augreg.schemas.records.training_config import Needs
from augreg.schemas.study.grid import expand_grid, make_final_cell, order_by_seed
from augreg.schemas.study_file import load_study
from tests.helpers import ROOT

# These modules define or select plugins, or describe the paper or an old format.
PATHS_ALLOWED_TO_NAME_PLUGINS = (
    "schemas/parts",
    "schemas/study/paper",
    "schemas/migrations",
    "pipeline/scaffolding",
)
# Plugin names that also denote a tap, a `data.fit` mode, optimizer steps or a field of `Needs`.
AMBIGUOUS_NAMES = {"dropout", "crop", "steps", "pretrained"}


@pytest.fixture
def expand_study(tmp_path):
    def expand(study, **modules):
        for name, text in modules.items():
            path = tmp_path / f"{name.replace('__', '/', 1)}.py"
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        (tmp_path / "study.yaml").write_text(study)
        return expand_grid(load_study(tmp_path / "study.yaml"))

    return expand


def test_core_source_never_branches_on_plugin_name():
    names = {name for registry in REGISTRIES for name in registry.built_in} - AMBIGUOUS_NAMES
    names |= {spec.id for registry in REGISTRIES for spec in registry.built_in.values()}
    violations = []
    for package in ("schemas", "models", "components", "pipeline", "kubeflow"):
        for path in (ROOT / package).rglob("*.py"):
            if str(path.relative_to(ROOT)).startswith(PATHS_ALLOWED_TO_NAME_PLUGINS):
                continue
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Compare | ast.Subscript | ast.Call | ast.Match):
                    constants = {
                        child.value for child in ast.walk(node) if isinstance(child, ast.Constant)
                    }
                    violations += [f"{path}: {name}" for name in constants & names]
    assert not violations


def test_plugin_spec_requirements_configure_the_cell(expand_study, tmp_path):
    module = """
@RegularizerSpec(
    strength=0.2, below=1, files=("table",), options=options(table=str, top=(Count, 3)),
    needs=Needs(validation=True, unlabelled=True, tap="hidden", sampled_view=True),
)
class Mine: ...
"""
    study = """
regularizers: {mine: {kind: "mine:Mine", table: weights.csv}}
grid: {regularization: mine, train_percent: 50}
evaluation: {extra_views: mc_dropout}
"""
    [cell] = expand_study(study, mine=module)
    [regularizer] = cell.training.regularizers
    assert (regularizer.strength, regularizer.options) == (
        0.2,
        {"table": str(tmp_path / "weights.csv"), "top": 3},
    )
    assert (cell.subset.validation_share, cell.subset.keep_unlabelled) == (0.2, True)
    assert "mc_dropout" in cell.evaluation.extra_views
    for invalid_option, message in (
        ("tp: 1", "did you mean 'top'"),
        ("strength: 1", "must be below 1"),
    ):
        with pytest.raises(InputError, match=message):
            expand_study(study.replace("table:", f"{invalid_option}, table:"))


def test_plugin_spec_on_imported_base_class_is_read(expand_study):
    [cell] = expand_study(
        'regularizers: {mine: {kind: "kit:Mine"}}\ngrid: {regularization: mine}',
        kit____init__="from .top import Mine",
        kit__top="from kit import base\nclass Mine(base.Base): ...",
        kit__base="@specs.RegularizerSpec(strength=7)\nclass Base:\n def should_stop(self, s): ...",
    )
    [regularizer] = cell.training.regularizers
    assert (regularizer.strength, regularizer.needs) == (7, Needs(validation=True))


def test_plugin_without_spec_gets_defaults(expand_study):
    study = """
networks: {net: {kind: "mine:net", depth: 2}}
augmentations: {turn: {kind: "mine:turn", mirror: true}}
grid: {network: net, augmentation: turn}
"""
    [cell] = expand_study(study, mine="def net(): ...\ndef turn(): ...")
    assert cell.training.network.options == {"depth": 2, "width": 1}
    assert cell.training.augmentation[0].options == {"mirror": False}  # digits are not mirrored
    assert (cell.training.recipe.epochs, cell.training.recipe.learning_rate) == (350, 0.01)


@pytest.mark.parametrize(
    ("decorator", "message"),
    [("RegularizerSpec(strength=RATE)", "line 1: name 'RATE'"), ("NetworkSpec()", "must be a Reg")],
)
def test_plugin_spec_invalid_raises_input_error(expand_study, decorator, message):
    with pytest.raises(InputError, match=message):
        expand_study(
            'regularizers: {mine: {kind: "mine:Mine"}}', mine=f"@{decorator}\nclass Mine: ..."
        )


def test_recipe_other_optimizer_keeps_schedule_and_averaging(expand_study):
    sgd, adamw = (
        cell.training.recipe
        for cell in expand_study(
            "grid: {network: quick, optimizer: [sgd, adamw]}\ntraining: {schedule: cosine}"
        )
    )
    assert (sgd.learning_rate, adamw.learning_rate) == (0.25, 1e-3)
    assert (sgd.schedule, sgd.weight_averaging) == (adamw.schedule, 0.1)
    assert sgd.schedule.path.endswith(":cosine")


def test_grid_recipe_axes_multiply_cells_and_appear_in_id(expand_study):
    cells = expand_study(
        "grid: {epochs: [10, 30], learning_rate: [0.1, 0.2], image_size: [4, 8], optimizer: sgd}\n"
        "training: {epochs: 5}"
    )
    assert len({cell.configuration for cell in cells}) == 8
    last = cells[-1]
    assert last.id.startswith("digits_allcnn_none_none_bn_100pct_30ep_lr0.2_sgd_8px_s0_")
    assert (last.training.recipe.epochs, last.training.recipe.learning_rate) == (30, 0.2)


def test_order_by_seed_sorts_by_seed_then_fold(expand_study):
    cells = expand_study("data: {folds: 2}\ngrid: {augmentation: [none, light], seed: [5, 3]}")
    order = [
        (cells[index].seed, cells[index].fold, cells[index].augmentation)
        for index in order_by_seed(cells)
    ]
    assert order == [
        (seed, fold, augmentation)
        for seed in (5, 3)
        for fold in (0, 1)
        for augmentation in ("none", "light")
    ]


@pytest.mark.parametrize("has_own_test", [False, True])
def test_final_cell_uses_all_images_except_user_test_split(expand_study, has_own_test):
    [cell, _] = expand_study("data: {folds: 2, sampling: bootstrap}\ngrid: {train_percent: 10}")
    subset = make_final_cell(cell, has_own_test).subset
    assert (subset.percent, subset.fold, subset.sampling) == (100, None, "stratified")
    assert subset.pools_test_split != has_own_test


@pytest.mark.parametrize(
    ("study", "hint"),
    [
        ("grid: {augmentation: autoaug}", None),
        ("data: {colour: true}", None),
        ("training: {momentum: 0.9}", None),
        ("training: {optimizer: adam}", "adamw"),
        ("data: {fold: 5}", "folds"),
    ],
)
def test_unknown_name_error_has_hint_only_for_close_match(expand_study, study, hint):
    with pytest.raises(InputError) as raised:
        expand_study(study)
    assert (f"did you mean '{hint}'" if hint else ". Valid: ") in str(raised.value)
    assert ("did you mean" in str(raised.value)) == bool(hint)


def test_load_study_numeric_or_date_like_names_stay_strings(tmp_path):
    (tmp_path / "study.yaml").write_text("name: 1.10\ndata: {source: 007}")
    study = load_study(tmp_path / "study.yaml")
    assert (study.name, study.data.source) == ("1.10", str(tmp_path / "007"))
    study = load_study("demo", settings=["name=2024-13-45", "data.source=2024"])
    assert (study.name, study.data.label) == ("2024-13-45", "2024")
    assert load_study("demo", data="~nobody-here/x").data.source.endswith("~nobody-here/x")
