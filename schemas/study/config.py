"""The schema of a study file."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WrapValidator
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from augreg.schemas.base import (
    DISTINCT,
    ONE_OR_MANY,
    Count,
    FrozenModel,
    Integer,
    NonNegative,
    Percent,
    Positive,
    Share,
    SideLength,
)
from augreg.schemas.records.cell import ExtraView
from augreg.schemas.records.training_config import (
    Algorithm,
    Head,
    Metric,
    Precision,
    Range,
    Timescale,
)
from augreg.schemas.study.data_config import DataSettings
from augreg.schemas.study.kubeflow_config import KubeflowSettings

NONE = "none"
TTA_VIEWS = 10  # as in the paper
PUBLISHED = "published"


def _normalize_plugin_names(name: object) -> object:
    """Map YAML's null and false values to `none`, and strip the spaces around `+`."""
    if name is None or name is False or str(name).lower() in ("no", "off", NONE):
        return NONE
    return "+".join(plugin.strip() for plugin in name.split("+")) if isinstance(name, str) else name


def _parse_number_or_range(value: object, parse_number: ValidatorFunctionWrapHandler) -> object:
    return Range.model_validate(value) if isinstance(value, dict | Range) else parse_number(value)


def _parse_strength(value: object, parse_number: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, Timescale) or (isinstance(value, dict) and "timescale" in value):
        return Timescale.model_validate(value)
    return value if value == PUBLISHED else _parse_number_or_range(value, parse_number)


def _sort_plugin_names(name: str) -> str:
    return "+".join(sorted(name.split("+")))


def _normalize_metric_name(name: object) -> object:
    return name.lower().replace("-", "_").replace(" ", "_") if isinstance(name, str) else name


Name = Annotated[str, Field(pattern=r"^\w[\w.-]{0,39}$")]
Augmentation = Annotated[str, BeforeValidator(_normalize_plugin_names)]
Regularization = Annotated[Augmentation, AfterValidator(_sort_plugin_names)]
Seed = Annotated[Integer, Field(ge=0, lt=2**31)]
Epochs = Annotated[Count, Field(le=100_000)]
Strength = Annotated[
    NonNegative | Range | Timescale | Literal["published"], WrapValidator(_parse_strength)
]
TUNABLE = WrapValidator(_parse_number_or_range)
AXIS = (Field(min_length=1), ONE_OR_MANY, DISTINCT)


class Grid(FrozenModel):
    """The values of each axis. Their Cartesian product gives the cells.

    Attributes:
        network: Names of networks, built in or defined under `networks`.
        augmentation: Names of augmentations, or `none`. `+` chains them in order.
        regularization: Names of regularizers, or `none`. `+` combines them.
        batch_norm: Whether the network has batch normalization.
        train_percent: The percentage of the training images that a cell trains on.
        seed: Integers from 0. A verdict needs two seeds, and three are a good start.
        epochs: Overrides `training.epochs`.
        learning_rate: Overrides `training.learning_rate`.
        optimizer: Overrides `training.optimizer`.
        image_size: The longer side of the network's input in pixels, up to `data.image_size`. The
            default is the network's, or else the stored size.
        head: `linear`, `mlp` or `kernel`, for a frozen network. The default is a linear probe on
            its last layer.
    """

    network: Annotated[tuple[str, ...], *AXIS] = ("allcnn",)
    augmentation: Annotated[tuple[Augmentation, ...], *AXIS] = (NONE,)
    regularization: Annotated[tuple[Regularization, ...], *AXIS] = (NONE,)
    batch_norm: Annotated[tuple[bool, ...], *AXIS] = (True,)
    train_percent: Annotated[tuple[Percent, ...], *AXIS] = (100.0,)
    seed: Annotated[tuple[Seed, ...], *AXIS] = (0,)
    epochs: Annotated[tuple[Epochs, ...], *AXIS] | None = None
    learning_rate: Annotated[tuple[Positive, ...], *AXIS] | None = None
    optimizer: Annotated[tuple[str, ...], *AXIS] | None = None
    image_size: Annotated[tuple[SideLength, ...], *AXIS] | None = None
    head: Annotated[tuple[Head, ...], *AXIS] | None = None


class Definition(FrozenModel):
    """A study's name for a built-in `kind` or a `module:name`. Other keys are its options."""

    model_config = ConfigDict(extra="allow")

    kind: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class RegularizerDefinition(Definition):
    strength: Strength | None = None


class TrainingSettings(FrozenModel):
    """Overrides of the network's recipe. A key without a default follows the recipe.

    Attributes:
        epochs: The number of epochs. The learning-rate schedule scales with it.
        width: A multiplier for the channels of every layer.
        batch_size: With a much smaller batch than the recipe's, lower the learning rate in
            proportion.
        learning_rate: A number, or a range `{min: A, max: B}` to tune. With another optimizer than
            the recipe's, the default is 0.01 for `sgd` and 0.001 for `adamw`.
        optimizer: `sgd`, `adamw`, or a name under `optimizers`. AdamW has no decay of its own; the
            regularizer `decay` adds that, decoupled.
        schedule: `steps`, `cosine`, `one-cycle`, or a name under `schedules`.
        weight_averaging: The final weights are the mean of those after each epoch in this last
            fraction of the run.
        views: The number of augmented views of each image, for a frozen network.
        class_weights: Whether the loss weighs each class by its inverse frequency.
        precision: `float32`, `tensorfloat32`, `mixed_float16` or `mixed_bfloat16`. It changes
            results, so it stays as it is when a study moves to another machine.
        refresh_batch_norm: Whether to recompute batch normalization's statistics after training,
            with the regularizers off.
    """

    epochs: Epochs | None = None
    width: Annotated[Positive, Field(le=16)] = 1.0
    batch_size: Annotated[Count, Field(ge=2)] | None = None
    learning_rate: Annotated[Positive | Range, TUNABLE] | None = None
    optimizer: str | None = None
    schedule: str | None = None
    weight_averaging: Share | None = None
    views: Annotated[Count, Field(le=100)] = 2
    class_weights: bool = False
    precision: Precision = "float32"
    refresh_batch_norm: bool = True


class TuningSettings(FrozenModel):
    """The hyperparameter search for settings that are given as a range.

    Attributes:
        algorithm: `bayesian`, `random` or `hyperband`.
        trials: The budget, in full trainings.
        validation_percent: The percentage of the cell's training images on which trials are scored.
    """

    algorithm: Algorithm = "bayesian"
    trials: Annotated[Count, Field(ge=2, le=1000)] = 8
    validation_percent: Annotated[Percent, Field(lt=100)] = 20.0


class ConfigurationSelector(FrozenModel):
    """One side of a comparison."""

    augmentation: Augmentation = NONE
    regularization: Regularization = NONE


class Comparison(FrozenModel):
    """`treatment` minus `control`, at each network, batch_norm and train_percent."""

    treatment: ConfigurationSelector
    control: ConfigurationSelector = ConfigurationSelector()


class EvaluationSettings(FrozenModel):
    """The metric, the evaluation modes and the comparisons of a study.

    Attributes:
        tta_views: The number of views for test-time augmentation. The default is 10, or
            `training.views` for a frozen network.
        metric: `accuracy`, `balanced_accuracy` or `macro_f1`, for the verdict, tuning and `push`.
            The last two average over the classes that have test images. The default is balanced
            accuracy if one class has over twice the images of another, and otherwise accuracy.
        view: The evaluation mode of the verdict: `plain`, or `tta` for test-time augmentation.
        margin: The equivalence margin, in percentage points. Smaller differences count as none.
        comparisons: The primary comparisons. Each has a `treatment` and a `control`, which name an
            `augmentation` and a `regularization`.
        extra_views: Further evaluation modes: `noise`, `fgsm`, and `mc_dropout` for cells with
            dropout. That is the geometric mean over `tta_views` dropout masks, with batch
            normalization's statistics from training.
        noise: The standard deviation of the mode `noise`, for pixels in [0, 1].
        fgsm: The step size of the mode `fgsm`, for pixels in [0, 1].
    """

    tta_views: Annotated[Count, Field(le=1000)] | None = None
    metric: Annotated[Metric, BeforeValidator(_normalize_metric_name)] | None = None
    view: Literal["plain", "tta"] = "plain"
    margin: Percent = 1.0
    comparisons: Annotated[tuple[Comparison, ...], ONE_OR_MANY] = ()
    extra_views: Annotated[tuple[ExtraView, ...], ONE_OR_MANY] = ()
    noise: Share = 0.05
    fgsm: Share = 2 / 255


class Study(FrozenModel):
    """A validated study file.

    Attributes:
        name: The name under which results are stored. The default is the file's name.
        data: The images.
        grid: The configurations and seeds. A list of grids gives their union.
        networks: Definitions by name. Each has a `kind`, which is a built-in or a plugin's
            `module:name`, and that kind's options. A built-in's own name needs no `kind`.
        augmentations: The same for augmentations.
        regularizers: The same for regularizers, which also take a `strength`.
        optimizers: The same for optimizers.
        schedules: The same for learning-rate schedules.
        training: Overrides of the network's recipe.
        tuning: The search for settings that are given as a range.
        evaluation: The metric and the comparisons.
        beam_pipeline_args: Arguments for Beam in ExampleGen, StatisticsGen, Transform and
            Evaluator. By default Beam runs in the worker's process.
            `[--direct_running_mode=multi_processing, --direct_num_workers=8]` uses local processes.
            Another `--runner` is untested, and needs augreg, the data and the workspace at the same
            paths on its workers.
        kubeflow: The cluster's settings.
        plugin_folder: The directory that is searched first for plugins. The default is the study
            file's.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(pattern=r"^[^@\x00-\x1f]{1,100}$")
    data: DataSettings = DataSettings()
    grid: Annotated[tuple[Grid, ...], Field(min_length=1), ONE_OR_MANY] = (Grid(),)
    networks: dict[Name, Definition] = {}
    augmentations: dict[Name, Definition] = {}
    regularizers: dict[Name, RegularizerDefinition] = {}
    optimizers: dict[Name, Definition] = {}
    schedules: dict[Name, Definition] = {}
    training: TrainingSettings = TrainingSettings()
    tuning: TuningSettings = TuningSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    beam_pipeline_args: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    kubeflow: KubeflowSettings = KubeflowSettings()
    plugin_folder: str | None = None
