"""Computes learning rates, and converts decay timescales into regularizer strengths."""

import math

import numpy as np

from augreg.models.factory import load_plugin
from augreg.schemas.records.training_config import Hyperparameters, Timescale, TrainingConfig

_MAX_SAMPLED_STEPS = 1000


def compute_learning_rates(
    recipe: Hyperparameters, step_indices: range, step_count: int
) -> list[float]:
    """Return the learning rate at each of `step_indices`, in a run of `step_count` steps."""
    assert isinstance(recipe.learning_rate, float)
    schedule, options = load_plugin(recipe.schedule), recipe.schedule.options
    return [
        recipe.learning_rate * schedule((step + 0.5) / step_count, **options)
        for step in step_indices
    ]


def resolve_timescales(training: TrainingConfig, image_count: int) -> TrainingConfig:
    """Return `training` with each timescale replaced by the equivalent strength.

    A step shrinks a weight by rate * strength, and momentum multiplies that by 1 / (1 - momentum)
    unless decay is decoupled. The sum over the run must equal 1 / timescale, so strength = (1 -
    momentum) / (timescale * sum of the rates).

    Args:
        training: A configuration whose strengths may be timescales.
        image_count: The number of training images, which determines the number of steps.
    """
    timescales = [
        (plugin, plugin.strength.timescale)
        for plugin in training.regularizers
        if isinstance(plugin.strength, Timescale)
    ]
    if not timescales:
        return training
    recipe = training.recipe
    step_count = recipe.epochs * math.ceil(image_count / recipe.batch_size)
    sample_count = min(step_count, _MAX_SAMPLED_STEPS)
    rates = compute_learning_rates(recipe, range(sample_count), sample_count)
    momentum = 0.0
    if not recipe.optimizer.decouples_decay:
        momentum = getattr(
            load_plugin(recipe.optimizer)(**recipe.optimizer.options), "momentum", 0.0
        )
    # The limit is critical damping. Above it, the weights would oscillate in a very short run.
    max_strength = (1 - math.sqrt(momentum)) ** 2 / max(rates)
    total_rate = step_count * float(np.mean(rates)) / (1 - momentum)
    strengths = {
        plugin.kind: load_plugin(plugin).timescale_factor
        * min(max_strength, 1 / (timescale * total_rate))
        for plugin, timescale in timescales
    }
    return training.replace_values(
        {kind: float(f"{strength:.3g}") for kind, strength in strengths.items()}
    )
