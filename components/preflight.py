"""Runs one training step and one evaluation batch of a cell, to detect GPU faults early."""

import tempfile
from pathlib import Path

import numpy as np

from augreg.components import example_reader
from augreg.components.evaluation.inference import predict_views
from augreg.components.training_inputs import select_training_data
from augreg.models.datasets import TrainingData
from augreg.models.device import get_training_device
from augreg.models.feature_extraction import extract_training_features
from augreg.models.inference import get_inference_batch_size
from augreg.models.model_io import save_trained_model
from augreg.models.serving.export import export_saved_model
from augreg.models.training.batching import make_epoch_batches
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.learning_rate import compute_learning_rates
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.model_card import ModelCard
from augreg.schemas.records.split_indices import SplitIndices


def run_preflight(
    cell: Cell, summary: DatasetSummary, examples_directory: Path, subset_directory: Path
) -> None:
    """Run the cell's first training step and its first evaluation batch, and discard the results.

    The batches have the shapes of the cell's own, so the cell reuses what is compiled here.

    Args:
        cell: The cell to try.
        summary: The description of the study's images.
        examples_directory: The directory of Transform's examples.
        subset_directory: The directory of the cell's subset.
    """
    device, shape = get_training_device(), summary.preparation.shape
    indices = SplitIndices.read(subset_directory)
    lower_bounds = {name: bounds.min for name, bounds in cell.training.ranges.items()}
    training = cell.training.replace_values(lower_bounds)
    images = example_reader.read_images(examples_directory, shape)
    hold_out = bool(training.get_regularizers_requiring("validation"))
    data = select_training_data(
        images, indices, summary.classes, summary.superclass_of, hold_out=hold_out
    )
    inference_batch_size = get_inference_batch_size(device, shape, training.image_size)
    if training.is_head_only:
        sample = data.train.select(np.arange(min(len(data.train), inference_batch_size)))
        features = extract_training_features(sample, training)
        if training.head:  # it trains on the CPU
            return
        data = TrainingData(features, summary.classes, summary.superclass_of)

    learner = get_or_create_learner(training, data, device)
    batches = make_epoch_batches(len(data.train), training.recipe.batch_size, training.seed, 0)
    learning_rates = compute_learning_rates(
        training.recipe, range(1), training.recipe.epochs * len(batches)
    )
    learner.run_train_steps(0, batches[:1], learning_rates)
    if cell.is_scored_on_features:
        return

    learner.recalibrate_batch_norm(1, batches[:1])
    card = ModelCard(classes=data.classes, preparation=summary.preparation, training=training)
    with tempfile.TemporaryDirectory() as directory:
        weights_directory, model_directory = Path(directory, "trained"), Path(directory, "model")
        save_trained_model(
            weights_directory,
            learner.network,
            card,
            learner.batch_norm_recalibrator.training_statistics,
        )
        export_saved_model(weights_directory, model_directory)
        rows = np.array(indices.test or indices.train)[:inference_batch_size]
        predict_views(model_directory, images.select(rows), cell.evaluation)
