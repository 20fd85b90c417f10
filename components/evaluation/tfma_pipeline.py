"""Runs TFMA on stored predictions, with every slice crossed with the evaluation mode."""

import functools
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_model_analysis as tfma
from google.protobuf import json_format
from tensorflow_model_analysis.proto import config_pb2
from tensorflow_model_analysis.view import util as view_util
from tensorflow_model_analysis.writers import metrics_plots_and_validations_writer as writer

from augreg.components.compat.beam import build_reusable_runner, is_in_process_runner
from augreg.components.evaluation.metrics import ClassificationScores
from augreg.schemas import feature_keys
from augreg.schemas.records.results import PREDICTIONS_FILE
from augreg.schemas.records.slices import is_metric_defined

_ROWS_PER_EXTRACT = 2048

Extract = dict[str, Any]


class _Job(NamedTuple):
    directory: Path  # contains the predictions, and receives TFMA's files
    eval_modes: list[str]
    superclass_of: tuple[str, ...]


# The input of the Beam graph that all cells in this process reuse.
_current_job: ContextVar[_Job] = ContextVar("job")


def build_eval_config(
    *, superclasses: bool, gate: tuple[str, str, float] | None
) -> config_pb2.EvalConfig:
    """Return the TFMA configuration of the metrics and the slices.

    Args:
        superclasses: Whether to slice by superclass, in addition to class and brightness.
        gate: The metric, the evaluation mode and the minimum score for a blessing, if any.
    """
    slice_keys = [[], ["class"], [feature_keys.BRIGHTNESS]]
    if superclasses:
        slice_keys.append([feature_keys.SUPERCLASS])
    metric = config_pb2.MetricConfig(
        class_name=ClassificationScores.__name__, module=ClassificationScores.__module__
    )
    if gate:
        name, eval_mode, min_score = gate
        metric.config = json.dumps({"name": name})
        threshold = metric.per_slice_thresholds.add()
        threshold.slicing_specs.add(feature_values={feature_keys.VIEW: eval_mode})
        threshold.threshold.value_threshold.lower_bound.value = min_score
    return config_pb2.EvalConfig(
        model_specs=[
            config_pb2.ModelSpec(label_key=feature_keys.LABEL_ID, prediction_key="probabilities")
        ],
        slicing_specs=[
            config_pb2.SlicingSpec(feature_keys=[feature_keys.VIEW, *keys]) for keys in slice_keys
        ],
        metrics_specs=[config_pb2.MetricsSpec(metrics=[metric])],
    )


def _iter_extracts(job: _Job) -> Iterator[Extract]:
    """Yield a row per image and evaluation mode, in batches whose rows share all slices."""
    with np.load(job.directory / PREDICTIONS_FILE) as arrays:
        classes, labels = arrays["classes"], arrays["labels"]
        buckets = arrays[feature_keys.BRIGHTNESS]
        predictions = {name: arrays[name] for name in job.eval_modes}
    for label, bucket in np.unique(np.stack([labels, buckets], 1), axis=0):
        indices = np.flatnonzero((labels == label) & (buckets == bucket))
        slice_values = {
            "class": classes[label],
            feature_keys.BRIGHTNESS: feature_keys.BRIGHTNESS_BUCKETS[bucket],
            feature_keys.SUPERCLASS: job.superclass_of[label] if job.superclass_of else "",
        }
        for rows in np.split(indices, range(_ROWS_PER_EXTRACT, len(indices), _ROWS_PER_EXTRACT)):
            for eval_mode, probabilities in predictions.items():
                values = slice_values | {feature_keys.VIEW: eval_mode}
                yield {
                    tfma.FEATURES_KEY: {
                        key: np.array([value.encode()]) for key, value in values.items()
                    },
                    tfma.LABELS_KEY: labels[rows],
                    tfma.PREDICTIONS_KEY: probabilities[rows],
                }


def _serialize_slice(slice_result: tuple[Any, dict[Any, Any]]) -> tuple[str, bytes]:
    """Return the file name and TFMA's serialization of a slice's metrics or of its plots."""
    key, values = slice_result
    if isinstance(next(iter(values)), tfma.metrics.PlotKey):
        proto = writer.convert_slice_plots_to_proto(slice_result, None)
        return tfma.PLOTS_KEY, proto.SerializeToString()
    defined_metrics = {
        name: value for name, value in values.items() if is_metric_defined(name.name, dict(key))
    }
    proto = writer.convert_slice_metrics_to_proto((key, defined_metrics), None)
    return tfma.METRICS_KEY, proto.SerializeToString()


def _write_records(named_records: tuple[str, Iterable[bytes]], get_job: Callable[[], _Job]) -> None:
    name, records = named_records
    with tf.io.TFRecordWriter(str(get_job().directory / f"{name}-00000-of-00001.tfrecord")) as file:
        for record in sorted(records):
            file.write(record)


def _build_evaluation_stage(
    pipeline: beam.Pipeline, config: config_pb2.EvalConfig, get_job: Callable[[], _Job]
) -> dict[str, beam.PCollection]:
    evaluation: dict[str, beam.PCollection] = (
        pipeline
        # Rows given to Create would be pickled and compressed, which takes longer than TFMA.
        | beam.Impulse()
        | beam.FlatMap(lambda _: _iter_extracts(get_job()))
        | tfma.ExtractAndEvaluate(
            extractors=[tfma.extractors.SliceKeyExtractor(eval_config=config, materialize=False)],
            evaluators=tfma.default_evaluators(eval_config=config),
        )
    )
    return evaluation


def _build_writer_stage(
    pipeline: beam.Pipeline, config: config_pb2.EvalConfig, get_job: Callable[[], _Job]
) -> beam.PCollection:
    """Evaluate, and write the metrics and plots in TFMA's format.

    TFMA's five file sinks would be most of the graph, whose size dominates Beam's run time.
    """
    evaluation = _build_evaluation_stage(pipeline, config, get_job)
    return (
        [evaluation[tfma.METRICS_KEY], evaluation[tfma.PLOTS_KEY]]
        | beam.Flatten()
        | beam.Map(_serialize_slice)
        | beam.GroupByKey()
        | beam.Map(_write_records, get_job)
    )


def _get_current_job() -> _Job:
    return _current_job.get()


@functools.cache
def _get_reusable_runner(serialized_config: bytes) -> Callable[[], None]:
    config = config_pb2.EvalConfig.FromString(serialized_config)
    return build_reusable_runner(
        lambda pipeline: _build_writer_stage(pipeline, config, _get_current_job)
    )


def run_analysis(
    pipeline: beam.Pipeline,
    directory: Path,
    config: config_pb2.EvalConfig,
    *,
    views: list[str],
    superclass_of: tuple[str, ...],
) -> tfma.EvalResult:
    """Compute the metrics of every slice, and return them as TFMA loads them.

    Args:
        pipeline: An empty Beam pipeline, which determines the runner.
        directory: Contains predictions.npz, and receives TFMA's files.
        config: The result of `build_eval_config`.
        views: The evaluation modes to read from predictions.npz.
        superclass_of: The superclass of each label id, or empty.
    """
    job = _Job(directory, views, superclass_of)
    if config.metrics_specs[0].metrics[0].per_slice_thresholds:
        with pipeline:
            writers = tfma.default_writers(str(directory), eval_config=config)
            evaluation = _build_evaluation_stage(pipeline, config, lambda: job)
            _ = evaluation | tfma.WriteResults(writers=writers)
        return tfma.load_eval_result(str(directory))
    if is_in_process_runner(pipeline):
        shutil.rmtree(pipeline.local_tempdir)  # Beam removes it only when the pipeline runs
        _current_job.set(job)
        _get_reusable_runner(config.SerializeToString())()
    else:
        with pipeline:
            _build_writer_stage(pipeline, config, lambda: job)
    eval_run = config_pb2.EvalRun(eval_config=config, version=tfma.VERSION_STRING)
    (directory / "eval_config.json").write_text(json_format.MessageToJson(eval_run))
    return tfma.load_eval_result(str(directory))


def get_slice_metrics(result: tfma.EvalResult) -> list[dict[str, Any]]:
    """Return each slice's feature values and scalar metrics, as JSON-compatible values."""
    return [
        {
            "slice": dict(key),
            "metrics": {
                name: value.get("doubleValue", 0.0) for name, value in metrics[""][""].items()
            },
        }
        for key, metrics in sorted(result.slicing_metrics)
    ]


def get_widget_data(result: tfma.EvalResult, eval_modes: list[str]) -> dict[str, Any]:
    """Return the `data` and `config` of TFMA's slicing widget, and of a plot for each mode."""
    slices = [
        {"slice": tfma.slicer.stringify_slice_key(key), "metrics": metrics}
        for key, metrics in sorted(result.slicing_metrics)
    ]
    plots = {}
    for eval_mode in eval_modes:
        spec = tfma.slicer.SingleSliceSpec(features=[(feature_keys.VIEW, eval_mode)])
        data, config = view_util.get_plot_data_and_config(result.plots, spec)
        plots[eval_mode] = {"data": data, "config": config}
    config = view_util.get_slicing_config(result.config, "example_count")
    return {"slicing": {"data": slices, "config": config}, "plots": plots}
