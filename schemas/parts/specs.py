"""Plugin specs: the metadata of a plugin, readable without TensorFlow.

The spec of a built-in plugin is in its registry. A user's plugin has its spec as a decorator on
its class or function, and may use any public name of this module in it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from pydantic import create_model

from augreg.schemas.base import Count, FrozenModel, NonNegative, Positive, Share
from augreg.schemas.records.training_config import Cost, Needs, Site, Timescale, Weights

__all__ = [
    "AugmentationSpec",
    "Cost",
    "Count",
    "Needs",
    "NetworkSpec",
    "NonNegative",
    "OptimizerSpec",
    "Positive",
    "RegularizerSpec",
    "ScheduleSpec",
    "Share",
    "Timescale",
    "options",
]

Code = TypeVar("Code")
Options = dict[str, Any]


def options(**fields: Any) -> type[FrozenModel]:
    """Return a model of a plugin's options: `name=(type, default)`, or `name=type` if required."""
    return create_model("Options", __base__=FrozenModel, **fields)


NO_OPTIONS = options()


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The fields that all plugin specs have.

    Attributes:
        id: Stored in model cards and hashed into cache keys, so a built-in's never changes. A
            user's plugin gets its `module:name`.
        import_path: The `module:name` of a built-in's code, where that differs from `id`.
        revision: Raised when a built-in's numbers change.
        options: The result of `options(name=(type, default), ...)`. Other keys are then refused. If
            None, the study's options reach the code unchecked.
        defaults: Values for options that the study does not set.
        files: The options that hold a path, relative to the study file. Its content is hashed into
            cache keys.
        by_options: A function from the selected options to other values for the spec's fields.
    """

    id: str = ""
    import_path: str = ""
    revision: int = 1
    options: type[FrozenModel] | None = None
    defaults: Options = field(default_factory=dict)
    files: tuple[str, ...] = ()
    by_options: Callable[[Options], dict[str, Any]] | None = None

    def __call__(self, code: Code) -> Code:
        """Return `code` unchanged. augreg reads the decorator from the source text."""
        return code

    def apply_options(self, selected_options: Options) -> Self:
        """Return this spec with the fields that `by_options` derives from `selected_options`."""
        return replace(self, **self.by_options(selected_options)) if self.by_options else self


@dataclass(frozen=True, kw_only=True)
class NetworkSpec(Spec):
    """A network and its training recipe. The defaults are All-CNN's.

    Attributes:
        epochs: The number of epochs.
        batch_size: The batch size.
        optimizer: The optimizer's name.
        learning_rate: The learning rate for that optimizer.
        learning_rate_without_batch_norm: Replaces it if `grid.batch_norm` is false.
        schedule: The name of the learning-rate schedule.
        weight_averaging: The last fraction of the run over which the weights are averaged.
        part_defaults: Default options and strengths of other plugins with this network, by kind.
        published: The strengths that `strength: published` selects, by kind.
        image_size: The longer side to which the input is resized. The default is the stored size.
        taps: Its kinds of hook point, so that `plan` can refuse a regularizer that needs another.
            If None, they are checked in training.
        shares_graph: Whether Keras's weight initializers are its only randomness. Cells then share
            a traced graph.
        is_head_only: Whether the code returns fixed features (N, D), like a frozen network.
        training_revision: Raised through `by_options` where trainings change with some options
            only. Unlike `revision`, it invalidates neither the module's other networks nor stored
            features.
        weights: Pretrained weights, which are fetched before a run and passed to the code as
            `weights`.
        cost: `Cost(products_per_pixel=, weights=)`, for the estimates of `plan`.
    """

    epochs: int = 350
    batch_size: int = 128
    optimizer: str = "sgd"
    learning_rate: float = 0.01
    learning_rate_without_batch_norm: float | None = None
    schedule: str = "steps"
    weight_averaging: float = 0.0
    part_defaults: dict[str, Options] = field(default_factory=dict)
    published: dict[str, float] = field(default_factory=dict)
    image_size: int | None = None
    taps: tuple[Site, ...] | None = None
    shares_graph: bool = False
    is_head_only: bool = False
    training_revision: int = 1
    weights: Weights | None = None
    cost: Cost = field(default_factory=Cost)


@dataclass(frozen=True, kw_only=True)
class AugmentationSpec(Spec):
    """An augmentation's metadata.

    Attributes:
        mirror_option: The option that is set to False, if present, when `data.mirror` is false.
        mixes_images: Whether one image's result depends on another image, or on a label.
    """

    mirror_option: str = "mirror"
    mixes_images: bool = False


@dataclass(frozen=True, kw_only=True)
class RegularizerSpec(Spec):
    """A regularizer's default strength and requirements.

    Attributes:
        strength: The default strength.
        below: The exclusive upper bound of the strength.
        needs: `Needs(validation=, unlabelled=, superclasses=, input_gradients=, tap=,
            sampled_view=)`. `tap` names a kind of hook point that the network must have.
            `sampled_view` gives the cell the evaluation mode `mc_dropout`, with this regularizer
            left on.
        strength_is_validation_share: Whether the strength is the fraction of images held out, in
            place of `tuning.validation_percent`.
        shrinks_weights: Whether it acts by `weight_penalty`, so that its strength may be a
            timescale.
    """

    strength: float | Timescale = 1.0
    below: float = float("inf")
    needs: Needs = field(default_factory=Needs)
    strength_is_validation_share: bool = False
    shrinks_weights: bool = False


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec(Spec):
    """An optimizer's metadata.

    Attributes:
        learning_rate: The default with a network whose recipe has another optimizer.
        decouples_decay: Whether weight decay bypasses the optimizer (Loshchilov and Hutter, 2019)
            instead of joining the loss.
    """

    learning_rate: float = 1e-3
    decouples_decay: bool = True


@dataclass(frozen=True, kw_only=True)
class ScheduleSpec(Spec):
    """A learning-rate schedule's metadata."""
