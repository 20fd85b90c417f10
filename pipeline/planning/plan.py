"""Builds a study's plan: which cells are done, which will run, why, and at what cost."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Literal

from pydantic import Field

from augreg.components.datasets.download import DOWNLOADS
from augreg.models.hardware import list_visible_gpus
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.formatting.sensitivity import describe_sensitivity
from augreg.pipeline.planning.cache_status import CacheStatus, PreviousRuns
from augreg.pipeline.planning.cached_features import count_cached_images
from augreg.pipeline.planning.cost_model import Estimator, list_extractions
from augreg.pipeline.planning.cpu_benchmark import measure_macs_per_core_second
from augreg.pipeline.planning.workload import Extraction, WorkloadModel
from augreg.pipeline.storage.metadata_store import Store
from augreg.pipeline.storage.study_versions import is_same_study, list_readable_versions
from augreg.pipeline.storage.workspace import Workspace, WorkspaceLike, to_workspace
from augreg.schemas.base import FrozenModel
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.workspace_manifest import DEFAULT_WORKSPACE
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.linear_probe import get_extractions
from augreg.schemas.study.similarity import select_embedding_cell
from augreg.schemas.study.study_record import StudyRecord

_CIFAR_SHAPE = (32, 32, 3)


class CellPlan(FrozenModel):
    """The state of one cell, and the estimated cost of finishing it.

    Attributes:
        cell: The cell's id.
        state: How much of the cell the workspace already holds.
        reason: Why it will run, if that is known.
        outdated: Whether it finished before with these settings, but on other data or code.
        seconds: The wall time that it adds to the run.
        bytes: The size of its remaining artifacts.
    """

    cell: str
    state: Literal["done", "partial", "new"]
    reason: str | None = None
    outdated: bool = False
    seconds: float = 0.0
    bytes: int = 0


class DataPlan(FrozenModel):
    """The size of a study's dataset.

    Attributes:
        classes: The class names. Empty until a built-in dataset is downloaded.
        images: The number of images in all splits.
        own_test_images: The number of images in the user's test split, or 0 without one.
        notes: The diagnostics from indexing the dataset.
    """

    classes: tuple[str, ...]
    images: int
    own_test_images: int
    notes: tuple[str, ...] = ()


class Plan(FrozenModel):
    """The remaining work of a study.

    Attributes:
        study: The study's name.
        data: The size of its dataset.
        cells: One entry per cell, in the study's order.
        seconds: The estimated wall time of the run.
        round_seconds: The estimated wall time of one more seed of every configuration.
        bytes: The estimated size of the new artifacts.
        calibrated: Whether finished trainings in the workspace calibrated the times.
        sensitivity: A sentence with the smallest difference that the study can detect.
        summary: The dataset's summary, or None before a download. It is not serialized.
    """

    study: str
    data: DataPlan
    cells: tuple[CellPlan, ...]
    seconds: float
    round_seconds: float
    bytes: int
    calibrated: bool
    sensitivity: str
    summary: DatasetSummary | None = Field(default=None, exclude=True)


def plan(
    study: Study, workspace: WorkspaceLike = DEFAULT_WORKSPACE, *, jobs: int | None = None
) -> Plan:
    """Determine which cells of a study would run, without training.

    A remote `data.source` is mirrored. CIFAR is not downloaded.

    Args:
        study: The study, from `load_study`.
        workspace: The workspace, or its directory.
        jobs: The number of workers, which limits the GPUs in the estimate. The default is all.

    Returns:
        Each cell's state, with estimates of time and disk usage.

    Raises:
        InputError: If the study's data cannot be read or does not suit its settings, or the
            workspace cannot be opened.
    """
    workspace = to_workspace(workspace)
    download = DOWNLOADS.get(study.data.source)
    if download and not download.path.exists():
        return _plan_before_download(study, download.train_examples, download.test_examples)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(measure_macs_per_core_second)  # fills its cache while the data is indexed
        record = resolve_with_added_seeds(study, workspace)
    return plan_record(record, Store(workspace) if workspace.studies.exists() else None, jobs)


def resolve_with_added_seeds(
    study: Study, workspace: Workspace, *, may_download: bool = False
) -> StudyRecord:
    """Resolve `study`, with the seeds that a budget added to the same trainings on this data."""
    resolve = partial(resolve_study, study, workspace, may_download=may_download)
    record = resolve()
    versions = list_readable_versions(Store(workspace)) if workspace.studies.exists() else []
    for version in sorted(versions, key=lambda version: -version.cells):
        if version.study == study.name and version.cells > len(record.cells):
            old_record = version.load()
            if old_record.extra_rounds and _has_same_trainings(record, old_record):
                return resolve(extra_rounds=old_record.extra_rounds)
    return record


def plan_record(record: StudyRecord, store: Store | None, jobs: int | None) -> Plan:
    """Build the plan of a resolved study.

    Args:
        record: The resolved study.
        store: The workspace's store, or None if no study has run there.
        jobs: The number of workers, or None for one per GPU.
    """
    finished, data = store.read_finished_nodes() if store else {}, record.data
    is_unfinished = [any(node not in finished for node in nodes.in_order) for nodes in record.cells]
    previous_runs = PreviousRuns(record, store, finished) if store and any(is_unfinished) else None
    gpu_count = len(list_visible_gpus())
    estimator = Estimator(
        WorkloadModel(data.train_examples, data.test_examples, data.preparation.shape),
        previous_runs.timed_cells.values() if previous_runs else (),
        min(gpu_count, jobs or gpu_count),
    )
    cell_plans = []
    for cell_nodes, will_run in zip(record.cells, is_unfinished, strict=True):
        if not will_run:
            cell_plans.append(CellPlan(cell=cell_nodes.cell.id, state="done"))
        elif cell_nodes.trainer in finished:
            reason = "trained; needs evaluating with today's settings and code"
            if cell_nodes.evaluator in finished:
                reason = "evaluated; the output of an earlier step is missing"
            status = CacheStatus("partial", reason)
            cell_plans.append(_plan_cell(cell_nodes.cell, status, estimator, is_trained=True))
        else:
            status = previous_runs.get_cache_status(cell_nodes) if previous_runs else CacheStatus()
            cell_plans.append(_plan_cell(cell_nodes.cell, status, estimator))
    cells = [cell_nodes.cell for cell_nodes in record.cells]
    cached_counts: dict[str, int] = {}
    if store and previous_runs:
        root = store.workspace.root
        cached_counts = count_cached_images(record, previous_runs.records, finished, root)
    extractions = [
        extraction._replace(cached_count=cached_counts.get(node, 0))
        for node, extraction in _index_extractions(record).items()
        if node not in finished
    ]
    totals = _estimate_totals(
        cells,
        cell_plans,
        estimator,
        extractions,
        needs_ingestion=record.nodes.transform not in finished,
        needs_grouping=bool(record.nodes.grouper) and record.nodes.grouper not in finished,
    )
    return Plan(
        study=record.study.name,
        data=_build_data_plan(data),
        summary=data,
        sensitivity=describe_sensitivity(record.tested_counts, record.metric, _count_seeds(cells)),
        **totals,
    )


def _index_extractions(record: StudyRecord) -> dict[str, Extraction]:
    """Return the extractions of the cells and of the similarity groups, by node id."""
    cells = [cell_nodes.cell for cell_nodes in record.cells]
    return {
        node: Extraction(select_embedding_cell(cells, record.data), 1)
        for node in record.nodes.embeddings.values()
    } | {
        node: Extraction(cell_nodes.cell, get_extractions(cell_nodes.cell)[name].views)
        for cell_nodes in record.cells
        for name, node in cell_nodes.features.items()
    }


def _has_same_trainings(record: StudyRecord, old_record: StudyRecord) -> bool:
    """Return whether the studies differ at most in `evaluation` and in their file locations."""
    old_study, study = old_record.study, record.study
    data = old_study.data.model_copy(update={"source": study.data.source})
    old_study = old_study.model_copy(update={"data": data, "evaluation": study.evaluation})
    has_same_data = old_record.data.key == record.data.key
    return has_same_data and is_same_study(study, old_study, has_moved=True)


def _build_data_plan(data: DatasetSummary) -> DataPlan:
    return DataPlan(
        classes=data.classes,
        images=data.train_examples + data.test_examples,
        own_test_images=data.test_examples if data.has_own_test else 0,
        notes=data.notes,
    )


def _plan_before_download(study: Study, train_count: int, test_count: int) -> Plan:
    cells = expand_grid(study)
    estimator = Estimator(WorkloadModel(train_count, test_count, _CIFAR_SHAPE), (), 0)
    status = CacheStatus("new", f"{study.data.source} is not downloaded yet")
    cell_plans = [_plan_cell(cell, status, estimator) for cell in cells]
    extractions = list_extractions(cells)
    evaluated_count = train_count if study.data.folds else test_count
    return Plan(
        study=study.name,
        data=DataPlan(classes=(), images=train_count + test_count, own_test_images=test_count),
        sensitivity=describe_sensitivity([evaluated_count], "accuracy", _count_seeds(cells)),
        **_estimate_totals(cells, cell_plans, estimator, extractions, needs_ingestion=True),
    )


def _plan_cell(
    cell: Cell, status: CacheStatus, estimator: Estimator, *, is_trained: bool = False
) -> CellPlan:
    return CellPlan(
        cell=cell.id,
        seconds=round(estimator.estimate_cell_seconds(cell, is_trained=is_trained), 1),
        bytes=estimator.workload.estimate_cell_bytes(cell, is_trained=is_trained),
        **status._asdict(),
    )


def _estimate_totals(
    cells: list[Cell],
    cell_plans: list[CellPlan],
    estimator: Estimator,
    extractions: list[Extraction],
    *,
    needs_ingestion: bool,
    needs_grouping: bool = False,
) -> dict[str, Any]:
    """Return the `cells` field of a `Plan` and its cost fields."""
    unfinished_cells = [
        cell for cell, cell_plan in zip(cells, cell_plans, strict=True) if cell_plan.state != "done"
    ]
    replicate = {(cell.configuration, cell.fold): cell for cell in cells}.values()
    seconds = estimator.estimate_fixed_seconds(
        unfinished_cells, needs_ingestion=needs_ingestion, needs_grouping=needs_grouping
    )
    seconds += estimator.estimate_feature_seconds(extractions)
    workload = estimator.workload
    shared_bytes = workload.data_bytes if needs_ingestion else 0
    shared_bytes += sum(map(workload.estimate_feature_bytes, extractions))
    return {
        "cells": tuple(cell_plans),
        "seconds": round(seconds + sum(cell_plan.seconds for cell_plan in cell_plans), 1),
        "round_seconds": sum(map(estimator.estimate_cell_seconds, replicate)),
        "bytes": shared_bytes + sum(cell_plan.bytes for cell_plan in cell_plans),
        "calibrated": estimator.is_calibrated,
    }


def _count_seeds(cells: list[Cell]) -> int:
    """Return the minimum number of seeds over the configurations in `cells`."""
    return min(Counter(cell.configuration for cell in cells if not cell.fold).values())
