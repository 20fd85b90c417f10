"""Keras networks, augmentations, regularizers, training and serving. It does not import TFX."""

import os
import platform

# TensorFlow disables oneDNN on x86 CPUs without AVX-512, although its other kernels are far
# slower. It reads this variable once, on import, so the packages above import this one first.
if platform.machine() == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
