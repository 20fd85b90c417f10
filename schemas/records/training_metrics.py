"""The measurements of one training run, which the Trainer records on its Model artifact."""

import json
from typing import Any

from pydantic import ConfigDict

from augreg.schemas.base import FrozenModel


class TrainingMetrics(FrozenModel):
    """The field names are frozen, since they are the names of ML Metadata properties."""

    model_config = ConfigDict(allow_inf_nan=True)

    diverged: bool
    train_examples: int
    epochs: int
    resumes: int
    train_seconds: float
    strengths: dict[str, Any]  # by regularizer kind
    tuned: dict[str, Any]  # the Tuner's choices, by hyperparameter name
    device: str
    threads: int
    tensorflow_version: str
    keras_version: str
    # Both are None if the training diverged.
    weight_norm: float | None
    train_scores: dict[str, float] | None  # by metric, on training images without augmentation

    def to_properties(self) -> dict[str, int | float | str]:
        """Return the fields that are not None, with booleans as integers and dicts as JSON."""
        return {
            name: json.dumps(value) if isinstance(value, dict) else value
            for name, value in self
            if value is not None
        } | {"diverged": int(self.diverged)}
