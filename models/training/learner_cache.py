"""Reuses learners between cells whose traced graphs are equal."""

import functools

from augreg.models.datasets import TrainingData
from augreg.models.device import Device
from augreg.models.factory import load_plugin
from augreg.models.graph_cache import GraphCache
from augreg.models.training.learner import Learner
from augreg.models.training.learning_rate import resolve_timescales
from augreg.schemas.base import compute_digest
from augreg.schemas.records.training_config import LEARNING_RATE, TrainingConfig

_MAX_LEARNERS = 24
# A learner holds about three float32 copies of its weights.
_BYTES_PER_WEIGHT = 12
_CPU_CACHE_BYTES = 240_000_000
_GPU_CACHE_FRACTION = 0.25


def get_or_create_learner(training: TrainingConfig, data: TrainingData, device: Device) -> Learner:
    """Return a learner in its initial state. It is valid until the next call."""
    training = resolve_timescales(training, len(data.train))
    cache = _get_cache(device)
    key = compute_digest(_clear_graph_inputs(training), data.train.shape, data.classes)
    if learner := cache.pop(key):
        learner.restart(training, data)
    else:
        learner = create_learner(training, data, device)
    if learner.can_restart:
        cache.put(key, learner)
    return learner


def create_learner(training: TrainingConfig, data: TrainingData, device: Device) -> Learner:
    """Return a new learner that is not cached."""
    return Learner(training, data, device)


def _clear_graph_inputs(training: TrainingConfig) -> TrainingConfig:
    """Return `training` with zero for each value that its graphs take as an input."""
    kinds = [
        plugin.kind for plugin in training.regularizers if load_plugin(plugin).has_variable_strength
    ]
    values = dict.fromkeys([LEARNING_RATE, *kinds], 0.0)
    return training.replace_values(values).model_copy(update={"seed": 0})


@functools.cache
def _get_cache(device: Device) -> GraphCache[Learner]:
    """Return the cache of the learners on `device`, whose capacity is in bytes."""
    capacity = int(_GPU_CACHE_FRACTION * device.memory_bytes) or _CPU_CACHE_BYTES

    def get_size(learner: Learner) -> int:
        weight_count = int(learner.network.count_params())
        return max(weight_count * _BYTES_PER_WEIGHT, capacity // _MAX_LEARNERS)

    return GraphCache(capacity, get_size)
