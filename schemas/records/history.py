"""The per-epoch metrics and the progress of a training run."""

from pydantic import BaseModel

HISTORY_FILE = "history.json"
SAMPLES_FILE = "samples.png"


class Epoch(BaseModel):
    """One epoch's metrics. Loss (without penalties) and accuracy use the augmented images."""

    loss: float
    accuracy: float
    validation: float | None = None


class History(BaseModel):
    """The progress of a training run, which is also stored in its checkpoints."""

    step: int = 0
    seconds: float = 0.0
    epochs: list[Epoch] = []
    resumed_at: list[int] = []
    diverged: bool = False
    stopped_early: bool = False
    # Sums over the unfinished epoch.
    loss_sum: float = 0.0
    correct: float = 0.0
