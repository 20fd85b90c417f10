"""On PYTHONPATH, gives each of augreg's workers a simulated GPU."""

import sys

if "augreg.pipeline.execution.worker" in sys.orig_argv:
    from tests.gpu import simulation

    simulation.create_logical_device()
    simulated_gpu = simulation.simulate_gpu()
    simulated_gpu.__enter__()
