"""Loading and validation of study files."""

import pytest

from augreg.schemas.errors import InputError
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.training_config import TrainingConfig
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import list_shipped_studies, load_study


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8", **options):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return load_study(tmp_path / "mine.yaml", **options)

    return load_text


def test_grid_omitted_axes_take_defaults(load):
    [cell] = expand_grid(load("name: x"))
    assert [value for value in cell.axes.values() if value is not None] == [
        "allcnn",
        "none",
        "none",
        True,
        100,
        0,
    ]


def test_paper_study_recipes_match_the_paper():
    grid = "grid={network: [allcnn, wrn], regularization: decay+dropout}"
    allcnn, wrn = (cell.training for cell in expand_grid(load_study("paper", settings=[grid])))
    for training, epochs, learning_rate, drops, factor, nesterov, strengths in (
        (allcnn, 350, 0.01, [200, 250, 300], 0.1, False, [1e-5, 0.5]),
        (wrn, 200, 0.1, [60, 120, 160], 0.2, True, [5e-4, 0.3]),
    ):
        recipe, schedule_options = training.recipe, training.recipe.schedule.options
        assert (recipe.epochs, recipe.learning_rate, schedule_options["factor"]) == (
            epochs,
            learning_rate,
            factor,
        )
        assert [round(epochs * fraction) for fraction in schedule_options["drops"]] == drops
        assert recipe.optimizer.options == {"momentum": 0.9, "nesterov": nesterov}
        assert [regularizer.strength for regularizer in training.regularizers] == strengths


def test_quick_without_batch_norm_lowers_default_learning_rate(load):
    def get_learning_rates(extra_yaml=""):
        cells = expand_grid(
            load(f"grid: {{network: quick, batch_norm: [true, false]}}\n{extra_yaml}")
        )
        return [cell.training.recipe.learning_rate for cell in cells]

    assert get_learning_rates() == [0.25, 0.025]
    assert get_learning_rates("training: {learning_rate: 0.1}") == [0.1, 0.1]


def test_cell_round_trip_and_new_default_field_keep_id(load):
    [cell] = expand_grid(load("grid: {network: quick, augmentation: light, regularization: decay}"))
    assert Cell.model_validate_json(cell.model_dump_json()) == cell

    class ExtendedConfig(TrainingConfig):
        new_field: float = 0.5

    assert (
        ExtendedConfig(**dict(cell.training)).dump_non_defaults()
        == cell.training.dump_non_defaults()
    )


@pytest.mark.parametrize(
    ("name", "cell_count"),
    [("paper-table2", 36), ("paper-table3", 72), ("paper-table4", 18), ("paper", 120)],
)
def test_paper_study_on_cifar100_has_expected_cell_count(name, cell_count):
    assert len(expand_grid(load_study(name, data="cifar100"))) == cell_count


@pytest.mark.parametrize("name", list_shipped_studies())
def test_shipped_study_json_round_trip_is_equal(name):
    study = load_study(name)
    assert study.name == name
    assert Study.model_validate_json(study.model_dump_json(exclude_defaults=True)) == study


@pytest.mark.parametrize(
    ("variant", "canonical"),
    [
        ("grid: {augmentation: no}", "grid: {augmentation: [none]}"),
        ("grid: {regularization: [off, None]}", "grid: {regularization: none}"),
        ("grid: {batch_norm: no}", "grid: {batch_norm: false}"),
        ("grid: {train_percent: [10%, 10]}", "grid: {train_percent: 10}"),
        ("data: {source: CIFAR-10}", "data: {source: cifar10}"),
        ("grid: {seed: 010}", "grid: {seed: 10}"),
        ("grid: {regularization: dropout + decay}", "grid: {regularization: decay+dropout}"),
        ("training: {learning_rate: 1e-3}", "training: {learning_rate: 0.001}"),
        ("training:\r\nevaluation:\r\n  metric: macro-F1\r\n", "evaluation: {metric: macro_f1}"),
    ],
)
def test_load_study_equivalent_spellings_are_equal(load, variant, canonical):
    assert load(variant) == load(canonical)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_study_windows_encoding_is_decoded(load, encoding):
    assert load("name: café", encoding).name == "café"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "grid: {augmentaton: light}",
            "grid: unknown key 'augmentaton'; did you mean 'augmentation'",
        ),
        ("grid: {augmentation: heavy}", "grid.augmentation: .*did you mean 'heavier'"),
        ("data: {fit: padd}", "data.fit: .*did you mean 'pad'"),
        ("grid: {train_percent: 0}", "grid.train_percent: .*greater than 0"),
        ("grid: {train_percent: true}", "grid.train_percent: expected a number"),
        ("grid: {seed: []}", "grid.seed: .*at least 1"),
        ("grid:\n  seed: 0\n  seed: 1", 'line 3: found duplicate key "seed"'),
        ("grid:\n\tseed: 0", "line 2"),
        ("training: {learning_rate: .nan}", "training.learning_rate: .*finite"),
        ("training: {learning_rate: {min: 2, max: 1}}", "min must be below max"),
        ("", "expected 'key: value' lines"),
        ("grid: {regularization: stochastic-depth}", "allcnn has none"),
        ("grid: {regularization: virtual-adversarial}", "leaves none"),
        ("grid: {regularization: decay+decay}", "applies decay twice"),
        ("grid: {regularization: tied}", "Give it a `model` under"),
        ("grid: {regularization: dropout}\nregularizers: {dropout: {strength: 1}}", "below 1"),
        ("grid: {augmentation: a}\naugmentations: {a: {kind: light, shfit: 1}}", "mean 'shift'"),
        ("regularizers: {decai: {strength: 0.1}}", "did you mean 'decay'"),
        ("evaluation: {comparisons: {treatment: {augmentation: light}}}", "has no cell"),
        (f"grid: {{seed: {list(range(5001))}, batch_norm: [true, false]}}", "10,002 cells"),
    ],
    ids=lambda value: value[:40],
)
def test_load_study_invalid_input_error_names_file_and_cause(load, text, message):
    with pytest.raises(InputError, match=f"mine.yaml: .*{message}"):
        load(text)


def test_cell_id_is_independent_of_other_cells(load):
    [single_cell] = expand_grid(load("grid: {seed: 1}"))
    other_cells = expand_grid(
        load("name: other\ngrid: {seed: [2, 1], augmentation: [light, none]}")
    )
    assert single_cell in other_cells
    assert expand_grid(load("grid: {seed: 1}\ntraining: {epochs: 3}"))[0].id != single_cell.id


def test_load_study_overrides_every_grid_and_resolves_relative_paths(load, tmp_path):
    study = load("data: {source: pics}\ngrid: [{}, {network: wrn}]", settings=["grid.seed=[4,5]"])
    assert [cell.seed for cell in expand_grid(study)] == [4, 5, 4, 5]
    assert study.data.source == str(tmp_path / "pics")


def test_digits_source_disables_horizontal_flip(load):
    [cell] = expand_grid(load("grid: {augmentation: heavier}"))
    assert not cell.training.mirror
    assert not cell.training.augmentation[0].options["mirror"]


def test_regularizer_zero_strength_equals_none_cell(load):
    study = load(
        "grid: {regularization: [none, early-stopping]}\n"
        "regularizers: {early-stopping: {strength: 0}}"
    )
    none, zero = expand_grid(study)
    assert (zero.training, zero.subset) == (none.training, none.subset)
