"""The graph, running it, reading its results back, the report and the command line."""

import augreg.models  # noqa: F401 (it selects CPU kernels before TensorFlow is imported)
