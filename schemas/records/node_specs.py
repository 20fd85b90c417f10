"""The pipeline's DAG: one spec per step, in topological order. It imports no TensorFlow.

The cache keys, the TFX components and their wiring, the schedule and the lineage page all derive
from `DATA_SPECS` and `CELL_SPECS`. To add a step, name it in `Step`, add its spec here, and write
a module in `components/` that defines `create_component(context, **inputs)`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from augreg.schemas.base import compute_digest
from augreg.schemas.feature_keys import AUGMENTED_FEATURES, PLAIN_FEATURES, TTA_FEATURES
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.similarity import EMBEDDINGS, SimilarityConfig
from augreg.schemas.records.steps import Step
from augreg.schemas.records.training_config import ExtractionConfig, PluginConfig

SCHEMA_FILE = Path(__file__).parent.parent / "examples.pbtxt"

KeyValues = tuple[object, ...]


@dataclass(frozen=True)
class DataKeyContext:
    """The values from which a step that runs once per data set computes its cache key."""

    data: DatasetSummary
    graph_hash: str  # of the code that wires the nodes
    hash_plugins: Callable[[Sequence[PluginConfig]], list[str]]
    # The ids of the preceding steps: a string, None if absent, or a dict by instance name.
    ids: dict[Step, Any]
    similarity: SimilarityConfig | None
    # By instance name: the embeddings of the data set, or the features of a frozen network's cell.
    extractions: Mapping[str, ExtractionConfig]


@dataclass(frozen=True)
class CellKeyContext(DataKeyContext):
    """The values from which a step of a cell computes its cache key."""

    cell: Cell
    training_revision: int  # of the cell's network


Context = TypeVar("Context", bound=DataKeyContext)


class CellFlags(Protocol):
    """The stored properties of a cell that decide which of its nodes a run launches."""

    @property
    def exports_on_demand(self) -> bool: ...

    @property
    def is_tested(self) -> bool: ...


class StepCode(NamedTuple):
    """The code that computes a step's outputs."""

    id: str  # frozen, since cache keys and stored records contain it
    module: str
    revision: int = 1  # increment it when the step's numbers change


class Input(NamedTuple):
    """An edge of the DAG. It is omitted if the run has no node of `step` or of `fallback`."""

    step: Step
    output: str
    instance: str = ""  # selects among the nodes of a step that has several
    fallback: Step | None = None


def get_cell_properties(cell: Cell) -> dict[str, Any]:
    """Return the ML Metadata properties of a node that belongs to `cell`."""
    return {"cell": cell.id} | cell.axes


@dataclass(frozen=True, kw_only=True)
class NodeSpec(Generic[Context]):
    """The description of one step.

    Attributes:
        step: The prefix of its node ids.
        record_field: The key under which `DataNodeIds` or `CellNodeIds` stores the id.
        get_key: Returns the values to hash into the id, which must determine all inputs and
            settings. It returns None if the step is absent, or a dict by instance name if the
            step has several nodes. The hash of `code` is appended.
        code: None for a stock TFX component.
        factory: The function that creates the TFX component, as `module:name`. The default is
            `create_component` in the module of `code`.
        inputs: The producer of each of the component's inputs.
        after: Steps that must succeed first under a TFX runner, although they provide no input.
        get_properties: For a step of a cell, returns the properties to record in ML Metadata.
        is_scheduled: For a step of a cell, returns whether a run launches it.
    """

    step: Step
    record_field: str
    get_key: Callable[[Context], KeyValues | dict[str, KeyValues] | None]
    code: StepCode | None = None
    factory: str | None = None
    inputs: Mapping[str, Input] = field(default_factory=dict)
    after: tuple[Step, ...] = ()
    get_properties: Callable[[Cell], dict[str, Any]] = get_cell_properties
    is_scheduled: Callable[[CellFlags], bool] = lambda _: True

    @property
    def factory_path(self) -> tuple[str, str]:
        """The module and the name of the function that creates the TFX component."""
        if self.factory:
            module, _, name = self.factory.partition(":")
            return module, name
        assert self.code, f"the spec of {self.step} needs `code` or `factory`"
        return self.code.module, "create_component"


def _get_extractor_keys(context: DataKeyContext) -> dict[str, KeyValues]:
    return {
        name: (
            context.ids[Step.TRANSFORM],
            extraction.dump_non_defaults(),
            context.hash_plugins([extraction.network, *extraction.augmentation]),
        )
        for name, extraction in context.extractions.items()
    }


def _get_grouper_key(context: DataKeyContext) -> KeyValues | None:
    if not context.similarity:
        return None
    embeddings_id = context.ids[Step.FEATURE_EXTRACTOR][EMBEDDINGS]
    return embeddings_id, context.similarity.grouping, context.data.has_own_test


def _hash_training(context: CellKeyContext) -> str:
    """Hash the inputs and settings that the Tuner and the Trainer have in common."""
    training, extractor_ids = context.cell.training, context.ids[Step.FEATURE_EXTRACTOR]
    plugin_hashes = context.hash_plugins(training.plugins)
    if context.training_revision > 1:
        plugin_hashes.append(f"training revision {context.training_revision}")
    return compute_digest(
        context.ids[Step.SUBSET_SAMPLER],
        training.dump_non_defaults(),
        plugin_hashes,
        *(node_id for name, node_id in extractor_ids.items() if name != TTA_FEATURES),
    )


def _make_feature_inputs(*names: str) -> dict[str, Input]:
    return {name: Input(Step.FEATURE_EXTRACTOR, "extracted", name) for name in names}


_RAW_INPUTS = {
    "examples": Input(Step.EXAMPLE_GEN, "examples"),
    "schema": Input(Step.IMPORT_SCHEMA_GEN, "schema"),
}
_EXAMPLES = Input(Step.TRANSFORM, "transformed_examples")
_GROUPS = Input(Step.SIMILARITY_GROUPER, "groups")
_SUBSET = Input(Step.SUBSET_SAMPLER, "subset")
_TRAINING_INPUTS = {
    "examples": _EXAMPLES,
    "transform_graph": Input(Step.TRANSFORM, "transform_graph"),
    "subset": _SUBSET,
    "groups": _GROUPS,
    **_make_feature_inputs(PLAIN_FEATURES, AUGMENTED_FEATURES),
}
# Its node has the id of the plain features of a frozen cell with the same network, if any.
_EMBEDDINGS_SPEC = NodeSpec[DataKeyContext](
    step=Step.FEATURE_EXTRACTOR,
    record_field="embeddings",
    code=StepCode("augreg.components.feature_extractor", "augreg.components.feature_extractor"),
    inputs={"examples": _EXAMPLES},
    get_key=_get_extractor_keys,
)

# The steps that run once per data set.
DATA_SPECS: tuple[NodeSpec[DataKeyContext], ...] = (
    NodeSpec(
        step=Step.EXAMPLE_GEN,
        record_field="examples",
        code=StepCode("augreg.components.example_gen", "augreg.components.example_gen"),
        factory="augreg.components.data_factories:create_example_gen",
        get_key=lambda context: (context.data.key, context.graph_hash),
    ),
    NodeSpec(
        step=Step.IMPORT_SCHEMA_GEN,
        record_field="data_schema",
        factory="augreg.components.data_factories:create_schema_importer",
        get_key=lambda _: (SCHEMA_FILE.read_text(),),
    ),
    NodeSpec(
        step=Step.STATISTICS_GEN,
        record_field="statistics",
        factory="augreg.components.data_factories:create_statistics_gen",
        inputs=_RAW_INPUTS,
        get_key=lambda context: (
            context.ids[Step.EXAMPLE_GEN],
            context.ids[Step.IMPORT_SCHEMA_GEN],
        ),
    ),
    NodeSpec(
        step=Step.EXAMPLE_VALIDATOR,
        record_field="validator",
        factory="augreg.components.data_factories:create_example_validator",
        inputs={
            "statistics": Input(Step.STATISTICS_GEN, "statistics"),
            "schema": Input(Step.IMPORT_SCHEMA_GEN, "schema"),
        },
        get_key=lambda context: (context.ids[Step.STATISTICS_GEN],),
    ),
    NodeSpec(
        step=Step.ANOMALY_GATE,
        record_field="gate",
        code=StepCode("augreg.components.validation", "augreg.components.anomaly_gate"),
        inputs={"anomalies": Input(Step.EXAMPLE_VALIDATOR, "anomalies")},
        get_key=lambda context: (context.ids[Step.STATISTICS_GEN],),
    ),
    NodeSpec(
        step=Step.TRANSFORM,
        record_field="transform",
        code=StepCode("augreg.components.transform", "augreg.components.transform"),
        inputs=_RAW_INPUTS,
        after=(Step.ANOMALY_GATE,),
        get_key=lambda context: (context.ids[Step.EXAMPLE_GEN],),
    ),
    _EMBEDDINGS_SPEC,
    NodeSpec(
        step=Step.SIMILARITY_GROUPER,
        record_field="grouper",
        code=StepCode("similarity_grouper", "augreg.components.similarity_grouper"),
        inputs={"examples": _EXAMPLES, **_make_feature_inputs(EMBEDDINGS)},
        get_key=_get_grouper_key,
    ),
)

# The steps of a cell. Cells whose keys agree on a step share its node.
CELL_SPECS: tuple[NodeSpec[CellKeyContext], ...] = (
    NodeSpec(
        step=Step.SUBSET_SAMPLER,
        record_field="subset",
        code=StepCode("augreg.components.subset_sampler", "augreg.components.subset_sampler"),
        inputs={"examples": _EXAMPLES, "groups": _GROUPS},
        get_key=lambda context: (
            context.ids[Step.SIMILARITY_GROUPER] or context.ids[Step.TRANSFORM],
            context.cell.subset.dump_non_defaults(),
        ),
        get_properties=lambda cell: cell.subset.model_dump() | {"fold": cell.fold},
    ),
    NodeSpec(
        step=Step.FEATURE_EXTRACTOR,
        record_field="features",
        code=_EMBEDDINGS_SPEC.code,
        inputs={"examples": _EXAMPLES},
        get_key=_get_extractor_keys,
        get_properties=lambda cell: {"network": cell.network},
    ),
    NodeSpec(
        step=Step.TUNER,
        record_field="tuner",
        code=StepCode("augreg.components.tuner", "augreg.components.tuner"),
        inputs=_TRAINING_INPUTS,
        get_key=lambda context: (
            (_hash_training(context),) if context.cell.training.search else None
        ),
    ),
    NodeSpec(
        step=Step.TRAINER,
        record_field="trainer",
        code=StepCode("augreg.components.trainer", "augreg.components.trainer"),
        inputs=_TRAINING_INPUTS | {"hyperparameters": Input(Step.TUNER, "best_hyperparameters")},
        get_key=lambda context: (_hash_training(context), context.ids[Step.TUNER]),
    ),
    NodeSpec(
        step=Step.EXPORTER,
        record_field="exporter",
        code=StepCode("augreg.components.exporter", "augreg.components.exporter"),
        inputs={"weights": Input(Step.TRAINER, "model")},
        get_key=lambda context: (context.ids[Step.TRAINER],),
        is_scheduled=lambda flags: not flags.exports_on_demand,
    ),
    NodeSpec(
        step=Step.EVALUATOR,
        record_field="evaluator",
        code=StepCode(
            "augreg.components.evaluation.evaluator", "augreg.components.evaluation.evaluator"
        ),
        inputs={
            "examples": _EXAMPLES,
            "model": Input(Step.EXPORTER, "model", fallback=Step.TRAINER),
            "subset": _SUBSET,
            "groups": _GROUPS,
            **_make_feature_inputs(PLAIN_FEATURES, TTA_FEATURES),
        },
        get_key=lambda context: (
            context.ids[Step.EXPORTER],
            context.cell.evaluation.dump_non_defaults(),
            *context.ids[Step.FEATURE_EXTRACTOR].values(),
        ),
        is_scheduled=lambda flags: flags.is_tested,
    ),
)

ALL_SPECS: tuple[NodeSpec[Any], ...] = (*DATA_SPECS, *CELL_SPECS)
