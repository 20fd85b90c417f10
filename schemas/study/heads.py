"""The regularizers and settings that the heads of `grid.head` support."""

from collections.abc import Mapping
from typing import Any

from augreg.schemas.errors import InputError
from augreg.schemas.parts import registry
from augreg.schemas.parts.specs import NetworkSpec
from augreg.schemas.records.training_config import Head, Range, RegularizerConfig, Timescale
from augreg.schemas.study.config import Study

# Each cell selects its strengths from these ranges, unless the study sets them.
DEFAULT_RANGES: dict[Head, dict[str, Range]] = {
    "linear": {"decay": Range(min=1e-6, max=1e-2), "dropout": Range(min=0.002, max=0.5)},
    "mlp": {"decay": Range(min=3e-5, max=3e-3), "dropout": Range(min=0.1, max=0.5)},
    "kernel": {"decay": Range(min=1e-6, max=1e-2), "dropout": Range(min=1e-4, max=0.5)},
}
_RECIPE_SETTINGS = (
    *("epochs", "batch_size", "learning_rate"),
    *("optimizer", "schedule", "weight_averaging"),
)


def check_head(study: Study, axes: Mapping[str, Any], spec: NetworkSpec) -> None:
    """Raise InputError if the cell with `axes` has a head, and a setting that does not suit it.

    Args:
        study: The study.
        axes: The cell's value on each grid axis.
        spec: The spec of the cell's network.
    """
    if not (head := axes["head"]):
        return
    if not spec.is_head_only:
        raise InputError(
            f"grid.head: {axes['network']} is not frozen, and the {head} head trains on stored "
            "features. Use a pretrained network with `freeze: all`, or give it a grid of its own."
        )
    unused_keys = [f"grid.{name}" for name in _RECIPE_SETTINGS if axes.get(name) is not None]
    if all(grid.head for grid in study.grid):
        unused_keys += [
            f"training.{name}"
            for name in _RECIPE_SETTINGS
            if getattr(study.training, name) is not None
        ]
    if unused_keys:
        raise InputError(
            f"{unused_keys[0]} has no effect on the {head} head, which has its own solver. "
            "Remove it, or remove grid.head."
        )
    if "mc_dropout" in study.evaluation.extra_views:
        raise InputError(
            f"evaluation.extra_views: the {head} head has no dropout layer for mc_dropout to "
            "sample. Remove mc_dropout, or remove grid.head."
        )


def resolve_head_regularizer(
    head: Head, regularizer: RegularizerConfig, *, has_default_strength: bool
) -> RegularizerConfig:
    """Return `regularizer` with the head's search range, if `has_default_strength`.

    Raises:
        InputError: The head's solver does not implement the regularizer, or its kind of strength.
    """
    kind, ranges = regularizer.kind, DEFAULT_RANGES[head]
    if kind not in ranges or regularizer.path != registry.REGULARIZER.built_in[kind].id:
        raise InputError(
            f"grid.regularization: {kind} does not act on the {head} head, which supports "
            f"{' and '.join(ranges)}. Give it a grid without `head`."
        )
    if has_default_strength:
        return regularizer.model_copy(update={"strength": ranges[kind]})
    if isinstance(regularizer.strength, Timescale):
        raise InputError(
            f"regularizers: a timescale of {kind} has no meaning for the {head} head, which "
            "trains to convergence. Set its strength to a number or a range."
        )
    return regularizer
