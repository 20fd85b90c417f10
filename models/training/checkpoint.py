"""Atomic checkpoints, written at intervals of elapsed time."""

import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from augreg.schemas.atomic_write import atomic_write_path

MIN_INTERVAL_SECONDS = 5.0
# The interval as a multiple of a write's duration. It keeps checkpoints near 1% of training time.
INTERVAL_TO_WRITE_TIME_RATIO = 100


class Checkpoint:
    """One file that holds the values of `variables` and an ASCII string."""

    def __init__(self, path: Path, variables: Sequence[keras.Variable]) -> None:
        self._path, self._variables = path, variables
        self._due_time = time.monotonic() + MIN_INTERVAL_SECONDS

    def is_due(self) -> bool:
        """Return whether the interval since the last write has elapsed."""
        return time.monotonic() >= self._due_time

    def save(self, text: str) -> None:
        """Write the variables and `text`. A failed write leaves the previous checkpoint intact."""
        start_time = time.monotonic()
        with atomic_write_path(self._path) as temporary_path:
            arrays = [variable.numpy() for variable in self._variables]
            np.savez(temporary_path, *arrays, text=np.bytes_(text))
        now = time.monotonic()
        self._due_time = now + max(
            MIN_INTERVAL_SECONDS, INTERVAL_TO_WRITE_TIME_RATIO * (now - start_time)
        )

    def restore(self) -> str | None:
        """Load the variables and return the text, or None if the file is missing or corrupt."""
        try:
            with np.load(self._path) as archive:
                arrays = dict(archive)
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return None
        for index, variable in enumerate(self._variables):
            variable.assign(arrays[f"arr_{index}"])
        return str(arrays["text"].item().decode())
