"""Publishes a model through TFX's Pusher, if it passes the checks and TFMA blesses it."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from augreg.components.remote.client import Client
from augreg.pipeline.deployment.final_model import (
    SelectedModel,
    build_model,
    create_model_executor,
    select_model,
)
from augreg.pipeline.deployment.push_checks import check_model, check_study
from augreg.pipeline.deployment.version_record import (
    build_version_record,
    load_test_array,
    locate_study_images,
)
from augreg.pipeline.execution import messages
from augreg.pipeline.execution.executor import Executor
from augreg.pipeline.execution.pool import Listener
from augreg.pipeline.execution.run import ignore_event
from augreg.pipeline.storage.pushes import record_refusal
from augreg.pipeline.storage.remote_inputs import try_update_source
from augreg.pipeline.storage.workspace import WorkspaceLike, resolve_local_path
from augreg.pipeline.warnings import warn
from augreg.schemas.errors import InputError
from augreg.schemas.records.pushed_version import (
    REFUSALS_PROPERTY,
    WARNING_PROPERTY,
    PushRefusedError,
    PushRequest,
    Refusal,
    RefusalCode,
)
from augreg.schemas.records.results import METRIC_NAMES
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.urls import is_bucket_url, is_url, register_url

# TFMA's bound is inclusive, and a model must strictly exceed the majority-class baseline.
_THRESHOLD_EPSILON = 1e-6


def push(
    cell: str,
    destination: str | Path,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    *,
    threshold: float | None = None,
    force: bool = False,
    study: str | None = None,
    on_pass: Callable[[str], None] = ignore_event,
    listener: Listener = ignore_event,
) -> Path | str:
    """Publish a model as a new version in TensorFlow Serving's directory layout.

    Args:
        cell: A cell's id, or `best` for the recommended configuration on all the images,
            which is trained first if necessary.
        destination: The directory, or the s3:// or gs:// URL, that holds the numbered versions.
        workspace: The workspace, or its directory.
        threshold: The minimum score in the study's metric, from 0 to 1. By default the model must
            beat the majority-class baseline.
        force: Whether to push even if the model is worse than the served version or has other
            classes, the data changed, cells are unfinished, or it scores far below its estimate.
            `threshold` still applies.
        study: The study to search. The default is all studies, or for `best` the latest run.
        on_pass: Called after a push with one message per overridden refusal, and then one with
            the score and the threshold.
        listener: Called with each task and its events while a final model is built.

    Returns:
        The directory of the new version, or its URL as a string.

    Raises:
        PushRefusedError: If a check refused the model. Its `codes` are the reasons.
        InputError: If `cell` has no usable model, or `destination` is not a writable directory
            or an accessible bucket.
        RunError: If a worker failed, or the final model diverged or learned nothing.
    """
    directory = _resolve_destination(destination)
    model = select_model(cell, workspace, study)
    try_update_source(model.results.record.study.data.source)
    study_refusals = check_study(model)
    if not force and not model.is_built:
        _refuse_before_gate(model, directory, study_refusals + check_model(model, directory))
    with create_model_executor(model, listener) as executor:
        model = build_model(model, executor)
        refusals = study_refusals + check_model(model, directory)
        if not force:
            _refuse_before_gate(model, directory, refusals)
        overridden = tuple(refusal.code.value for refusal in refusals)
        record = build_version_record(model).model_copy(update={"overridden": overridden})
        request = PushRequest(
            directory=str(directory), record=record, force=force, images=locate_study_images(model)
        )
        version, summary = _run_pusher(model, request, threshold, executor)
    for refusal in refusals:
        on_pass(f"Overridden by --force: {refusal.message}")
    on_pass(f"Pushed {record.cell}: {summary}")
    return version


def _resolve_destination(destination: str | Path) -> Path | str:
    if is_url(destination):
        url = register_url(str(destination))
        if not is_bucket_url(url):
            raise InputError("destination: pass a directory, or an s3:// or gs:// URL.")
        Client(url).list_objects()  # reports wrong credentials before a final model is trained
        return url
    directory = resolve_local_path(destination, "destination")
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    if not existing_path.is_dir():
        raise InputError(f"destination: {existing_path} is a file. Pass a directory.")
    if not os.access(existing_path, os.W_OK):
        raise InputError(f"destination: {existing_path} is not writable.")
    return directory


def _refuse_before_gate(
    model: SelectedModel, directory: Path | str, refusals: list[Refusal]
) -> None:
    """Record `refusals` in ML Metadata and raise them, if there are any."""
    if refusals:
        record = build_version_record(model)
        request = PushRequest(directory=str(directory), record=record, force=False)
        record_refusal(model.results.store, model.cell_nodes.exporter, request, refusals)
        raise PushRefusedError(refusals)


def _raise_refusals(refusals: list[Refusal]) -> None:
    if refusals:
        raise PushRefusedError(refusals)


def _run_pusher(
    model: SelectedModel, request: PushRequest, threshold: float | None, executor: Executor
) -> tuple[Path | str, str]:
    """Run the Gate and the Pusher. Return the new version, and a sentence with its score."""
    record, store = model.results.record, model.results.store
    class_counts = np.bincount(load_test_array(model, "labels")).tolist()
    baseline = record.data.compute_majority_class_score(record.metric, class_counts)
    min_score = baseline + _THRESHOLD_EPSILON if threshold is None else threshold
    gate_config = record.metric, model.results.view, min_score
    task = messages.Push(
        model.cell_nodes, tuple(model.scoring_cells), gate_config, request, model.calibration
    )
    store.relocate()
    outputs = store.get_outputs(executor.run_or_raise(task).node)
    assert outputs
    subject = "its" if model.scoring_cells == [model.cell_nodes] else "its configuration's held-out"
    relation = "more than the best constant answer," if threshold is None else "at least"
    summary = (
        f"{subject} {METRIC_NAMES[record.metric]} is {request.record.score:.4f}, and it needs "
        f"{relation} {min_score:.4f}."
    )
    properties = outputs["pushed_model"].properties
    refusals = json.loads(properties.get(REFUSALS_PROPERTY, "[]"))
    _raise_refusals([Refusal(RefusalCode(code), message) for code, message in refusals])
    if not properties["pushed"]:
        raise PushRefusedError([Refusal(RefusalCode.BELOW_THRESHOLD, summary)])
    if warning := properties.get(WARNING_PROPERTY):
        warn(warning)
    version = properties["pushed_destination"]
    return version if is_url(version) else Path(version), summary
