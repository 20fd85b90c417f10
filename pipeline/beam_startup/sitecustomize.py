"""Imports TFX at the startup of Beam's worker processes, which find this file on PYTHONPATH.

The TFDV release for older glibc must be imported after TFX, which provides a module that it needs.
"""

import importlib
import os

if "CONTROL_API_SERVICE_DESCRIPTOR" in os.environ:
    importlib.import_module("tfx")
