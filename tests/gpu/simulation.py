"""Runs augreg's GPU code path on a second logical CPU device.

CPU:1 represents the GPU and CPU:0 for the host. A variable goes where the installed wheel's kernel
registry would put it, so XLA rejects here what it would reject on a GPU.
"""

import contextlib
from unittest import mock

import tensorflow as tf

from augreg.models import hardware
from augreg.models.graph_cache import clear_graph_caches
from tests.gpu import kernel_registry

GPU = hardware.Gpu("simulated GPU", (9, 0), 2**32)
DEVICE, HOST = "CPU:1", "CPU:0"


def create_logical_device():
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def create_variable_on_device(create_variable, **options):
    dtype = options.get("dtype") or getattr(options["initial_value"], "dtype", None)
    if dtype is None and not callable(options["initial_value"]):
        dtype = tf.convert_to_tensor(options["initial_value"]).dtype
    dtypes = {"dtype": [tf.as_dtype(dtype or "float32").as_datatype_enum]}
    with tf.device(DEVICE if kernel_registry.find_kernel("VarHandleOp", dtypes) else HOST):
        return create_variable(**options)


class CallRecorder:
    """Records each traced function that is called eagerly."""

    def __init__(self):
        self.functions = {}

    def find_host_ops(self, *, in_loop=None):
        host_ops = set().union(*map(kernel_registry.find_host_ops, self.functions.values()))
        return {op for op in host_ops if in_loop in (None, op.in_loop)}

    def patch(self):
        function_type = type(tf.function(lambda: None).get_concrete_function())
        call = function_type._call_flat

        def record_call(function, *arguments, **options):
            if tf.executing_eagerly():
                self.functions[function.name] = function
            return call(function, *arguments, **options)

        return mock.patch.object(function_type, "_call_flat", record_call)


@contextlib.contextmanager
def simulate_gpu(gpu=GPU):
    """Make augreg see `gpu`, and yield a `CallRecorder`."""
    devices = {"GPU": [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]}
    list_devices, recorder = tf.config.list_physical_devices, CallRecorder()

    def list_with_gpu(device_type=None):
        return devices.get(device_type) or list_devices(device_type)

    with (
        mock.patch.object(tf.config, "get_visible_devices", list_with_gpu),
        mock.patch.object(tf.config, "list_physical_devices", list_with_gpu),
        mock.patch.object(hardware, "query_gpus", lambda: [gpu]),
        tf.device(DEVICE),
        tf.variable_creator_scope(create_variable_on_device),
        recorder.patch(),
    ):
        # A real process has one device, so not every cache key includes the device.
        clear_graph_caches()
        try:
            yield recorder
        finally:
            clear_graph_caches()
