"""The study that `init` proposes for each kind of data, machine and budget."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from ruamel.yaml import YAML

from augreg.components.datasets.preprocessing import load_image
from augreg.models.hardware import Gpu
from augreg.pipeline.formatting.units import parse_duration
from augreg.pipeline.planning import cost_model, workload
from augreg.pipeline.scaffolding import budget_fitting
from augreg.schemas.errors import InputError
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import set_nested_key


@pytest.fixture(autouse=True)
def two_core_cpu(monkeypatch):
    monkeypatch.setattr(workload, "measure_macs_per_core_second", lambda: 5e10)
    monkeypatch.setattr(cost_model, "get_cpu_count", lambda: 2)
    monkeypatch.setattr(budget_fitting, "list_visible_gpus", list)
    monkeypatch.setattr(budget_fitting, "is_downloaded", lambda _: False)


class ProposedStudy(NamedTuple):
    cells: list
    stored_size: tuple[int, int]
    seconds: float
    message: str


def make_summary(image_count, size):
    preprocessing = PreprocessingConfig(
        height=size[0], width=size[1], channels=3, fit="pad", value_range=(0, 1)
    )
    return DatasetSummary.model_construct(
        preparation=preprocessing,
        original_size=size,
        train_counts=(image_count * 2 // 5,) * 2,
        test_counts=(image_count // 10,) * 2,
    )


def propose(image_count, size, budget=None, overrides=None):
    """Propose a study for a synthetic summary, and expand and estimate its YAML."""
    data = make_summary(image_count, size)
    proposal = budget_fitting.propose_study(data, [size[1] / size[0]], overrides or {}, budget)
    settings = {"source": "photos"} | {
        setting.key: setting.value for setting in proposal.data_settings
    }
    study = Study.model_validate(
        YAML(typ="safe").load(proposal.sections_yaml) | {"name": "a", "data": settings}
    )
    cells, stored_size = expand_grid(study), study.data.image_size
    model = workload.WorkloadModel(data.train_examples, data.test_examples, (*stored_size, 3))
    seconds = cost_model.estimate_study_seconds(cells, model)
    return ProposedStudy(cells, stored_size, seconds, " ".join(proposal.messages))


@pytest.mark.parametrize("size", [(240, 320), (4000, 3000), (100, 100), (80, 1000)])
def test_propose_photos_on_cpu_gets_linear_probe_with_patch_aligned_size(size):
    cells, stored_size, seconds, message = propose(2500, size)
    assert {(cell.network, cell.subset.fold.count) for cell in cells} == {("dinov2-small", 5)}
    assert [length % 14 for length in cells[0].training.get_input_size(*stored_size)] == [0, 0]
    assert seconds < 600
    assert "downloads hf://facebook/dinov2-small, 88" in message


@pytest.mark.slow
def test_propose_from_scratch_uses_over_half_of_the_budget_without_exceeding_it():
    for budget in (600, 1200, 3600):
        assert budget / 2 < propose(1000, (32, 32), budget).seconds < budget


def test_propose_few_photos_leaves_most_of_the_budget_unused():
    assert propose(400, (600, 800)).seconds < budget_fitting.CPU_BUDGET_SECONDS / 2


@pytest.mark.parametrize(
    ("budget", "heads"), [(600, {"linear", "kernel"}), (3600, {"linear", "mlp", "kernel"})]
)
def test_propose_photos_crosses_affordable_heads_with_the_other_axes(budget, heads):
    cells = propose(400, (600, 800), budget).cells
    actual = {(cell.head, cell.augmentation, cell.regularization) for cell in cells}
    assert actual == set(product(heads, ("none", "light"), ("none", "decay+dropout")))


def get_data_settings(data, aspect_ratios=(1,)):
    proposal = budget_fitting.propose_study(data, aspect_ratios, {"grid.network": "resnet50"}, None)
    return {setting.key: setting.value for setting in proposal.data_settings}


@pytest.mark.parametrize(
    ("aspect_ratios", "fit"), [((1, 1, 4 / 3), None), ((1, 0.3, 0.5, 2, 3), "stretch")]
)
def test_propose_stretches_only_images_that_would_have_much_padding(aspect_ratios, fit):
    assert get_data_settings(make_summary(400, (200, 200)), aspect_ratios).get("fit") == fit


def test_compute_padding_fraction_equals_the_black_share_of_a_padded_image():
    config = PreprocessingConfig(height=40, width=60, channels=3, fit="pad", value_range=(0, 255))
    for height, width in ((40, 20), (10, 60)):
        padded = load_image(np.full((height, width, 3), 255, np.uint8), config)
        fraction = budget_fitting.compute_padding_fraction([width / height], (40, 60))
        assert fraction == pytest.approx((padded == 0).mean())


@pytest.mark.parametrize(
    ("train_count", "test_count", "folds"), [(900, 60, 5), (300, 300, None), (9000, 3000, None)]
)
def test_propose_with_own_split_adds_folds_only_if_they_test_far_more(
    train_count, test_count, folds
):
    counts = {"train_counts": (train_count // 2,) * 2, "test_counts": (test_count // 2,) * 2}
    data = make_summary(10, (200, 200)).model_copy(update=counts | {"has_own_test": True})
    assert get_data_settings(data).get("folds") == folds


@pytest.mark.parametrize(("size", "expected"), [((200, 200), True), ((32, 32), None)])
def test_propose_turns_similarity_groups_on_unless_images_are_tiny(size, expected):
    assert get_data_settings(make_summary(400, size)).get("similarity_groups") is expected


def test_propose_with_insufficient_budget_warns_and_uses_two_seeds():
    cells, _, _, message = propose(100_000, (240, 320))
    assert "None that is worth running fits 10" in message
    assert {cell.seed for cell in cells} == {0, 1}


@pytest.mark.parametrize(
    ("size", "overrides"), [((28, 28), {}), ((240, 320), {"grid.network": "quick"})]
)
def test_propose_tiny_images_or_quick_override_gets_quick_without_download(size, overrides):
    cells, stored_size, _, message = propose(300, size, overrides=overrides)
    recipe = cells[0].training.recipe
    assert (cells[0].network, recipe.batch_size, recipe.learning_rate) == ("quick", 8, 0.25 / 8)
    assert max(stored_size) <= 64
    assert "download" not in message


def test_propose_gpu_with_bfloat16_gets_mixed_bfloat16(monkeypatch):
    monkeypatch.setattr(budget_fitting, "list_visible_gpus", lambda: ["0"])
    monkeypatch.setattr(budget_fitting, "query_gpus", lambda: [Gpu("A100", (8, 0), 2**35)])
    assert propose(2500, (3000, 4000)).cells[0].training.precision == "mixed_bfloat16"


def test_propose_gpu_fine_tunes_unless_images_are_tiny(monkeypatch):
    monkeypatch.setattr(budget_fitting, "list_visible_gpus", lambda: ["0"])
    monkeypatch.setattr(budget_fitting, "query_gpus", lambda: [Gpu("T4", (7, 5), 2**34)])
    training = propose(2500, (3000, 4000)).cells[0].training
    assert (training.network.options["freeze"], training.precision) == ("early", "mixed_float16")
    assert propose(2500, (32, 32)).cells[0].network == "quick"


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param({"grid.seed": list(range(20))}, marks=pytest.mark.slow),
        {"training.epochs": 200},
        {"grid.augmentation": ["light"], "data.folds": 2},
        {"training": {"epochs": 3}},
    ],
)
def test_propose_with_overrides_estimates_the_overridden_study(overrides):
    data = make_summary(1000, (32, 32))
    proposal = budget_fitting.propose_study(data, [1], overrides, 1200)
    document = YAML(typ="safe").load(proposal.sections_yaml)
    document |= {
        "name": "a",
        "data": {setting.key: setting.value for setting in proposal.data_settings},
    }
    for key, value in overrides.items():
        set_nested_key(document, key.split("."), value)
    model = workload.WorkloadModel(data.train_examples, data.test_examples, (32, 32, 3))
    cells = expand_grid(Study.model_validate(document), has_own_test=False)
    assert proposal.seconds == pytest.approx(cost_model.estimate_study_seconds(cells, model))


def test_propose_with_more_seeds_shrinks_the_preset_to_the_budget():
    data = make_summary(1000, (32, 32))
    default, many_seeds = (
        budget_fitting.propose_study(data, [1], overrides, 3600)
        for overrides in ({}, {"grid.seed": [*range(12)]})
    )
    assert many_seeds.sections_yaml != default.sections_yaml
    assert many_seeds.seconds < 3600


def test_propose_with_invalid_override_names_the_key():
    with pytest.raises(InputError, match=r"training\.epochs"):
        budget_fitting.propose_study(
            make_summary(1000, (32, 32)), [1], {"training.epochs": "many"}, None
        )


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("500ms", 0.5), ("500 msec", 0.5), ("1m500ms", 60.5), ("5 mins", 300), ("1h30m", 5400)],
)
def test_parse_duration_returns_seconds(text, seconds):
    assert parse_duration(text) == seconds


def test_propose_small_user_stored_size_limits_the_input_size():
    cells, stored_size, _, _ = propose(500, (98, 98), overrides={"data.image_size": 98})
    assert stored_size == (98, 98)
    assert {cell.image_size for cell in cells} == {98}


@pytest.mark.parametrize("image_size", [448, [224, 448]])
def test_propose_large_user_input_size_raises_the_stored_size(image_size):
    assert propose(100, (600, 600), overrides={"grid.image_size": image_size}).stored_size == (
        448,
        448,
    )
