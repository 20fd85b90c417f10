"""Specs of the built-in regularizers."""

from typing import Annotated, Any, Literal

from pydantic import Field

from augreg.schemas.base import Count, FrozenModel, NonNegative, Positive, Share
from augreg.schemas.feature_keys import LIGHT_SHIFT
from augreg.schemas.parts.augmentations import HEAVIER_DEFAULTS
from augreg.schemas.parts.specs import NO_OPTIONS, Options, RegularizerSpec, options
from augreg.schemas.records.training_config import Needs, Timescale


class TangentOptions(FrozenModel):
    """The bounds of the transformations whose tangents are penalized; by default `heavier`'s."""

    shift: Share = LIGHT_SHIFT
    scale: Share = HEAVIER_DEFAULTS["scale"]
    rotation: NonNegative = HEAVIER_DEFAULTS["rotation"]
    shear: Share = HEAVIER_DEFAULTS["shear"]


def _get_multitask_needs(selected_options: Options) -> dict[str, Any]:
    uses_superclasses = selected_options["task"] == "superclass"
    return {"needs": Needs(tap="features", superclasses=uses_superclasses, backbone=True)}


def _get_dropout_needs(selected_options: Options) -> dict[str, Any]:
    return {
        "needs": Needs(
            tap="dropout", sampled_view=True, backbone=selected_options["input_ratio"] > 0
        )
    }


def _get_tied_needs(selected_options: Options) -> dict[str, Any]:
    return {"needs": Needs(pretrained="model" not in selected_options)}


def _make_entry(
    kind: str, strength: float | Timescale, **fields: Any
) -> tuple[str, RegularizerSpec]:
    """Return a registry entry whose frozen id derives from `kind`."""
    frozen_id = (
        f"augreg.models.regularizers.{kind.replace('-', '_')}:{kind.title().replace('-', '')}"
    )
    fields.setdefault("options", NO_OPTIONS)
    return kind, RegularizerSpec(id=frozen_id, strength=strength, **fields)


_INPUT_GRADIENTS = Needs(input_gradients=True)

REGULARIZERS = dict(
    [
        _make_entry(
            "decay",
            Timescale(timescale=0.5),
            import_path="augreg.models.regularizers.weight_decay:WeightDecay",
            shrinks_weights=True,
        ),
        _make_entry("l1", Timescale(timescale=1), shrinks_weights=True, revision=2),
        _make_entry("max-norm", 1.0),
        _make_entry("weight-noise", 0.1),
        _make_entry(
            "tied",
            1e-2,
            import_path="augreg.models.regularizers.parameter_tying:ParameterTying",
            options=options(model=(str | None, None)),
            by_options=_get_tied_needs,
            files=("model",),
            shrinks_weights=True,
        ),
        _make_entry(
            "dropout",
            0.3,
            below=1,
            options=options(input_ratio=(Share, 0.0)),
            by_options=_get_dropout_needs,
        ),
        _make_entry("stochastic-depth", 0.5, below=1, needs=Needs(tap="branch")),
        _make_entry("input-noise", 0.05, needs=Needs(tap="input")),
        _make_entry("hidden-noise", 0.1, needs=Needs(tap="hidden")),
        _make_entry("sparse-activations", 0.1, needs=Needs(tap="hidden")),
        _make_entry("label-smoothing", 0.1, below=1),
        _make_entry(
            "early-stopping",
            0.2,
            below=1,
            options=options(patience=(Count, 20)),
            needs=Needs(validation=True),
            strength_is_validation_share=True,
        ),
        _make_entry(
            "multitask",
            0.5,
            options=options(task=(Literal["auto", "superclass", "rotation"], "auto")),
            by_options=_get_multitask_needs,
        ),
        _make_entry("adversarial", 2 / 255, below=1, needs=_INPUT_GRADIENTS),
        _make_entry(
            "virtual-adversarial",
            1.0,
            options=options(radius=(Positive, 0.02)),
            needs=Needs(unlabelled=True, input_gradients=True),
        ),
        _make_entry("double-backprop", 1e-3, needs=_INPUT_GRADIENTS),
        _make_entry("tangent-prop", 0.1, options=TangentOptions, needs=_INPUT_GRADIENTS),
        _make_entry(
            "manifold-tangent",
            0.1,
            options=options(tangents=(Annotated[Count, Field(le=32)], 4)),
            needs=_INPUT_GRADIENTS,
        ),
    ]
)
