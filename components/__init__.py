"""TFX components, one per module. Each reads artifacts, calls a function and writes artifacts."""

import augreg.models  # noqa: F401 (it selects CPU kernels before TensorFlow is imported)
