"""Regularizer plug-ins that inject faults.

Flag files in the directory that the environment variable TROUBLE names control them: `on` enables
the faults, and `hurry` cancels the delay of `Slow`, which writes its process id to `pid`.
"""

import os
import signal
import time
from pathlib import Path

from augreg.models.regularizers.base import Regularizer


def _get_flag_path(name):
    return Path(os.environ["TROUBLE"], name)


class Killed(Regularizer):
    """Kills its worker process."""

    def prepare(self, network, data, draws):
        if _get_flag_path("on").exists():
            os.kill(os.getpid(), signal.SIGKILL)


class OutOfMemory(Regularizer):
    """Raises MemoryError."""

    def prepare(self, network, data, draws):
        if _get_flag_path("on").exists():
            raise MemoryError("cannot allocate the batch")


class NotANumber(Regularizer):
    """Makes the training diverge, regardless of the flags."""

    def kernel(self, values, draws):
        return values * float("nan")


class Slow(Regularizer):
    """Delays each training step, and changes no weight."""

    def constrain(self, kernels):
        import tensorflow as tf

        def delay_step():
            _get_flag_path("pid").write_text(str(os.getpid()))
            if _get_flag_path("on").exists() and not _get_flag_path("hurry").exists():
                time.sleep(0.6)

        tf.py_function(delay_step, [], [])
