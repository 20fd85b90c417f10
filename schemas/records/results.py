"""The node ids of a study, and the result of a cell, which is one training run (a trial)."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import ConfigDict

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.node_specs import CELL_SPECS, DATA_SPECS, NodeSpec
from augreg.schemas.records.training_config import Head, Metric

Status = Literal["done", "diverged", "failed", "pending"]

METRIC_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "macro_f1": "macro-F1",
}
PREDICTIONS_FILE = "predictions.npz"
VIEWS_FILE = "views.json"


class NodeIds(FrozenModel):
    """Node ids, under the `record_field` of their specs.

    A subclass declares a field only to give it a type. The id of any other spec is stored as an
    extra field, which records from before that spec lack.
    """

    model_config = ConfigDict(extra="allow")

    def get_instance_ids(self, spec: NodeSpec[Any]) -> dict[str, str]:
        """Return the node ids of `spec` by instance name, which is empty for a single node."""
        ids = getattr(self, spec.record_field, None) or {}
        return {"": ids} if isinstance(ids, str) else ids

    def list_ids(self, specs: Iterable[NodeSpec[Any]]) -> list[str]:
        """Return the distinct node ids of `specs`, in that order."""
        ids = (node_id for spec in specs for node_id in self.get_instance_ids(spec).values())
        return list(dict.fromkeys(ids))


class DataNodeIds(NodeIds):
    """The ids of the nodes that run once per data set."""

    examples: str
    data_schema: str
    statistics: str
    validator: str
    gate: str
    transform: str
    # Both are empty unless the study has similarity groups. Frozen cells share the embeddings.
    embeddings: dict[str, str] = {}
    grouper: str | None = None

    @property
    def in_order(self) -> list[str]:
        """The node ids, in topological order."""
        return self.list_ids(DATA_SPECS)


class CellNodeIds(NodeIds):
    """A cell and the ids of its nodes."""

    cell: Cell
    subset: str
    features: dict[str, str] = {}  # the FeatureExtractors of a linear probe, by instance name
    # Whether the Exporter runs only when a command needs the SavedModel, which has the backbone.
    exports_on_demand: bool = False
    tuner: str | None
    trainer: str
    exporter: str
    evaluator: str

    @property
    def in_order(self) -> list[str]:
        """The ids of the nodes that a run launches for the cell, in topological order."""
        return self.list_ids(spec for spec in CELL_SPECS if spec.is_scheduled(self))

    @property
    def all_ids(self) -> list[str]:
        """The ids of `in_order`, and that of the Exporter even if it runs on demand."""
        return list(dict.fromkeys((*self.in_order, self.exporter)))

    @property
    def is_tested(self) -> bool:
        """Whether the cell has test images. A final model that trains on all images has none."""
        return bool(self.cell.subset.fold) or not self.cell.subset.pools_test_split


class Result(FrozenModel):
    """One row of results. Scores range from 0 to 1, and are None unless the status is done.

    Attributes:
        cell: The cell's id.
        study: The name of its study.
        data: The name of its data.
        status: `done`, `diverged`, `failed` or `pending`.
        network: The cell's value of `grid.network`.
        augmentation: Its value of `grid.augmentation`.
        regularization: Its value of `grid.regularization`.
        batch_norm: Its value of `grid.batch_norm`.
        train_percent: Its value of `grid.train_percent`.
        head: Its value of `grid.head`, or None.
        seed: Its seed.
        fold: Its fold, or None.
        max_epochs: The planned number of epochs. None with a `head`, which has its own solver.
        learning_rate: None with a `head`, and until the Tuner has chosen it.
        optimizer: None with a `head`.
        image_size: The height and width of the network's input.
        train_examples: The number of training images.
        test_examples: The number of test images.
        metric: The study's metric.
        baseline: That metric for always predicting the commonest training class.
        accuracy: The fraction of test images that are classified correctly. This and the next four
            scores have a second field with the suffix `_tta`, for test-time augmentation.
        balanced_accuracy: The mean recall of the classes.
        macro_f1: Their mean F1 score.
        top_5_accuracy: The fraction of test images whose label is among the five most probable.
        log_loss: The mean cross-entropy.
        train_score: The study's metric on the training images, without augmentation.
        paper_accuracy: The paper's accuracy with test-time augmentation. None unless the cell has
            the complete CIFAR set without folds, the paper's recipe, sampling and strengths,
            `float32` or `tensorfloat32`, `refresh_batch_norm: false` and 10 views. CIFAR-10 is
            recognized by its pixels, and CIFAR-100 by its counts and superclasses.
        weight_norm: The L2 norm of the trained kernels.
        strengths: The strength of each regularizer.
        tuned: The values that a search chose.
        semi_supervised: Whether unlabelled images were used.
        epochs: The number of epochs that ran.
        train_seconds: The duration of the training.
        search_seconds: The duration of the search.
        device: The device that trained it.
        threads: Its number of CPU threads.
        precision: The value of `training.precision`.
        libraries: The versions of TensorFlow and Keras that trained it.
        reason: Why the status is not `done`.
        model_path: A SavedModel. None for a frozen network's cell until a command exports it.
        evaluation_path: A directory for `tfma.load_eval_result`. Its `predictions.npz` has `names`,
            `index`, `units` (groups), `labels`, `classes`, `brightness` (0 to 2), and the
            probabilities of each evaluation mode.
    """

    cell: str
    study: str
    data: str
    status: Status
    network: str
    augmentation: str
    regularization: str
    batch_norm: bool
    train_percent: float
    head: Head | None = None
    seed: int
    fold: int | None = None
    max_epochs: int | None
    learning_rate: float | None
    optimizer: str | None
    image_size: tuple[int, int]
    train_examples: int | None = None
    test_examples: int
    metric: Metric
    baseline: float
    accuracy: float | None = None
    accuracy_tta: float | None = None
    balanced_accuracy: float | None = None
    balanced_accuracy_tta: float | None = None
    macro_f1: float | None = None
    macro_f1_tta: float | None = None
    top_5_accuracy: float | None = None
    top_5_accuracy_tta: float | None = None
    log_loss: float | None = None
    log_loss_tta: float | None = None
    train_score: float | None = None
    paper_accuracy: float | None = None
    weight_norm: float | None = None
    strengths: dict[str, Any] = {}
    tuned: dict[str, float] = {}
    semi_supervised: bool = False
    epochs: int | None = None
    train_seconds: float | None = None
    search_seconds: float | None = None
    device: str | None = None
    threads: int | None = None
    precision: str
    libraries: str | None = None
    reason: str | None = None
    model_path: str | None = None
    evaluation_path: str | None = None

    def get_score(self, view: str) -> float | None:
        """Return the study's metric in the evaluation mode `view`, which is plain or tta."""
        value: float | None = getattr(self, self.metric + ("_tta" if view == "tta" else ""))
        return value
