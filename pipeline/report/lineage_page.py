"""The data of the lineage page: every node of a study, finished or not, and lists of its files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.analysis.publications import Publication, PushState
from augreg.pipeline.fingerprint.dag import list_cell_nodes, list_data_nodes
from augreg.pipeline.formatting.configurations import describe_techniques
from augreg.pipeline.formatting.units import format_count
from augreg.pipeline.formatting.values import describe_node
from augreg.pipeline.report.charts import describe_setting
from augreg.pipeline.report.push_nodes import describe_push_nodes
from augreg.pipeline.report.urls import get_cell_filename, get_file_list_filename, get_push_anchor
from augreg.pipeline.storage import lineage
from augreg.pipeline.storage.lineage import LineageNode
from augreg.pipeline.storage.metadata_store import find_calibration_nodes, get_planned_node
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas import feature_keys
from augreg.schemas.records.results import CellNodeIds
from augreg.schemas.records.steps import Step, parse_cache_key, parse_step

Link = dict[str, str | None]
_SPLIT_TITLES = {"train": "Trained on", "validation": "Validated on", "test": "Tested on"}


def build_lineage_graph(
    results: StudyResults, publications: Sequence[Publication] = ()
) -> dict[str, Any]:
    """Return the JSON data of lineage.js.

    Returns:
        Under `steps`, the description of each node. Under `cells`, the node id to select for each
        cell id: the first node that failed, or else the Trainer. Under `start`, the node id to
        select by default: the served version, if there is one.
    """
    graph = _LineageGraph(results, publications)
    steps = [*graph.describe_nodes(), *describe_push_nodes(results, publications)]
    node_ids = {step["node"] for step in steps}
    for step in steps:  # a pushed model, or the evaluations behind it, may be of another version
        step["parents"] = [parent for parent in step["parents"] if parent in node_ids]
    _make_captions_unique(steps)
    served = (item.push for item in publications if item.state is PushState.SERVED)
    start = next(map(get_push_anchor, served), steps[0]["node"])
    return {"steps": steps, "cells": graph.get_entry_points(), "start": start}


def iter_image_lists(results: StudyResults) -> Iterator[tuple[str, str, dict[str, list[str]]]]:
    """Yield the file name, title and lists of the source files' page, and of each subset's page."""
    if files := lineage.list_source_files(results):
        yield get_file_list_filename(results.record.nodes.examples), "Source files", {"Read": files}
    cells_by_subset = {planned.subset: planned for planned in _list_displayed_cells(results)}
    for node_id, planned in cells_by_subset.items():
        if node_id in results.finished:
            lists = {
                _SPLIT_TITLES.get(split, split.capitalize()): names
                for split, names in lineage.list_subset_images(results, node_id).items()
            }
            yield get_file_list_filename(node_id), f"Subset: {_format_subset_name(planned)}", lists


class _LineageGraph:
    """Combines the study's DAG with the executions that ML Metadata has for it."""

    def __init__(self, results: StudyResults, publications: Sequence[Publication]) -> None:
        record, cells = results.record, _list_displayed_cells(results)
        self._results, self._analysis = results, StudyAnalysis(results)
        self._push_states: dict[str, set[PushState]] = defaultdict(set)  # by Trainer
        for publication in publications:
            if publication.planned:
                self._push_states[publication.planned.trainer].add(publication.state)
        self._cell_ids_with_pages = {row.cell for row in results.rows}
        self._executions = {node.node: node for node in lineage.list_upstream_nodes(results, cells)}
        self._cells_by_node: dict[str, list[CellNodeIds]] = defaultdict(list)
        nodes = list_data_nodes(record)
        for planned in cells:
            nodes += list_cell_nodes(record, planned)
            for node_id in planned.all_ids:
                self._cells_by_node[node_id].append(planned)
        for node_id in find_calibration_nodes(results.finished, self._cells_by_node):
            [output] = results.finished[node_id].values()
            self._cells_by_node[node_id] = self._cells_by_node[get_planned_node(output.properties)]
        # ML Metadata has the parents only of finished nodes.
        self._planned_parents = {node.id: node.upstream_ids for node in nodes}
        subset_ids = {planned.subset for planned in cells} & results.finished.keys()
        self._models_by_subset = lineage.find_models_by_subset(results, subset_ids)
        is_complete = self._planned_parents.keys() <= results.finished.keys()
        self._failures = {} if is_complete else results.store.read_failures(results.finished)

    def get_entry_points(self) -> dict[str, str]:
        """Return the node id to select for each cell id."""
        failed_ids = self._failures.keys() - self._results.finished.keys()
        entry_points = {}
        for planned in self._results.record.cells:
            node_ids = self._results.record.nodes.in_order + planned.in_order
            failed = (node_id for node_id in node_ids if node_id in failed_ids)
            entry_points[planned.cell.id] = next(failed, planned.trainer)
        return entry_points

    def describe_nodes(self) -> Iterator[dict[str, Any]]:
        """Yield the description of each planned or executed node."""
        for node_id in self._planned_parents | self._executions:
            execution = self._executions.get(node_id)
            state = "failed" if node_id in self._failures else "pending"
            if execution and node_id in self._results.finished:
                state = "reused" if execution.reused else "computed"
            yield {
                "node": node_id,
                "component": parse_step(node_id).value,
                "parents": execution.parents if execution else self._planned_parents[node_id],
                "state": state,
                "mark": self._get_mark(node_id, state, execution),
                "isShared": node_id in self._results.record.nodes.in_order,
                "caption": self._format_caption(node_id),
                "lists": list(self._iter_link_lists(node_id)),
                "details": list(self._format_details(node_id, state, execution).items()),
            }

    def _get_mark(self, node_id: str, state: str, execution: LineageNode | None) -> str | None:
        """Return the word that a node's box highlights: a fault, or else its model's push state."""
        if state == "failed":
            return state
        if execution and execution.facts.get("diverged"):
            return "diverged"
        return next((item for item in PushState if item in self._push_states[node_id]), None)

    def _format_caption(self, node_id: str) -> str:
        if node_id == self._results.record.nodes.examples:
            return f"from {self._results.record.data.layout}"
        if not (cells := self._cells_by_node.get(node_id)):
            is_embedding = node_id in self._results.record.nodes.embeddings.values()
            return "for the similarity groups" if is_embedding else ""
        step, cell = parse_step(node_id), cells[0].cell
        if step is Step.SUBSET_SAMPLER:
            model_count = len(self._models_by_subset.get(node_id, ()))
            return f"{_format_subset_name(cells[0])}: {format_count(model_count, 'model')}"
        if step is Step.FEATURE_EXTRACTOR:
            return (
                f"{_describe_extraction(cells[0], node_id)}, for {format_count(len(cells), 'cell')}"
            )
        configuration = Configuration.from_cell(cell)
        setting = describe_setting(self._analysis, configuration.factors)
        text = f"{setting}, {describe_techniques(configuration)}"
        if step is Step.EXPORTER and node_id != cells[0].exporter:
            return f"calibrated: {text}"
        if cell.id not in self._cell_ids_with_pages:
            return f"final model: {text}"
        fold = "" if cell.fold is None else f", fold {cell.fold}"
        suffix = f", and {format_count(len(cells) - 1, 'more cell')}" if len(cells) > 1 else ""
        return f"{text}, seed {cell.seed}{fold}{suffix}"

    def _iter_link_lists(self, node_id: str) -> Iterator[tuple[str, list[Link]]]:
        """Yield the title and the links of each list in the node's panel."""
        step, cells = parse_step(node_id), self._cells_by_node.get(node_id, [])
        finished = self._results.finished
        if node_id == self._results.record.nodes.examples and lineage.list_source_files(
            self._results
        ):
            yield (
                "Files",
                [{"text": "Every file that was read", "href": get_file_list_filename(node_id)}],
            )
        if cells and step is not Step.SUBSET_SAMPLER:
            title = "Cells" if len(cells) > 1 else "Cell"
            yield title, [self._make_cell_link(planned.cell.id) for planned in cells]
        if cells and step is not Step.FEATURE_EXTRACTOR and cells[0].subset in finished:
            text = f"Every image of its subset: {_format_subset_name(cells[0])}"
            yield "Images", [{"text": text, "href": get_file_list_filename(cells[0].subset)}]
        if models := self._models_by_subset.get(node_id):
            links: list[Link] = [
                {"text": self._cells_by_node[trainer_id][0].cell.id, "href": f"#{trainer_id}"}
                if trainer_id in self._cells_by_node
                else {"text": f"{cell_id}, of another study or version", "href": None}
                for trainer_id, cell_id in models.items()
            ]
            yield "Every model trained on it", links

    def _make_cell_link(self, cell_id: str) -> Link:
        has_page = cell_id in self._cell_ids_with_pages
        return {"text": cell_id, "href": quote(get_cell_filename(cell_id)) if has_page else None}

    def _format_details(
        self, node_id: str, state: str, execution: LineageNode | None
    ) -> dict[str, str]:
        state_texts = {
            "failed": f"failed: {self._failures.get(node_id)}",
            "pending": "not finished",
            "reused": "reused from an earlier run",
            "computed": "computed in the latest run",
        }
        details = {"state": state_texts[state], "cache key": parse_cache_key(node_id)}
        if execution:
            details["code version"] = execution.code or ""
            details["ML Metadata execution"] = str(execution.execution)
            # The link lists name all cells and files, where the execution has only the first.
            details |= {
                name.replace("_", " "): value
                for name, value in describe_node(execution).items()
                if name not in ("cell", "source_files")
            }
        return details


def _make_captions_unique(steps: list[dict[str, Any]]) -> None:
    """Append the start of the cache key to the captions of boxes that have the same text."""
    counts = Counter((step["component"], step["caption"]) for step in steps)
    for step in steps:
        if counts[step["component"], step["caption"]] > 1:
            step["caption"] += f" [{parse_cache_key(step['node'])[:6]}]"


def _describe_extraction(planned: CellNodeIds, node_id: str) -> str:
    """Name the network of the FeatureExtractor `node_id`, and the images that it is given."""
    cell = planned.cell
    inputs = {
        feature_keys.PLAIN_FEATURES: "plain images",
        feature_keys.AUGMENTED_FEATURES: f"{cell.augmentation} augmentation",
        feature_keys.TTA_FEATURES: "TTA views",
    }
    name = next(name for name, other_id in planned.features.items() if other_id == node_id)
    size = f" at {cell.image_size} pixels" if cell.image_size else ""
    return f"{cell.network}{size}, {inputs.get(name, name)}"


def _list_displayed_cells(results: StudyResults) -> list[CellNodeIds]:
    """Return the study's cells, and each trained final model that is not one of them."""
    cells = results.record.cells
    other_ids = results.finished.keys() - {planned.trainer for planned in cells}
    return [*cells, *(final for final in results.record.finals if final.trainer in other_ids)]


def _format_subset_name(planned: CellNodeIds) -> str:
    subset = planned.cell.subset
    phrases = [f"{subset.percent:g}%"]
    if subset.fold:
        phrases.append(f"seed {subset.fold.seed}, fold {subset.fold.index}")
    elif subset.percent < 100 or subset.sampling == "bootstrap":
        phrases.append(f"seed {subset.seed}")
    elif subset.pools_test_split:
        phrases.append("with the held-out images")
    if subset.validation_share:
        phrases.append(f"{100 * subset.validation_share:g}% for validation")
    return ", ".join(phrases)
