"""Expansion of a study's grids into cells, and validation of their combinations."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError
from augreg.schemas.parts.augmentations import check_square_images, needs_square_images
from augreg.schemas.records.cell import (
    AXES,
    CONFIGURATION_AXES,
    Cell,
    EvaluationConfig,
    ExtraView,
    Fold,
    SubsetConfig,
)
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.training_config import (
    Cost,
    Hyperparameters,
    Metric,
    SearchConfig,
    TrainingConfig,
)
from augreg.schemas.study.config import TTA_VIEWS, Study
from augreg.schemas.study.heads import check_head
from augreg.schemas.study.linear_probe import check_network
from augreg.schemas.study.plugin_resolver import PluginResolver

MAX_CELLS = 10_000
_MAX_ID_BYTES = 255  # of a file name, since an id names a directory
_KEPT_ID_BYTES = 80  # at each end of a longer id

Axes = dict[str, Any]
Point = tuple[Any, ...]  # a value for each of AXES

_ID_FORMATS = {
    "epochs": "{}ep",
    "learning_rate": "lr{:g}",
    "optimizer": "{}",
    "image_size": "{}px",
    "head": "{}",
    "seed": "s{}",
    "fold": "f{}",
}


def expand_grid(
    study: Study, metric: Metric = "accuracy", *, has_own_test: bool = True, extra_rounds: int = 0
) -> list[Cell]:
    """Return the distinct cells of `study`, in the order of its grids.

    Args:
        study: The validated study.
        metric: The metric that scores the validation split.
        has_own_test: Whether the user supplied a test split, which folds then exclude.
        extra_rounds: The number of additional seeds for each configuration.

    Raises:
        InputError: A plugin or a combination is invalid, or there are over `MAX_CELLS` cells.
    """
    return _make_cells(study, _list_grid_points(study, extra_rounds), metric, has_own_test)


def list_one_cell_per_configuration(study: Study) -> list[Cell]:
    """Return the first cell of each configuration, for checks that ignore seeds and folds."""
    first_points: dict[Point, Point] = {}
    for point in _list_grid_points(study, 0):
        first_points.setdefault(point[: len(CONFIGURATION_AXES)], point)
    return _make_cells(study, list(first_points.values()), "accuracy", has_own_test=True)


def _list_grid_points(study: Study, extra_rounds: int) -> list[Point]:
    first_extra_seed = max(seed for grid in study.grid for seed in grid.seed) + 1
    grids = []
    for grid in study.grid:
        values = {axis: getattr(grid, axis, None) or (None,) for axis in AXES}
        values["seed"] = (*grid.seed, *range(first_extra_seed, first_extra_seed + extra_rounds))
        values["fold"] = tuple(range(study.data.folds or 0)) or (None,)
        grids.append(list(values.values()))
    cell_count = sum(math.prod(map(len, axes)) for axes in grids)
    if cell_count > MAX_CELLS:
        raise InputError(f"grid: {cell_count:,} cells is more than the limit of {MAX_CELLS:,}.")
    return list(dict.fromkeys(point for axes in grids for point in itertools.product(*axes)))


def _make_cells(
    study: Study, points: list[Point], metric: Metric, has_own_test: bool
) -> list[Cell]:
    resolver = PluginResolver(study)
    resolver.check_definitions()
    _check_comparisons(study, {point[1:3] for point in points})
    return [
        _make_cell(study, resolver, dict(zip(AXES, point, strict=True)), metric, has_own_test)
        for point in points
    ]


def check_against_data(cells: Sequence[Cell], data: DatasetSummary) -> None:
    """Raise InputError if a cell needs superclasses, a resolution or a shape that `data` lacks."""
    stored_size = max(data.preparation.shape[:2])
    for cell in cells:
        regularizers = cell.training.get_regularizers_requiring("superclasses")
        if regularizers and not data.superclass_of:
            raise InputError(
                f"{regularizers[0].kind}: this data has no superclasses; see its options."
            )
        if any(map(needs_square_images, cell.training.augmentation)):
            check_square_images(*data.preparation.shape[:2])
        # `cell.image_size` is the grid's value. A network's default may exceed the stored size.
        if cell.image_size and cell.image_size > stored_size:
            raise InputError(
                f"grid.image_size: the images are stored at {stored_size} pixels, so "
                f"{cell.image_size} would show no more. Set data.image_size to {cell.image_size}."
            )


def make_final_cell(cell: Cell, has_own_test: bool) -> Cell:
    """Return `cell` changed to train on all images except a user-supplied test split."""
    # A semi-supervised configuration is defined by its fraction of labelled images.
    percent = cell.train_percent if cell.subset.keep_unlabelled else 100.0
    sampling = "stratified" if cell.subset.sampling == "bootstrap" else cell.subset.sampling
    subset = cell.subset.model_copy(
        update={
            "percent": percent,
            "seed": 0,
            "sampling": sampling,
            "fold": None,
            "pools_test_split": not has_own_test,
        }
    )
    axes = cell.axes | {"train_percent": percent, "fold": None}
    cell_id = _make_cell_id(cell.data, axes, cell.training, subset, "final")
    return cell.model_copy(update=axes | {"id": cell_id, "subset": subset})


def order_by_seed(cells: Sequence[Cell]) -> list[int]:
    """Return the indices of `cells`, sorted by the first occurrence of their seed, then by fold."""
    seed_ranks = {
        seed: index for index, seed in enumerate(dict.fromkeys(cell.seed for cell in cells))
    }
    return sorted(
        range(len(cells)), key=lambda index: (seed_ranks[cells[index].seed], cells[index].fold or 0)
    )


def _check_comparisons(study: Study, configurations: set[tuple[Any, ...]]) -> None:
    for comparison in study.evaluation.comparisons:
        for selector in (comparison.treatment, comparison.control):
            if (selector.augmentation, selector.regularization) not in configurations:
                raise InputError(
                    f"evaluation.comparisons: the grid has no cell with augmentation "
                    f"'{selector.augmentation}' and regularization '{selector.regularization}'."
                )


def _make_cell(
    study: Study, resolver: PluginResolver, axes: Axes, metric: Metric, has_own_test: bool
) -> Cell:
    head = axes["head"]
    check_head(study, axes, resolver.network(axes["network"])[0])
    spec, network = resolver.network(axes["network"], multi_depth=bool(head))
    regularizers = resolver.resolve_regularizers(axes["regularization"], axes["network"], head)
    check_network(axes, spec, network, resolver.list_mixing_augmentations(axes["augmentation"]))
    augmentation = resolver.resolve_augmentation(axes["augmentation"])
    training = TrainingConfig(
        network=network,
        batch_norm=axes["batch_norm"],
        augmentation=augmentation,
        regularizers=tuple(regularizer for _, regularizer in regularizers),
        recipe=_resolve_hyperparameters(study, resolver, axes),
        seed=axes["seed"],
        mirror=study.data.may_mirror,
        image_size=axes["image_size"] or spec.image_size,
        is_head_only=spec.is_head_only,
        shares_graph=spec.shares_graph,
        views=study.training.views if spec.is_head_only and augmentation else 0,
        class_weights=study.training.class_weights,
        precision="float32" if spec.is_head_only else study.training.precision,
        refresh_batch_norm=study.training.refresh_batch_norm,
        head=head,
    )
    validation_fraction = 0.0
    if training.ranges or training.get_regularizers_requiring("validation"):
        fractions = (
            regularizer.strength
            for regularizer_spec, regularizer in regularizers
            if regularizer_spec.strength_is_validation_share
        )
        default_fraction = study.tuning.validation_percent / 100
        validation_fraction = float(next(fractions, default_fraction))  # type: ignore[arg-type]
        search = SearchConfig(algorithm=study.tuning.algorithm, trials=study.tuning.trials)
        training = training.model_copy(
            update={"validation_metric": metric, "search": search if training.ranges else None}
        )
    subset = _make_subset_config(study, training, axes, validation_fraction, has_own_test)
    cost_factor = network.options["width"] ** 2
    return Cell(
        id=_make_cell_id(study.data.label, axes, training, subset),
        data=study.data.label,
        training=training,
        subset=subset,
        evaluation=_make_evaluation_config(study, training),
        cost=Cost(**{name: value * cost_factor for name, value in spec.cost}),
        **axes,
    )


def _make_cell_id(
    data: str, axes: Axes, training: TrainingConfig, subset: SubsetConfig, *suffixes: str
) -> str:
    """Return an id of the data name, the axes, `suffixes` and a short hash of all settings."""
    segments = [
        *(data, axes["network"], axes["augmentation"], axes["regularization"]),
        "bn" if axes["batch_norm"] else "nobn",
        f"{axes['train_percent']:g}pct",
        *(
            template.format(axes[axis])
            for axis, template in _ID_FORMATS.items()
            if axes[axis] is not None
        ),
        *suffixes,
        compute_digest(training.dump_non_defaults(), subset.dump_non_defaults())[:6],
    ]
    return _shorten_id(re.sub(r"[^\w+.-]", "-", "_".join(segments)).lstrip(".-"))


def _shorten_id(cell_id: str) -> str:
    """Return `cell_id`, with a hash in place of its middle if it is too long for a file name."""
    encoded = cell_id.encode()
    if len(encoded) <= _MAX_ID_BYTES:
        return cell_id
    prefix = encoded[:_KEPT_ID_BYTES].decode(errors="ignore")
    suffix = encoded[-_KEPT_ID_BYTES:].decode(errors="ignore")
    return f"{prefix}-{compute_digest(cell_id)[:8]}-{suffix}"


def _resolve_hyperparameters(study: Study, resolver: PluginResolver, axes: Axes) -> Hyperparameters:
    """Resolve each value from the grid axis, else from `training`, else from the network's spec."""
    name, overrides = axes["network"], study.training
    network = resolver.network(name)[0]
    spec, optimizer = resolver.resolve_optimizer(
        axes["optimizer"] or overrides.optimizer or network.optimizer, name
    )
    learning_rate = network.learning_rate
    if optimizer.kind != network.optimizer:
        learning_rate = spec.learning_rate
    elif not axes["batch_norm"]:
        learning_rate = network.learning_rate_without_batch_norm or learning_rate
    averaging = overrides.weight_averaging
    return Hyperparameters(
        epochs=axes["epochs"] or overrides.epochs or network.epochs,
        batch_size=overrides.batch_size or network.batch_size,
        learning_rate=axes["learning_rate"] or overrides.learning_rate or learning_rate,
        optimizer=optimizer,
        schedule=resolver.resolve_schedule(overrides.schedule or network.schedule, name),
        weight_averaging=network.weight_averaging if averaging is None else averaging,
    )


def _make_subset_config(
    study: Study,
    training: TrainingConfig,
    axes: Axes,
    validation_fraction: float,
    has_own_test: bool,
) -> SubsetConfig:
    uses_all_images = axes["train_percent"] == 100 and study.data.sampling != "bootstrap"
    semi_supervised = training.get_regularizers_requiring("unlabelled")
    if semi_supervised and uses_all_images:
        raise InputError(
            f"grid.regularization: {semi_supervised[0].kind} learns from the images left out of "
            "the subset, and train_percent 100 leaves none."
        )
    folds = study.data.folds
    return SubsetConfig(
        percent=axes["train_percent"],
        seed=0 if uses_all_images else training.seed,
        sampling=study.data.sampling,
        validation_share=validation_fraction,
        keep_unlabelled=bool(semi_supervised),
        fold=Fold(index=axes["fold"], count=folds, seed=training.seed) if folds else None,
        pools_test_split=bool(folds) and not has_own_test,
    )


def _make_evaluation_config(study: Study, training: TrainingConfig) -> EvaluationConfig:
    settings = study.evaluation
    # For a linear probe, a TTA view costs a pass through the backbone, as a training view does.
    tta_views = settings.tta_views or (study.training.views if training.is_head_only else TTA_VIEWS)
    strengths: dict[ExtraView, float] = {"noise": settings.noise, "fgsm": settings.fgsm}
    if training.get_regularizers_requiring("sampled_view"):
        strengths["mc_dropout"] = settings.tta_views or TTA_VIEWS
    views = {view: strengths[view] for view in settings.extra_views if view in strengths}
    return EvaluationConfig(tta_views=tta_views, extra_views=views)
