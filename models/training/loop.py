"""The training loop: epochs, checkpoints and stopping."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from augreg.models.progress import Progress
from augreg.models.training.batching import make_epoch_batches
from augreg.models.training.checkpoint import Checkpoint
from augreg.models.training.learner import Learner
from augreg.models.training.learning_rate import compute_learning_rates
from augreg.schemas.records.history import Epoch, History

# The number of batches that the paper's running averages cover.
_REFRESH_BATCHES = 100


def train(
    learner: Learner, checkpoint_path: Path, on_epoch: Callable[[History], None] = lambda _: None
) -> History:
    """Train `learner` to completion, resuming from the checkpoint if one exists.

    Args:
        learner: A learner in its initial state.
        checkpoint_path: The file that holds the state of an unfinished training.
        on_epoch: Called with the history after each epoch.

    Returns:
        The history, which also records whether training diverged or stopped early.

    Raises:
        KeyboardInterrupt: SIGINT or SIGTERM arrived. The current step is completed and saved first.
    """
    checkpoint = Checkpoint(checkpoint_path, learner.variables)
    saved_history = checkpoint.restore()
    history = History.model_validate_json(saved_history) if saved_history else History()
    if saved_history:
        history.resumed_at.append(history.step)
    with _defer_interrupts() as interrupted:
        for _ in _iterate_steps(learner, history, on_epoch):
            if checkpoint.is_due() or interrupted.is_set():
                checkpoint.save(history.model_dump_json())
            if interrupted.is_set():
                raise KeyboardInterrupt
    for regularizer in learner.regularizers:
        regularizer.finish()
    history.diverged |= not math.isfinite(learner.compute_weight_norm())
    if learner.training.refresh_batch_norm and not history.diverged:
        _recalibrate_batch_norm(learner, history)
    return history


def _recalibrate_batch_norm(learner: Learner, history: History) -> None:
    training, start_time = learner.training, time.monotonic()
    batches = make_epoch_batches(
        len(learner.data.train), training.recipe.batch_size, training.seed, len(history.epochs)
    )
    learner.recalibrate_batch_norm(history.step, batches[:_REFRESH_BATCHES])
    history.seconds += time.monotonic() - start_time


def _iterate_steps(
    learner: Learner, history: History, on_epoch: Callable[[History], None]
) -> Iterator[None]:
    """Run the remaining steps, yielding whenever `history` and the variables are consistent."""
    recipe, image_count = learner.training.recipe, len(learner.data.train)
    while len(history.epochs) < recipe.epochs and not history.stopped_early:
        epoch = len(history.epochs)
        batches = make_epoch_batches(image_count, recipe.batch_size, learner.training.seed, epoch)
        step_count = recipe.epochs * len(batches)
        first_batch_index = history.step - epoch * len(batches)
        for start in range(first_batch_index, len(batches), learner.device.steps_per_call):
            start_time = time.monotonic()
            call_batches = batches[start : start + learner.device.steps_per_call]
            rates = compute_learning_rates(
                recipe, range(history.step, history.step + len(call_batches)), step_count
            )
            loss, correct_count = learner.run_train_steps(history.step, call_batches, rates)
            if not math.isfinite(loss):
                history.diverged = True
                return
            history.step += len(call_batches)
            history.loss_sum += loss
            history.correct += correct_count
            if history.step % len(batches) == 0:
                _end_epoch(learner, history)
                on_epoch(history)
            seconds = time.monotonic() - start_time
            history.seconds += seconds
            seconds_left = (step_count - history.step) * min(
                history.seconds / history.step, seconds / len(call_batches)
            )
            state = (
                f"epoch {epoch + 1}/{recipe.epochs}, loss {loss / sum(map(len, call_batches)):.3f}"
            )
            Progress(history.step, step_count, state, seconds_left).report()
            yield


def _end_epoch(learner: Learner, history: History) -> None:
    learner.weight_average.end_epoch(len(history.epochs))
    image_count, score = len(learner.data.train), learner.compute_validation_score()
    history.epochs.append(
        Epoch(
            loss=history.loss_sum / image_count,
            accuracy=history.correct / image_count,
            validation=score,
        )
    )
    history.loss_sum = history.correct = 0.0
    if score is not None:
        # Call every regularizer: one may keep the best weights while another requests the stop.
        stop_requests = [regularizer.should_stop(score) for regularizer in learner.regularizers]
        history.stopped_early = any(stop_requests)


@contextlib.contextmanager
def _defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that SIGINT and SIGTERM set, in place of their usual handlers."""
    interrupted = threading.Event()
    with contextlib.ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                previous_handler = signal.signal(signal_number, lambda *_: interrupted.set())
                exit_stack.callback(signal.signal, signal_number, previous_handler)
        yield interrupted
