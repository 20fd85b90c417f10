"""Trainer: trains a cell, and writes its weights, its history and its training metrics."""

import json
import shutil
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.orchestration.data_types_utils import set_metadata_value
from tfx.types import BaseChannel, Channel, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ComponentSpec
from tfx.types.system_executions import Train
from tfx.utils import io_utils, path_utils

from augreg.components.artifacts import Artifacts, declare_optional_input, get_directories
from augreg.components.compat.keras import reset_layer_names
from augreg.components.context import NodeContext
from augreg.components.head_trainer import train_head_on_features
from augreg.components.training_inputs import (
    TRAINING_INPUTS,
    TRAINING_PARAMETERS,
    TrainingInputs,
    TrainingJob,
    read_training_data,
    read_training_groups,
)
from augreg.models.augmentations.visualization import SAMPLE_COUNT, augment_samples, make_image_grid
from augreg.models.datasets import TrainingData
from augreg.models.device import Device, get_training_device
from augreg.models.model_io import save_trained_head, save_trained_model
from augreg.models.training.learner import Learner
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.loop import train
from augreg.schemas.records.history import HISTORY_FILE, SAMPLES_FILE, History
from augreg.schemas.records.model_card import ModelCard
from augreg.schemas.records.training_config import TrainingConfig
from augreg.schemas.records.training_metrics import TrainingMetrics

_MAX_SCORED_IMAGE_COUNT = 5000


class _TensorBoardWriter:
    """Writes learning curves. After a resume, it writes them again from the first epoch."""

    def __init__(self, directory: Path) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        self._writer = tf.summary.create_file_writer(str(directory), flush_millis=10_000)
        self._written_count = 0

    def write_new_epochs(self, history: History) -> None:
        new_epochs = history.epochs[self._written_count :]
        with self._writer.as_default():
            for epoch_number, epoch in enumerate(new_epochs, self._written_count + 1):
                for name, value in epoch.model_dump(exclude_none=True).items():
                    tf.summary.scalar(name, value, epoch_number)
        self._written_count = len(history.epochs)

    def close(self, history: History) -> None:
        self.write_new_epochs(history)
        self._writer.close()


def train_cell(
    job: TrainingJob,
    inputs: TrainingInputs,
    tuned_values: dict[str, Any],
    model_directory: Path,
    run_directory: Path,
) -> TrainingMetrics:
    """Train a cell, resuming from its checkpoint if there is one.

    Args:
        job: The cell's settings.
        inputs: The directories of the input artifacts.
        tuned_values: A value for each range in `job.training`.
        model_directory: Receives the weights and the model card.
        run_directory: Receives the history and a grid of augmented samples.
    """
    if job.training.head:
        return _train_head_cell(job, inputs, model_directory, run_directory)
    training = job.training.replace_values(tuned_values)
    hold_out = bool(training.get_regularizers_requiring("validation"))
    data = read_training_data(inputs, job, hold_out=hold_out)

    if training.shares_graph:
        reset_layer_names()
    learner = get_or_create_learner(training, data, get_training_device())
    writer = _TensorBoardWriter(job.tensorboard)
    history = train(learner, job.checkpoints / "training.npz", writer.write_new_epochs)
    writer.close(history)

    card = ModelCard(classes=data.classes, preparation=job.preparation, training=learner.training)
    save_trained_model(
        model_directory, learner.network, card, learner.batch_norm_recalibrator.training_statistics
    )
    (run_directory / HISTORY_FILE).write_text(history.model_dump_json())
    if inputs.features:
        shutil.copy(inputs.features[-1] / SAMPLES_FILE, run_directory)
    else:
        indices = _sample_evenly_spaced_indices(len(data.train), SAMPLE_COUNT)
        originals = data.train.take(indices).numpy()
        samples = make_image_grid(originals, augment_samples(training.augmentation, originals))
        samples.save(run_directory / SAMPLES_FILE)
    return _collect_training_metrics(learner, history, tuned_values)


def _train_head_cell(
    job: TrainingJob, inputs: TrainingInputs, model_directory: Path, run_directory: Path
) -> TrainingMetrics:
    """Train a head of `grid.head`. It runs on the CPU, and takes too little time to checkpoint."""
    data, device = read_training_data(inputs, job, hold_out=False), Device("CPU")
    result = train_head_on_features(
        job.training, data, read_training_groups(inputs), device.thread_count
    )
    card = ModelCard(classes=data.classes, preparation=job.preparation, training=result.training)
    save_trained_head(model_directory, result.weights, card)
    (run_directory / HISTORY_FILE).write_text(result.history.model_dump_json())
    shutil.copy(inputs.features[-1] / SAMPLES_FILE, run_directory)
    return TrainingMetrics(
        **_get_common_metrics(result.training, data, result.history, device),
        tuned=result.tuned,
        train_scores=result.train_scores,
        weight_norm=result.weight_norm,
    )


def _get_common_metrics(
    training: TrainingConfig, data: TrainingData, history: History, device: Device
) -> dict[str, Any]:
    """Return the fields of `TrainingMetrics` that do not depend on the trained weights."""
    return {
        "diverged": history.diverged,
        "train_examples": len(data.train),
        "epochs": len(history.epochs),
        "resumes": len(history.resumed_at),
        "train_seconds": history.seconds,
        "strengths": {plugin.kind: plugin.strength for plugin in training.regularizers},
        "device": device.name,
        "threads": device.thread_count,
        "tensorflow_version": tf.__version__,
        "keras_version": keras.__version__,
    }


def _collect_training_metrics(
    learner: Learner, history: History, tuned_values: dict[str, Any]
) -> TrainingMetrics:
    images = learner.data.train
    indices = _sample_evenly_spaced_indices(len(images), _MAX_SCORED_IMAGE_COUNT)
    return TrainingMetrics(
        **_get_common_metrics(learner.training, learner.data, history, learner.device),
        tuned=tuned_values,
        train_scores=None if history.diverged else learner.compute_metrics(images.select(indices)),
        weight_norm=None if history.diverged else learner.compute_weight_norm(),
    )


def _sample_evenly_spaced_indices(image_count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, image_count - 1, min(image_count, max_count)).round().astype(np.int64)


def _read_tuned_values(inputs: Artifacts, job: TrainingJob) -> dict[str, Any]:
    """Return the Tuner's value for each range in `job.training`."""
    if not job.training.ranges:
        return {}
    path = io_utils.get_only_uri_in_dir(str(get_directories(inputs)["hyperparameters"]))
    values = json.loads(Path(path).read_bytes())["values"]
    return {name: values[name] for name in job.training.ranges}


class Executor(BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        """Train the cell, and record its metrics as properties of the Model artifact."""
        job = TrainingJob.model_validate_json(properties["custom_config"])
        [model], [model_run] = outputs["model"], outputs["model_run"]
        metrics = train_cell(
            job,
            TrainingInputs.from_artifacts(inputs),
            _read_tuned_values(inputs, job),
            model_directory=Path(path_utils.serving_model_dir(model.uri)),
            run_directory=Path(model_run.uri),
        )
        for name, value in metrics.to_properties().items():
            set_metadata_value(model.mlmd_artifact.custom_properties[name], value)


class TrainerSpec(ComponentSpec):
    PARAMETERS = TRAINING_PARAMETERS
    INPUTS = TRAINING_INPUTS | {
        "hyperparameters": declare_optional_input(standard_artifacts.HyperParameters)
    }
    OUTPUTS = {
        "model": ChannelParameter(type=standard_artifacts.Model),
        "model_run": ChannelParameter(type=standard_artifacts.ModelRun),
    }
    TYPE_ANNOTATION = Train


class Trainer(BaseComponent):
    SPEC_CLASS = TrainerSpec
    EXECUTOR_SPEC = ExecutorClassSpec(Executor)


def create_component(context: NodeContext, **inputs: BaseChannel) -> Trainer:
    """Return the Trainer of `context.cell`."""
    spec = TrainerSpec(
        **inputs,
        custom_config=TrainingJob.from_context(context).model_dump_json(),
        model=Channel(type=standard_artifacts.Model),
        model_run=Channel(type=standard_artifacts.ModelRun),
    )
    return Trainer(spec)
