"""Selects the preset that suits a dataset, this machine and a time budget."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jinja2 import Environment, Template

from augreg.components.datasets.layout_candidates import InferredSetting
from augreg.models.hardware import list_visible_gpus, query_gpus
from augreg.pipeline.formatting import units
from augreg.pipeline.planning.cost_model import WorkloadModel, estimate_study_seconds
from augreg.pipeline.scaffolding import presets
from augreg.pipeline.scaffolding.presets import StudyPreset
from augreg.schemas.parts.pretrained import PRETRAINED
from augreg.schemas.parts.weights import is_downloaded
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.training_config import Precision, scale_to_longer_side
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study_file import parse_yaml, set_nested_key, validate_study

CPU_BUDGET_SECONDS = 600.0
# Images whose longer side is at most this differ too much from a backbone's pretraining data.
_MAX_TINY_IMAGE_SIZE = 64
# A smaller test split cannot resolve differences of one or two percentage points.
_MIN_TEST_IMAGES = 2000
_FOLD_COUNT = 5
# Above this mean fraction of padding in the stored images, they are stretched instead.
_MAX_PADDING_FRACTION = 0.25


@dataclass(frozen=True)
class Proposal:
    """A proposed study.

    Attributes:
        data_settings: Settings for the `data` section, with the reasons that `init` prints.
        sections_yaml: The YAML of the sections after `data`.
        messages: What the study will download, and how long it will take.
        seconds: The estimated run time, or None if the study was not sized to a budget.
    """

    data_settings: list[InferredSetting]
    sections_yaml: str
    messages: list[str]
    seconds: float | None


def propose_study(
    data: DatasetSummary,
    aspect_ratios: Sequence[float],
    overrides: Mapping[str, object],
    budget: float | None,
    study_directory: Path = Path(),
) -> Proposal:
    """Propose a study's grid and training settings, and the data settings that depend on them.

    Args:
        data: The dataset's summary under the user's data settings.
        aspect_ratios: The width of each image divided by its height.
        overrides: The user's `--set` values by dotted key. `init` applies them to the proposal.
        budget: The time limit in seconds. On a CPU the default is `CPU_BUDGET_SECONDS`.
        study_directory: The study file's directory. Paths in `overrides` are relative to it.

    Raises:
        InputError: If the study is sized to a budget and `overrides` make it invalid.
    """
    has_gpu = bool(list_visible_gpus())
    needs_folds = _is_test_split_too_small(data)
    folds = overrides.get("data.folds", _FOLD_COUNT if needs_folds else None)
    builder = _StudyBuilder(data, folds, has_gpu, overrides, study_directory)
    candidates = _list_candidates(data, overrides, has_gpu=has_gpu)
    preset, messages, seconds = candidates[0], [], None
    if has_gpu and budget:
        messages = [
            "The GPU's throughput is not known yet. `augreg run --budget` adds seeds while they "
            "fit."
        ]
    elif not has_gpu and preset.network in (presets.FROZEN, presets.FROM_SCRATCH):
        budget = CPU_BUDGET_SECONDS if budget is None else budget
        preset = builder.select_preset(candidates, budget)
        seconds = builder.estimate_seconds(preset)
        messages = [_format_estimate(seconds, budget)]
    reason = "Height and width, as stored. Raise it if small details matter."
    data_settings = [InferredSetting("image_size", list(preset.stored_size), reason)]
    padding_fraction = compute_padding_fraction(aspect_ratios, preset.stored_size)
    if padding_fraction > _MAX_PADDING_FRACTION:
        reason = f"The images differ in shape, so `pad` would leave {padding_fraction:.0%} black."
        data_settings.append(InferredSetting("fit", "stretch", reason))
    if needs_folds:
        reason = (
            f"Your {data.test_examples:,} test images are too few to choose by, so the training "
            "images are cross-validated. Yours then test the final model."
            if data.has_own_test
            else "One split would test too few images, so each image is tested once per seed."
        )
        data_settings.append(InferredSetting("folds", _FOLD_COUNT, reason))
    if max(preset.stored_size) > _MAX_TINY_IMAGE_SIZE:
        reason = "Images that a pretrained network shows to be of one object stay in one split."
        data_settings.append(InferredSetting("similarity_groups", True, reason))
    sections_yaml = builder.render_sections(preset)
    return Proposal(data_settings, sections_yaml, _describe_downloads(preset) + messages, seconds)


def compute_padding_fraction(aspect_ratios: Sequence[float], size: tuple[int, int]) -> float:
    """Return the mean fraction of a (height, width) `size` that padded images leave empty."""
    relative_ratios = np.divide(aspect_ratios, size[1] / size[0])
    return float(1 - np.minimum(relative_ratios, 1 / relative_ratios).mean())


def _is_test_split_too_small(data: DatasetSummary) -> bool:
    """Return whether it is too small, and folds would test at least twice as many images."""
    return data.test_examples < _MIN_TEST_IMAGES and (
        not data.has_own_test or data.train_examples >= 2 * data.test_examples
    )


def _format_estimate(seconds: float, budget: float) -> str:
    estimate = f"The study takes about {units.format_duration(seconds)} on this machine"
    if seconds > budget:
        return f"{estimate}. None that is worth running fits {units.format_duration(budget)}."
    return f"{estimate}. `augreg init --budget` sizes it to another time."


def _list_candidates(
    data: DatasetSummary, overrides: Mapping[str, object], *, has_gpu: bool
) -> list[StudyPreset]:
    """List the presets for the user's network or the default one, the most expensive first."""
    stored_size = data.preparation.shape[:2]
    user_size = stored_size if "data.image_size" in overrides else None
    pretrained_network = presets.FINE_TUNED if has_gpu else presets.FROZEN
    is_tiny = max(user_size or data.original_size) <= _MAX_TINY_IMAGE_SIZE
    network = overrides.get("grid.network", presets.FROM_SCRATCH if is_tiny else pretrained_network)
    if network == presets.FROM_SCRATCH:
        return list(presets.iter_scratch_presets(data, user_size))
    if network == presets.FROZEN:
        candidates = list(presets.iter_frozen_presets(data))
    elif network == presets.FINE_TUNED:
        candidates = [presets.make_fine_tuning_preset(data)]
    else:
        candidates = [StudyPreset(network, stored_size, ("none", "light", "heavier"))]
    return [_apply_user_sizes(preset, user_size, overrides) for preset in candidates]


def _apply_user_sizes(
    preset: StudyPreset, user_size: tuple[int, int] | None, overrides: Mapping[str, object]
) -> StudyPreset:
    """Adapt the stored size or the input size to the user's, so that no input is upsampled."""
    if user_size:
        image_size = preset.image_size and min(preset.image_size, max(user_size))
        return replace(preset, stored_size=user_size, image_size=image_size)
    input_sizes = overrides.get("grid.image_size")
    input_sizes = input_sizes if isinstance(input_sizes, list) else [input_sizes]
    longer_side = max(size for size in (*preset.stored_size, *input_sizes) if isinstance(size, int))
    return replace(preset, stored_size=scale_to_longer_side(longer_side, *preset.stored_size))


def _describe_downloads(preset: StudyPreset) -> list[str]:
    names = preset.network if isinstance(preset.network, list) else [preset.network]
    specs = [spec for name, spec in PRETRAINED.items() if name in names]
    return [
        f"The first run downloads {spec.weights.source}, "
        f"{units.format_bytes(round(4 * spec.cost.weights))}. Without a network, "
        f"use --set grid.network={presets.FROM_SCRATCH}."
        for spec in specs
        if spec.weights and not is_downloaded(spec.weights)
    ]


@dataclass(frozen=True)
class _StudyBuilder:
    """Renders presets for one dataset and machine, and estimates their run times."""

    data: DatasetSummary
    folds: object
    has_gpu: bool
    overrides: Mapping[str, object]
    study_directory: Path

    def render_sections(self, preset: StudyPreset) -> str:
        """Render the YAML of the sections after `data`."""
        is_frozen = preset.network == presets.FROZEN
        return _load_template().render(preset=preset, is_frozen=is_frozen, **vars(self))

    def select_preset(self, candidates: list[StudyPreset], budget: float) -> StudyPreset:
        """Return the first of `candidates` that fits `budget` seconds, with the seeds that fit."""

        def is_affordable(preset: StudyPreset) -> bool:
            return self.estimate_seconds(preset) <= preset.budget_fraction * budget

        preset = next(filter(is_affordable, candidates), replace(candidates[-1], seed_count=2))
        while preset.seed_count < preset.max_seed_count:
            if not is_affordable(larger := replace(preset, seed_count=preset.seed_count + 1)):
                break
            preset = larger
        return preset

    def estimate_seconds(self, preset: StudyPreset) -> float:
        """Estimate the run time of the study as `init` writes it, with the user's overrides."""
        data, data_section = self.data, {"source": "proposed", "folds": self.folds}
        document = {"name": "proposed", "plugin_folder": ".", "data": data_section}
        document |= parse_yaml(self.render_sections(preset))
        for key, value in self.overrides.items():
            set_nested_key(document, key.split("."), copy.deepcopy(value))
        study = validate_study(document, self.study_directory)
        shape = (*preset.stored_size, data.preparation.channels)
        workload = WorkloadModel(data.train_examples, data.test_examples, shape)
        return estimate_study_seconds(expand_grid(study, has_own_test=data.has_own_test), workload)


@functools.cache
def _load_template() -> Template:
    source = Path(__file__).with_name("starter.yaml.jinja").read_text()
    template_globals = {"get_mixed_precision": _get_mixed_precision}
    return Environment(trim_blocks=True).from_string(source, template_globals)


def _get_mixed_precision() -> Precision:
    """Return bfloat16, which needs no loss scaling, if every GPU has it, and else float16."""
    gpus = query_gpus()
    return "mixed_bfloat16" if gpus and all(gpu.has_bfloat16 for gpu in gpus) else "mixed_float16"
