"""The device that TensorFlow computes on, and the precision of its matrix multiplications."""

import os
from dataclasses import dataclass

import tensorflow as tf

from augreg.models import hardware
from augreg.models.hardware import get_cpu_count
from augreg.schemas.errors import InputError
from augreg.schemas.records.training_config import Precision

# All training code imports this module first, under any TFX runner.
hardware.prepare_for_tensorflow()

# The locked cuDNN needs Turing. TensorFlow 2.21 is built with CUDA 12.5, whose PTX ends at Hopper:
# on a later GPU, XLA aborts the process (tensorflow#111958).
_MIN_COMPUTE_CAPABILITY, _MAX_COMPUTE_CAPABILITY = (7, 5), (9, 0)


@dataclass(frozen=True)
class Device:
    """A CPU or GPU, with the execution strategy that suits it.

    Attributes:
        name: "CPU", or the GPU's product name.
        compile_step: Whether XLA compiles the training step and inference. On a CPU, oneDNN's
            kernels are faster than XLA's, so only the augmentation is compiled.
        steps_per_call: The number of training steps that one call from Python runs.
        memory_bytes: The GPU's memory, or 0 for a CPU.
    """

    name: str
    compile_step: bool = False
    steps_per_call: int = 1
    memory_bytes: int = 0

    @property
    def thread_count(self) -> int:
        """The number of intra-op threads."""
        return int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or get_cpu_count()


def get_visible_device() -> Device:
    """Return the first GPU that TensorFlow may use, or else the CPU.

    Raises:
        InputError: The GPU's compute capability is one that TensorFlow cannot compile for.
    """
    if not (visible_gpus := tf.config.get_visible_devices("GPU")):
        return Device("CPU")
    gpu = hardware.query_gpus()[tf.config.list_physical_devices("GPU").index(visible_gpus[0])]
    if not _MIN_COMPUTE_CAPABILITY <= gpu.compute_capability <= _MAX_COMPUTE_CAPABILITY:
        actual, oldest, newest = (
            f"{major}.{minor}"
            for major, minor in (
                gpu.compute_capability,
                _MIN_COMPUTE_CAPABILITY,
                _MAX_COMPUTE_CAPABILITY,
            )
        )
        raise _make_unusable_gpu_error(
            f"the {gpu.name} has compute capability {actual}, and TensorFlow {tf.__version__} "
            f"supports {oldest} (Turing) to {newest} (Hopper). Choose another GPU with "
            "CUDA_VISIBLE_DEVICES"
        )
    return Device(gpu.name, compile_step=True, steps_per_call=32, memory_bytes=gpu.memory_bytes)


def get_training_device() -> Device:
    """Return the device to train on.

    Raises:
        InputError: The machine has a GPU that the user has not disabled and TensorFlow cannot use.
    """
    # A GPU that TensorFlow detected and the caller then made invisible is not an error.
    if not tf.config.list_physical_devices("GPU") and hardware.is_gpu_expected():
        raise _make_unusable_gpu_error(hardware.describe_gpu_failure())
    return get_visible_device()


def set_matmul_precision(precision: Precision) -> None:
    """Allow TensorFloat-32 in this process only if `precision` asks for it.

    TensorFlow allows it by default, which gives float32 products a 10-bit mantissa on some GPUs.
    XLA reads the setting when it compiles a function.
    """
    tf.config.experimental.enable_tensor_float_32_execution(precision == "tensorfloat32")


def _make_unusable_gpu_error(reason: str) -> InputError:
    return InputError(
        f"this machine has an NVIDIA GPU that TensorFlow cannot use: {reason}. To use the CPU "
        'instead, set CUDA_VISIBLE_DEVICES="".'
    )
