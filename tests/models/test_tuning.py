"""Hyperparameter search: its budget, and resuming after a crash."""

import keras_tuner
import pytest

from augreg.models.training import tuning
from tests.models import model_fixtures


def run_search(directory, algorithm, trials=3):
    training = model_fixtures.make_training_config(
        training={"learning_rate": {"min": 1e-7, "max": 0.3}, "epochs": 3},
        tuning={"algorithm": algorithm, "trials": trials},
    )
    tuner = tuning.CellTuner(
        training,
        model_fixtures.make_training_data(),
        model_fixtures.CPU,
        state=directory / "state",
        scratch=directory / "scratch",
    )
    tuner.search()
    trial_scores = [
        (trial.hyperparameters.values["learning_rate"], trial.score)
        for trial in tuner.oracle.trials.values()
    ]
    return tuner.get_best_hyperparameters()[0].values["learning_rate"], trial_scores


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["random", "bayesian", "hyperband"])
def test_tuner_crashed_search_resumes_within_its_budget(algorithm, tmp_path, monkeypatch):
    train, epochs, crash_at = tuning.train, [], []

    def train_or_crash(learner, checkpoint):
        if crash_at == [len(epochs)]:
            crash_at.clear()
            raise MemoryError("killed")
        epochs.append(learner.training.recipe.epochs)
        return train(learner, checkpoint)

    monkeypatch.setattr(tuning, "train", train_or_crash)
    best_rate, trial_scores = run_search(tmp_path / "uninterrupted", algorithm)
    assert dict(trial_scores)[best_rate] == max(score for _, score in trial_scores)
    assert 2 * 3 < sum(epochs) <= 3 * 3
    training_count = len(epochs)

    crash_at.append(training_count + 2)
    with pytest.raises(keras_tuner.errors.FatalError, match="killed"):
        run_search(tmp_path / "interrupted", algorithm)
    assert run_search(tmp_path / "interrupted", algorithm) == (best_rate, trial_scores)
    assert len(epochs) == 2 * training_count
