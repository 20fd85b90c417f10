"""Runs one Beam graph many times in this process, through Beam's private API.

Building TFMA's graph takes several times as long as running it on a cell's predictions. Half of
that graph only feeds Beam's counters, which nothing here reads. Two thirds of a run would then go
to unpickling the transforms, so their instances are reused as they are between bundles.
"""

import copy
import hashlib
import shutil
from collections.abc import Callable
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_fn_api_pb2, beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner, fn_runner
from apache_beam.runners.portability.fn_api_runner.worker_handlers import WorkerHandlerManager


def is_in_process_runner(pipeline: beam.Pipeline) -> bool:
    """Return whether `pipeline` runs entirely in this process."""
    mode = pipeline.options.view_as(DirectOptions).direct_running_mode
    return isinstance(pipeline.runner, FnApiRunner) and mode == "in_memory"


class _RecordingRunner(FnApiRunner):
    """A runner that stores the pipeline's proto in `graph` instead of running it."""

    def run_via_runner_api(
        self, graph: beam_runner_api_pb2.Pipeline, options: PipelineOptions
    ) -> None:
        self.graph = graph


class _PersistentWorkers(WorkerHandlerManager):
    """Keeps the in-process workers, and thus their bundle processors, from one run to the next."""

    def register_process_bundle_descriptor(
        self, descriptor: beam_fn_api_pb2.ProcessBundleDescriptor
    ) -> None:
        # Processors are cached by this id, which Beam makes unique only within one run.
        descriptor.id = ""
        descriptor.id = hashlib.sha256(descriptor.SerializeToString(deterministic=True)).hexdigest()
        super().register_process_bundle_descriptor(descriptor)

    def close_all(self) -> None:
        pass


def build_reusable_runner(build: Callable[[beam.Pipeline], beam.PCollection]) -> Callable[[], None]:
    """Return a function that runs only the transforms upstream of the result of `build`.

    They must have no side inputs, since the workers would keep those of earlier runs.
    """
    recorder, options = _RecordingRunner(), PipelineOptions(["--no_pipeline_type_check"])
    pipeline = beam.Pipeline(recorder, options)
    last_label = build(pipeline).producer.full_label
    recorder.run_pipeline(pipeline, options)
    shutil.rmtree(pipeline.local_tempdir)
    _keep_ancestors(recorder.graph, last_label)
    workers: list[_PersistentWorkers] = []

    def get_workers(*arguments: object) -> _PersistentWorkers:
        if not workers:
            workers.append(_PersistentWorkers(*arguments))
        return workers[0]

    def run_graph() -> None:
        graph = copy.deepcopy(recorder.graph)  # the runner mutates its argument
        with mock.patch.object(fn_runner, "WorkerHandlerManager", get_workers):
            FnApiRunner().run_via_runner_api(graph, options).wait_until_finish()

    return run_graph


def _keep_ancestors(graph: beam_runner_api_pb2.Pipeline, label: str) -> None:
    """Delete from `graph` every transform that is not upstream of the transform `label`."""
    transforms = graph.components.transforms
    producers = {
        output: name
        for name, transform in transforms.items()
        if not transform.subtransforms
        for output in set(transform.outputs.values()) - set(transform.inputs.values())
    }
    needed = set()
    pending = [name for name, transform in transforms.items() if transform.unique_name == label]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += [producers[collection] for collection in transforms[name].inputs.values()]

    assert not any(_has_side_inputs(transforms[name]) for name in needed)

    def prune_subtree(name: str) -> bool:
        """Delete the unneeded transforms under `name`, and return whether `name` remains."""
        children = transforms[name].subtransforms
        children[:] = [child for child in children if prune_subtree(child)]
        if children or name in needed:
            return True
        del transforms[name]
        return False

    for root in graph.root_transform_ids:
        prune_subtree(root)


def _has_side_inputs(transform: beam_runner_api_pb2.PTransform) -> bool:
    is_par_do = transform.spec.urn == common_urns.primitives.PAR_DO.urn
    return is_par_do and len(transform.inputs) > 1
