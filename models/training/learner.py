"""A network with its regularizers and optimizer, and the traced step that trains it."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from augreg.models.datasets import Dataset, Integers, TrainingData
from augreg.models.device import Device, set_matmul_precision
from augreg.models.factory import Batch, get_training_mode, load_plugin
from augreg.models.inference import BatchPadder, trace_for_device
from augreg.models.metrics import compute_classification_metrics, compute_confusion_matrix
from augreg.models.networks.kernels import find_kernels
from augreg.models.networks.layers import find_taps
from augreg.models.regularizers.base import Regularizer, TrainStepContext
from augreg.models.rng import RandomStream
from augreg.models.training.batch_norm_recalibration import BatchNormRecalibrator
from augreg.models.training.learning_rate import resolve_timescales
from augreg.models.training.weight_averaging import WeightAverage
from augreg.models.training.weight_update import WeightUpdater
from augreg.schemas.errors import InputError
from augreg.schemas.records.training_config import TrainingConfig


class Learner:
    """Runs training steps. `variables` holds all state; randomness depends on the seed and step.

    The seed, the examples, the learning rate and variable strengths are inputs of its graphs, so
    `restart` needs no new trace.

    Raises:
        InputError: A regularizer does not suit the network, or a GPU step uses an int32 variable.
    """

    def __init__(self, training: TrainingConfig, data: TrainingData, device: Device) -> None:
        training = resolve_timescales(training, len(data.train))
        self._mode = get_training_mode(training)
        self.device = self._mode.configure_device(device)
        # Not int32: TensorFlow keeps such variables on the host, where XLA cannot read them.
        self._seed = keras.Variable(0, dtype="int64", trainable=False)
        self._strengths = {
            plugin.kind: tf.Variable(0.0, trainable=False)
            for plugin in training.regularizers
            if load_plugin(plugin).has_variable_strength
        }
        self._class_weights = keras.Variable("ones", (len(data.classes),), trainable=False)
        self._bind_config_and_data(training, data)
        self.network = self._mode.initialize_network(training, data)
        self.regularizers = self._prepare_regularizers()
        self._updater = WeightUpdater(training, self.network, self.regularizers)
        self.weight_average = WeightAverage(self.network.variables, training.recipe)
        self.variables = [
            *self.network.variables,
            *(variable for regularizer in self.regularizers for variable in regularizer.variables),
            *self._updater.variables,
            *self.weight_average.variables,
        ]
        self.batch_norm_recalibrator = BatchNormRecalibrator(self.network)

        examples = tf.TensorSpec([None, *data.train.shape], data.train.dtype)
        # int64 data stay on the device. The int32 offsets stay on the host, which runs the loop.
        integers, offsets, floats = (
            tf.TensorSpec([None], dtype) for dtype in (tf.int64, tf.int32, tf.float32)
        )
        self._augment = self._mode.build_augmentation(training, data)
        self._step_function = (
            tf.function(self._update, autograph=False, jit_compile=True)
            if device.compile_step
            else self._update
        )
        signature = [examples, integers, examples, offsets, integers, floats]
        self._steps_function = tf.function(self._run_steps, signature, autograph=False)
        self._classify = trace_for_device(self._predict_classes, [examples], device)
        self._padder = BatchPadder(device)
        if device.compile_step:
            _check_variable_dtypes(self._steps_function.get_concrete_function().variables)

    @property
    def can_restart(self) -> bool:
        """Whether `restart` is valid: the graphs captured no state that belongs to one training."""
        return self.training.shares_graph and all(
            getattr(type(regularizer), hook) is getattr(Regularizer, hook)
            and not regularizer.variables
            for regularizer in self.regularizers
            for hook in ("prepare", "should_stop", "finish")
        )

    def restart(self, training: TrainingConfig, data: TrainingData) -> None:
        """Reinitialize all state, for a training that differs only in the inputs of the graphs."""
        self._bind_config_and_data(training, data)
        initial_network = self._mode.initialize_network(training, data)
        for variable, initial in zip(
            self.network.variables, initial_network.variables, strict=True
        ):
            variable.value.assign(initial.value)
        self._updater.reset_state()
        self.weight_average.reset_state()
        self.batch_norm_recalibrator.training_statistics = []

    def run_train_steps(
        self, first_step: int, batches: list[Integers], learning_rates: list[float]
    ) -> list[float]:
        """Run one optimizer step per batch.

        Args:
            first_step: The index of the first step, which seeds its random numbers.
            batches: At most `device.steps_per_call` arrays of indices into `data.train`.
            learning_rates: The learning rate of each step.

        Returns:
            The sum of the examples' losses, and the number of correct predictions.
        """
        indices = np.concatenate(batches)
        examples = self.data.train.take(indices)
        totals = self._steps_function(
            examples,
            self.data.train.labels[indices].astype(np.int64),
            self._sample_unlabelled(first_step, batches) if self.data.unlabelled else examples,
            np.cumsum([0, *map(len, batches)], dtype=np.int32),
            np.arange(first_step, first_step + len(batches), dtype=np.int64),
            np.array(learning_rates, np.float32),
        )
        return [float(total) for total in totals.numpy()]

    def augment_batch(
        self, examples: tf.Tensor, labels: tf.Tensor | Integers, step_index: int | tf.Tensor
    ) -> Batch:
        """Return the network inputs and the targets that step `step_index` trains on."""
        return self._augment(examples, tf.cast(labels, tf.int32), self._make_rng_key(step_index))

    def recalibrate_batch_norm(self, first_step: int, batches: list[Integers]) -> None:
        """Recompute the running statistics on `batches`, which are augmented as in training."""
        dataset = self.data.train
        self.batch_norm_recalibrator.recalibrate(
            self.augment_batch(dataset.take(batch), dataset.labels[batch], step_index)[0]
            for step_index, batch in enumerate(batches, start=first_step)
        )

    def compute_metrics(self, dataset: Dataset) -> dict[str, float]:
        """Return the classification metrics on `dataset`, without augmentation."""
        batch_size = self._mode.get_inference_batch_size(self.training, self.data, self.device)
        batches = dataset.iter_batches(batch_size)
        predicted = np.concatenate([self._padder.call(self._classify, batch) for batch in batches])
        return compute_classification_metrics(
            compute_confusion_matrix(dataset.labels, predicted, len(self.data.classes))
        )

    def compute_validation_score(self) -> float | None:
        """Return the validation metric, or None if there is no metric or no validation data."""
        dataset, metric = self.data.validation, self.training.validation_metric
        return self.compute_metrics(dataset)[metric] if dataset and metric else None

    def compute_weight_norm(self) -> float:
        """Return the L2 norm of all kernels together."""
        kernels = find_kernels(self.network)
        squared_norms = [np.square(kernel.numpy(), dtype=np.float64).sum() for kernel in kernels]
        return float(np.sqrt(sum(squared_norms)))

    def _bind_config_and_data(self, training: TrainingConfig, data: TrainingData) -> None:
        self.training, self.data = training, data
        set_matmul_precision(training.precision)
        self._seed.assign(training.seed)
        for plugin in training.regularizers:
            if plugin.kind in self._strengths:
                self._strengths[plugin.kind].assign(plugin.strength)
        if training.class_weights:
            # Inverse class frequencies, with mean 1 over the training examples.
            counts = np.bincount(data.train.labels, minlength=len(data.classes))
            weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
            self._class_weights.assign(weights)

    def _prepare_regularizers(self) -> list[Regularizer]:
        regularizers = []
        for plugin in self.training.regularizers:
            kind, needs = plugin.kind, plugin.needs
            strength = self._strengths.get(kind, plugin.strength)
            regularizer: Regularizer = load_plugin(plugin)(strength, **plugin.options)
            if needs.tap and not find_taps(self.network, needs.tap):
                raise InputError(f"{kind} needs a Tap('{needs.tap}') in the network.")
            can_stop = type(regularizer).should_stop is not Regularizer.should_stop
            if can_stop and not needs.validation:
                raise InputError(f"{kind} has should_stop; declare Needs(validation=True).")
            draws = RandomStream(self._make_rng_key(-1)).stream(kind)
            regularizer.prepare(self.network, self.data, draws)
            regularizers.append(regularizer)
        return regularizers

    def _make_rng_key(self, step_index: int | tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.stack([self._seed.value, tf.cast(step_index, tf.int64)]), tf.int32)

    def _sample_unlabelled(self, first_step: int, batches: list[Integers]) -> tf.Tensor:
        dataset, seed = self.data.unlabelled, self.training.seed
        assert dataset
        indices = [
            np.random.default_rng([seed, step_index, 1]).choice(len(dataset), len(batch))
            for step_index, batch in enumerate(batches, start=first_step)
        ]
        return dataset.take(np.concatenate(indices))

    def _predict_classes(self, examples: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self.network(self._mode.preprocess_batch(examples), training=False), 1)

    def _update(
        self,
        examples: tf.Tensor,
        labels: tf.Tensor,
        unlabelled: tf.Tensor,
        step_index: tf.Tensor,
        learning_rate: tf.Tensor,
    ) -> tf.Tensor:
        """Run one step, and return the sum of the losses and the number of correct predictions."""
        inputs, targets = self.augment_batch(examples, labels, step_index)
        draws = RandomStream(self._make_rng_key(step_index))
        step = TrainStepContext(
            self.network,
            self.regularizers,
            draws,
            images=tf.ensure_shape(inputs, self._mode.preprocess_batch(examples).shape),
            targets=targets,
            class_weights=self._class_weights.value,
            unlabelled=self._mode.preprocess_batch(unlabelled),
        )
        loss = tf.reduce_mean(step.losses)
        for regularizer in self.regularizers:
            loss += regularizer.penalty(step, draws.stream(regularizer.stream_name))
        self._updater.apply_gradients(loss, step.kernels, learning_rate)
        for variable, value in step.result.updates:
            variable.assign(value)
        for regularizer in self.regularizers:
            regularizer.constrain(find_kernels(self.network))
        is_correct = tf.argmax(step.result.logits, 1) == labels
        return tf.stack(
            [tf.reduce_sum(step.losses), tf.reduce_sum(tf.cast(is_correct, tf.float32))]
        )

    def _run_steps(
        self,
        examples: tf.Tensor,
        labels: tf.Tensor,
        unlabelled: tf.Tensor,
        offsets: tf.Tensor,
        step_indices: tf.Tensor,
        rates: tf.Tensor,
    ) -> tf.Tensor:
        """Run step i on the rows from `offsets[i]` to `offsets[i + 1]`, and sum the results."""
        if self.device.steps_per_call == 1:
            return self._step_function(examples, labels, unlabelled, step_indices[0], rates[0])

        def run_step(index: tf.Tensor, totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            rows = slice(offsets[index], offsets[index + 1])
            batch = examples[rows], labels[rows], unlabelled[rows]
            sums = self._step_function(*batch, step_indices[index], rates[index])
            return index + 1, totals + sums

        start = (tf.constant(0), tf.zeros(2))
        _, totals = tf.while_loop(
            lambda index, _: index < tf.size(step_indices), run_step, start, parallel_iterations=1
        )
        return totals


def _check_variable_dtypes(variables: Iterable[tf.Variable]) -> None:
    """Raise InputError for a variable of the step that TensorFlow cannot place on a GPU."""
    for variable in variables:
        if variable.dtype == tf.int32:
            raise InputError(
                f"the variable '{variable.name.removesuffix(':0')}' has dtype int32. TensorFlow "
                "keeps int32 variables on the host, where a compiled GPU step cannot use them. "
                "Create it with dtype int64 in your network or regularizer."
            )
