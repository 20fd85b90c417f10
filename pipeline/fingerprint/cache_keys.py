"""Cache keys: a node's id is a hash of its settings, its inputs' ids and its code."""

import functools
import hashlib
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from augreg.components.datasets.indexing import DatasetIndex, index_dataset
from augreg.pipeline.fingerprint.revisions import (
    GRAPH_MODULE,
    INITIAL_VERSION,
    STEPS,
    get_code_units,
    get_code_versions,
)
from augreg.pipeline.storage.remote_inputs import update_source
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError
from augreg.schemas.parts.weights import fetch_weights
from augreg.schemas.records.cell import Cell
from augreg.schemas.records.dataset_summary import DatasetSummary
from augreg.schemas.records.node_specs import (
    CELL_SPECS,
    DATA_SPECS,
    CellKeyContext,
    Context,
    DataKeyContext,
    KeyValues,
    NodeSpec,
)
from augreg.schemas.records.results import CellNodeIds, DataNodeIds
from augreg.schemas.records.similarity import EMBEDDINGS, SimilarityConfig, SkipReason
from augreg.schemas.records.steps import Step, make_node_id
from augreg.schemas.records.training_config import Metric, PluginConfig, scale_to_longer_side
from augreg.schemas.source_hash import read_module
from augreg.schemas.study.config import Study
from augreg.schemas.study.grid import (
    check_against_data,
    expand_grid,
    list_one_cell_per_configuration,
    make_final_cell,
)
from augreg.schemas.study.linear_probe import get_extractions
from augreg.schemas.study.plugin_resolver import PluginResolver
from augreg.schemas.study.similarity import (
    has_small_images,
    is_grouping_requested,
    make_similarity_config,
)
from augreg.schemas.study.study_record import StudyRecord


def resolve_study(
    study: Study,
    workspace: Workspace,
    *,
    extra_rounds: int = 0,
    may_download: bool = False,
) -> StudyRecord:
    """Index and validate the data of `study`, and compute the id of every node.

    Args:
        study: The study.
        workspace: Holds the cache of the data set's index. It is created if necessary.
        extra_rounds: The number of seeds to add to those of the study.
        may_download: Whether to fetch the weights that only the similarity groups need, and to omit
            those groups if that fails. Otherwise the weights are assumed to be available.

    Raises:
        InputError: The data is invalid or does not suit the grid, or a plugin is missing.
    """
    workspace.create()
    builder = _KeyBuilder(study)
    configurations = list_one_cell_per_configuration(study)
    # Report a missing plugin before the data set is indexed, which is slow.
    for cell in configurations:
        builder.hash_plugins(cell.training.plugins)
    if not extra_rounds:  # added seeds are for the data that the run started with
        update_source(study.data.source)
    dataset_index = _index_at_input_size(study, configurations, workspace)
    data = dataset_index.summary
    default_metric: Metric = "balanced_accuracy" if data.is_imbalanced else "accuracy"
    metric = study.evaluation.metric or default_metric
    cells = expand_grid(study, metric, has_own_test=data.has_own_test, extra_rounds=extra_rounds)
    check_against_data(cells, data)

    similarity, skip_reason = _resolve_similarity(study, configurations, data, may_download)
    data_ids, context = builder.compute_data_ids(data, similarity)
    cell_ids = tuple(builder.compute_cell_ids(cell, context) for cell in cells)
    first_cells = {cell.configuration: cell for cell in reversed(cells)}.values()
    final_cells = [make_final_cell(cell, data.has_own_test) for cell in first_cells]
    distinct_final_cells = {cell.id: cell for cell in final_cells}.values()
    evaluator_ids = [(planned.cell.id, planned.evaluator) for planned in cell_ids]
    version_hash = compute_digest(evaluator_ids, study.evaluation.dump_non_defaults())
    return StudyRecord(
        version=f"{study.name}@{version_hash[:8]}",
        study=study,
        data=data,
        manifest=str(dataset_index.manifest.relative_to(workspace.root)),
        metric=metric,
        code=builder.code_versions,
        nodes=data_ids,
        cells=cell_ids,
        finals=tuple(builder.compute_cell_ids(cell, context) for cell in distinct_final_cells),
        extra_rounds=extra_rounds,
        feature_cache_keys=builder.feature_cache_keys,
        similarity=similarity,
        similarity_skip_reason=skip_reason,
    )


def _resolve_similarity(
    study: Study, cells: Sequence[Cell], data: DatasetSummary, may_download: bool
) -> tuple[SimilarityConfig | None, SkipReason | None]:
    """Return the settings of the similarity groups, or the reason to skip them, or neither."""
    if not is_grouping_requested(study.data, cells):
        return None, None
    if has_small_images(data):
        return None, SkipReason.SMALL_IMAGES
    similarity = make_similarity_config(study.data, cells, data)
    weights = similarity.extraction.network.weights
    if may_download and weights and all(cell.training.network.weights != weights for cell in cells):
        try:
            fetch_weights(weights)
        except InputError:
            return None, SkipReason.WEIGHTS_UNAVAILABLE
    return similarity, None


def _index_at_input_size(study: Study, cells: Sequence[Cell], workspace: Workspace) -> DatasetIndex:
    """Index the data set, by default at the largest input size if all networks are pretrained."""
    dataset_index = index_dataset(study.data, workspace.cache)
    data = dataset_index.summary
    if study.data.image_size or not all(cell.training.network.weights for cell in cells):
        return dataset_index
    max_input_size = max(cell.training.image_size or 0 for cell in cells)
    longer_size = min(max_input_size, max(data.original_size))
    if longer_size <= max(data.preparation.shape[:2]):
        return dataset_index
    image_size = scale_to_longer_side(longer_size, *data.original_size)
    return index_dataset(study.data.model_copy(update={"image_size": image_size}), workspace.cache)


def find_changed_modules(record: StudyRecord) -> list[str]:
    """Return the code ids and modules whose installed version differs from that in `record`."""
    installed: dict[str, str] = {}
    for code_id in (GRAPH_MODULE, *record.code):
        if code_id in get_code_units() or code_id not in installed:
            installed |= get_code_versions(code_id, record.study.plugin_folder)
    return sorted(
        name
        for name in installed.keys() | record.code.keys()
        if installed.get(name, INITIAL_VERSION) != record.code.get(name, INITIAL_VERSION)
    )


def add_plugin_directory_to_path(study: Study) -> None:
    """Make the modules in the plugin directory of `study` importable."""
    if study.plugin_folder and study.plugin_folder not in sys.path:
        sys.path.insert(0, study.plugin_folder)


class _KeyBuilder:
    """Computes the node ids of one study, and collects the code versions that they depend on."""

    def __init__(self, study: Study) -> None:
        self._plugin_directory, self._resolver = study.plugin_folder, PluginResolver(study)
        self.code_versions: dict[str, str] = {}
        self.feature_cache_keys: dict[str, str] = {}
        self._get_code_hash = functools.cache(self._hash_code)
        self._get_plugin_hash = functools.cache(self._hash_plugin)
        self._get_content_hash = functools.cache(_hash_content)

    def compute_data_ids(
        self, data: DatasetSummary, similarity: SimilarityConfig | None
    ) -> tuple[DataNodeIds, DataKeyContext]:
        """Return the ids of the data set's nodes, and the context for `compute_cell_ids`."""
        context = DataKeyContext(
            data=data,
            graph_hash=self._get_code_hash(GRAPH_MODULE),
            hash_plugins=self.hash_plugins,
            ids={},
            similarity=similarity,
            extractions={EMBEDDINGS: similarity.extraction} if similarity else {},
        )
        return DataNodeIds(**self._compute_ids(DATA_SPECS, context)), context

    def compute_cell_ids(self, cell: Cell, data_context: DataKeyContext) -> CellNodeIds:
        """Return the ids of the nodes of `cell`."""
        context = CellKeyContext(
            data=data_context.data,
            graph_hash=data_context.graph_hash,
            hash_plugins=self.hash_plugins,
            ids=dict(data_context.ids),
            similarity=data_context.similarity,
            cell=cell,
            extractions=get_extractions(cell),
            training_revision=self._resolver.network(cell.network)[0].training_revision,
        )
        ids = self._compute_ids(CELL_SPECS, context)
        return CellNodeIds(cell=cell, exports_on_demand=cell.is_scored_on_features, **ids)

    def hash_plugins(self, plugins: Sequence[PluginConfig]) -> list[str]:
        """Return the hashes of the code of `plugins`, then those of the files that they read."""
        paths = [Path(plugin.options[name]) for plugin in plugins for name in plugin.files]
        code_hashes = [self._get_plugin_hash(plugin.path) for plugin in plugins]
        return [*code_hashes, *map(self._get_content_hash, paths)]

    def _compute_ids(self, specs: Iterable[NodeSpec[Context]], context: Context) -> dict[str, Any]:
        """Add the ids of `specs` to `context.ids`, and return them by record field."""
        ids: dict[str, Any] = {}
        for spec in specs:
            key = spec.get_key(context)
            if isinstance(key, dict):
                ids[spec.record_field] = {name: self._make_id(spec, key[name]) for name in key}
            else:
                ids[spec.record_field] = None if key is None else self._make_id(spec, key)
            context.ids[spec.step] = ids[spec.record_field]
        for name, extraction in context.extractions.items():
            self.feature_cache_keys[context.ids[Step.FEATURE_EXTRACTOR][name]] = compute_digest(
                context.data.preparation.shape,
                extraction.dump_non_defaults(),
                self.hash_plugins([extraction.network, *extraction.augmentation]),
                self._get_code_hash(STEPS[Step.FEATURE_EXTRACTOR].id),
            )
        return ids

    def _make_id(self, spec: NodeSpec[Any], key: KeyValues) -> str:
        code_hashes = [self._get_code_hash(spec.code.id)] if spec.code else []
        return make_node_id(spec.step, *key, *code_hashes)

    def _hash_code(self, code_id: str) -> str:
        versions = get_code_versions(code_id, self._plugin_directory)
        self.code_versions.update(versions)
        return compute_digest(
            {name: version for name, version in versions.items() if version != INITIAL_VERSION}
        )

    def _hash_plugin(self, path: str) -> str:
        name, _, member = path.partition(":")
        if name in get_code_units():
            return self._get_code_hash(name)
        module = read_module(name, self._plugin_directory)
        if not module:
            raise InputError(
                f"{path}: there is no module '{name}' beside the study file or among the "
                "installed packages."
            )
        if not module.may_define(member):
            raise InputError(f"{path}: {module.path} does not define '{member}'.")
        return self._get_code_hash(name)


def _hash_content(path: Path) -> str:
    """Hash a file, or the names and contents of all files under a directory."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    hashes = {}
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as stream:
            hashes[str(file.relative_to(path))] = hashlib.file_digest(stream, "sha256").hexdigest()
    return compute_digest(hashes)
