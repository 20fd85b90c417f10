"""Searches for strengths and the learning rate with KerasTuner, on validation images only."""

import contextlib
from pathlib import Path

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner
from pydantic import ValidationError

from augreg.models.datasets import TrainingData
from augreg.models.device import Device
from augreg.models.training.learner_cache import get_or_create_learner
from augreg.models.training.loop import train
from augreg.schemas.atomic_write import write_atomically
from augreg.schemas.base import FrozenModel, compute_digest
from augreg.schemas.records.training_config import TrainingConfig


class TrialResult(FrozenModel):
    """The validation score and the cost of one completed trial."""

    score: float
    seconds: float
    epochs: int


class CellTuner(BaseTuner):
    """A hyperparameter search whose budget is the epochs of `trials` full trainings.

    A search resumes by replay: the seeded oracle restarts, completed trials are read from the
    directory `state`, and an unfinished trial continues from its checkpoint there. `scratch` is the
    directory for KerasTuner's own files.
    """

    def __init__(
        self,
        training: TrainingConfig,
        data: TrainingData,
        device: Device,
        *,
        state: Path,
        scratch: Path,
    ) -> None:
        assert training.search
        self._training, self._data, self._device, self._state_directory = (
            training,
            data,
            device,
            state,
        )
        self._remaining_epochs = training.search.trials * training.recipe.epochs
        self._max_hyperband_resource = 9 if training.search.trials >= 9 else 3
        self.seconds = 0.0
        super().__init__(
            self._create_oracle(), directory=scratch, project_name="search", overwrite=True
        )

    def run_trial(self, trial: keras_tuner.engine.trial.Trial) -> float:
        """Return the trial's validation score, and end the search once the budget is spent."""
        values = trial.hyperparameters.values
        training = self._training.replace_values(values)
        epoch_fraction = (
            values.get("tuner/epochs", self._max_hyperband_resource) / self._max_hyperband_resource
        )
        epochs = max(1, round(training.recipe.epochs * epoch_fraction))
        recipe = training.recipe.model_copy(update={"epochs": epochs})
        try:
            result = self._load_or_train_trial(training.model_copy(update={"recipe": recipe}))
        except Exception as error:
            # KerasTuner only logs other exceptions, and continues with fewer trials.
            raise keras_tuner.errors.FatalError(f"{type(error).__name__}: {error}") from error
        self.seconds += result.seconds
        self._remaining_epochs -= result.epochs
        if self._remaining_epochs < self._training.recipe.epochs:
            self.oracle.max_trials = len(self.oracle.trials)
        return result.score

    def _load_or_train_trial(self, training: TrainingConfig) -> TrialResult:
        result_path = self._state_directory / f"{compute_digest(training)}.json"
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return TrialResult.model_validate_json(result_path.read_bytes())
        checkpoint_path = result_path.with_suffix(".npz")
        learner = get_or_create_learner(training, self._data, self._device)
        history = train(learner, checkpoint_path)
        score = 0.0 if history.diverged else learner.compute_validation_score()
        assert score is not None
        result = TrialResult(score=score, seconds=history.seconds, epochs=training.recipe.epochs)
        write_atomically(result_path, result.model_dump_json())
        checkpoint_path.unlink(missing_ok=True)
        return result

    def _create_oracle(self) -> keras_tuner.Oracle:
        search = self._training.search
        assert search
        space = keras_tuner.HyperParameters()
        for name, bounds in self._training.ranges.items():
            space.Float(name, bounds.min, bounds.max, sampling="log")
        oracle_options = {
            "objective": keras_tuner.Objective("score", "max"),
            "hyperparameters": space,
            "seed": self._training.seed + 1,  # KerasTuner treats 0 as "no seed"
        }
        if search.algorithm == "hyperband":
            return keras_tuner.oracles.HyperbandOracle(
                max_epochs=self._max_hyperband_resource,
                hyperband_iterations=search.trials,
                **oracle_options,
            )
        if search.algorithm == "bayesian":
            return keras_tuner.oracles.BayesianOptimizationOracle(
                max_trials=search.trials,
                num_initial_points=max(2, search.trials // 2),
                **oracle_options,
            )
        return keras_tuner.oracles.RandomSearchOracle(max_trials=search.trials, **oracle_options)
