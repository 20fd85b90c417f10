"""Predicts how many images an extraction will find in the feature cache, without decoding any."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

from augreg.components.feature_cache import FeatureCache
from augreg.pipeline.storage.metadata_store import Outputs
from augreg.schemas.study.study_record import StudyRecord


def count_cached_images(
    record: StudyRecord,
    old_records: Iterable[StudyRecord],
    finished: dict[str, Outputs],
    workspace_directory: Path,
) -> dict[str, int]:
    """Return the number of cached images for each unfinished FeatureExtractor of `record`.

    The cache is keyed by stored pixels. These are equal if the source pixels and the preprocessing
    are, so this compares the manifests. It assumes the device and the libraries of earlier runs.

    Args:
        record: The study to run.
        old_records: Earlier versions of any study in the workspace.
        finished: The outputs of the finished nodes.
        workspace_directory: The workspace's root.
    """

    @functools.cache
    def read_digests(manifest: str) -> list[int]:
        # Imported lazily, since it would slow down every plan.
        from pyarrow import parquet

        with (
            contextlib.suppress(OSError, ValueError),
            (workspace_directory / manifest).open("rb") as file,
        ):
            return list(parquet.ParquetFile(file).read(["digest"])["digest"].to_pylist())
        return []

    extractions = [
        (old_record.manifest, finished[node]["extracted"].path)
        for old_record in old_records
        if old_record.data.preparation == record.data.preparation
        for node in old_record.feature_cache_keys.keys() & finished.keys()
    ]
    counts = {}
    for node in record.feature_cache_keys.keys() - finished.keys():
        cache = FeatureCache(workspace_directory, record.feature_cache_keys[node])
        manifests = {manifest for manifest, path in extractions if len(cache.read_hashes(path))}
        digests = set().union(*map(read_digests, manifests))
        hit_count = sum(map(digests.__contains__, read_digests(record.manifest))) if digests else 0
        counts[node] = hit_count + sum(len(cache.read_hashes(path)) for path in cache.list_shards())
    return counts
