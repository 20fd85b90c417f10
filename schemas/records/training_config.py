"""The resolved settings of a training run.

Ids and cache keys omit the fields that are at their default, so a new field changes neither.
A default must therefore reproduce the behavior from before the field existed, and never change.
"""

from typing import Any, Literal, Self

from pydantic import model_validator

from augreg.schemas.base import Count, FrozenModel, Positive

LEARNING_RATE = "learning_rate"
Precision = Literal["float32", "tensorfloat32", "mixed_float16", "mixed_bfloat16"]
Algorithm = Literal["random", "bayesian", "hyperband"]
Head = Literal["linear", "mlp", "kernel"]
Metric = Literal["accuracy", "balanced_accuracy", "macro_f1"]
# The hook points (taps) of a network.
# input: the images. hidden: each ReLU's output. dropout: where the network's authors put dropout.
# branch: a residual branch before it is added. features: the last shared representation.
Site = Literal["input", "hidden", "dropout", "branch", "features"]


def scale_to_longer_side(longer_side: int | None, height: int, width: int) -> tuple[int, int]:
    """Return (height, width) scaled to `longer_side` pixels, or unchanged if that is None."""
    scale_factor = longer_side / max(height, width) if longer_side else 1
    return max(1, round(height * scale_factor)), max(1, round(width * scale_factor))


class Range(FrozenModel):
    """The search interval of a hyperparameter that the Tuner selects."""

    min: Positive
    max: Positive

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max")
        return self

    def __str__(self) -> str:
        return f"{self.min:g} to {self.max:g}"


class Timescale(FrozenModel):
    """A strength, as the fraction of a run in which decay alone shrinks weights by a factor e.

    Its effect is independent of the number of steps, the learning rate and the optimizer.
    """

    timescale: Positive

    def __str__(self) -> str:
        return f"timescale {self.timescale:g}"


class Needs(FrozenModel):
    """A regularizer's requirements on the data and the network."""

    validation: bool = False  # images held out of training, and scored after each epoch
    unlabelled: bool = False  # the images that the subset leaves out, without their labels
    tap: Site | None = None  # a network without this hook point is rejected
    input_gradients: bool = False
    backbone: bool = False  # the images or the layers below the head, which a linear probe lacks
    pretrained: bool = False  # trainable layers with pretrained weights
    superclasses: bool = False
    sampled_view: bool = False  # the `mc_dropout` evaluation, with this regularizer enabled


class Cost(FrozenModel):
    """The size of a network at width 1, for time estimates. The defaults are All-CNN's."""

    products_per_pixel: float = 275e3  # multiply-accumulate operations (MACs)
    weights: float = 1.375e6  # the number of parameters


class Weights(FrozenModel):
    """Pretrained weights: a directory, or a model on the Hugging Face Hub at one commit."""

    source: str
    revision: str | None = None
    sha256: str  # of the safetensors files, in the order of their names


class PluginConfig(FrozenModel):
    """A built-in or a user's plugin, and its arguments."""

    path: str  # a built-in's frozen id, or the `module:name` of a user's code
    options: dict[str, Any] = {}
    files: tuple[str, ...] = ()  # the options that hold a file or directory path
    weights: Weights | None = None  # passed to a network as an additional argument


class RegularizerConfig(PluginConfig):
    kind: str
    strength: float | Range | Timescale
    needs: Needs = Needs()


class OptimizerConfig(PluginConfig):
    kind: str
    decouples_decay: bool = False


class Hyperparameters(FrozenModel):
    epochs: int
    batch_size: int
    learning_rate: float | Range
    optimizer: OptimizerConfig
    schedule: PluginConfig
    weight_averaging: float = 0.0  # the final fraction of the epochs whose weights are averaged


class SearchConfig(FrozenModel):
    algorithm: Algorithm
    trials: Count


class TrainingConfig(FrozenModel):
    """The settings that, together with the images, determine a trained model."""

    network: PluginConfig
    batch_norm: bool
    augmentation: tuple[PluginConfig, ...]
    regularizers: tuple[RegularizerConfig, ...]
    recipe: Hyperparameters
    seed: int
    mirror: bool
    image_size: int | None = None  # the longer side, to which the model resizes its input
    is_head_only: bool = False
    shares_graph: bool = False
    views: int = 0  # the augmented copies of each image that a linear probe trains on
    class_weights: bool = False
    precision: Precision = "float32"
    refresh_batch_norm: bool = False
    search: SearchConfig | None = None
    # None without a validation split, so that changing the study's metric retrains nothing.
    validation_metric: Metric | None = None
    # A frozen network's head, which has its own solver and ignores `recipe`. None is the linear
    # probe that `recipe` trains.
    head: Head | None = None
    # The shapes of that head's weights. They depend on the data, so only a model card has them.
    head_shapes: tuple[tuple[int, ...], ...] = ()

    @property
    def plugins(self) -> tuple[PluginConfig, ...]:
        """The configs of all plugins that the training uses."""
        recipe = self.recipe
        return (
            self.network,
            *self.augmentation,
            *self.regularizers,
            recipe.optimizer,
            recipe.schedule,
        )

    @property
    def ranges(self) -> dict[str, Range]:
        """The hyperparameters for the Tuner, by regularizer kind or `LEARNING_RATE`."""
        if self.head:  # it searches its ranges itself
            return {}
        values = {regularizer.kind: regularizer.strength for regularizer in self.regularizers}
        values[LEARNING_RATE] = self.recipe.learning_rate
        return {name: value for name, value in values.items() if isinstance(value, Range)}

    def get_regularizers_requiring(self, requirement: str) -> list[RegularizerConfig]:
        """Return the regularizers whose `Needs` field named `requirement` is set."""
        return [
            regularizer
            for regularizer in self.regularizers
            if getattr(regularizer.needs, requirement)
        ]

    def get_input_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the network's input (height, width) for images stored at the given size."""
        return scale_to_longer_side(self.image_size, height, width)

    def replace_values(self, values: dict[str, float]) -> "TrainingConfig":
        """Return a copy with `values`, which are keyed by regularizer kind or `LEARNING_RATE`."""
        regularizers = tuple(
            regularizer.model_copy(
                update={"strength": values.get(regularizer.kind, regularizer.strength)}
            )
            for regularizer in self.regularizers
        )
        learning_rate = values.get(LEARNING_RATE, self.recipe.learning_rate)
        recipe = self.recipe.model_copy(update={"learning_rate": learning_rate})
        return self.model_copy(update={"regularizers": regularizers, "recipe": recipe})


class ExtractionConfig(FrozenModel):
    """The settings that, together with the images, determine a frozen network's features."""

    network: PluginConfig
    image_size: int | None
    augmentation: tuple[PluginConfig, ...] = ()
    views: int = 1
