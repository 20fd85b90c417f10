"""Reads TFDV's statistics and anomalies of a study's data, without importing TFDV."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0 import anomalies_pb2, statistics_pb2

from augreg.pipeline.storage.results import StudyResults
from augreg.schemas import feature_keys

_TOP_VALUE_COUNT = 3


@dataclass(frozen=True)
class SplitStatistics:
    """What the report shows of one split."""

    split: str | None  # None for all images, where folds or groups replace the splits
    example_count: int
    features: dict[str, str]  # a description by feature name
    anomalies: list[str] | None  # None until ExampleValidator has run


def read_split_statistics(results: StudyResults) -> list[SplitStatistics]:
    """Return the statistics of the splits that the study uses; none until StatisticsGen has run."""
    record, splits = results.record, (feature_keys.TRAIN, feature_keys.TEST)
    if record.nodes.statistics not in results.finished:
        return []
    if (record.study.data.folds or record.similarity) and not record.data.has_own_test:
        return [_pool_statistics(results, splits)]
    return [_pool_statistics(results, [split]) for split in splits]


def _pool_statistics(results: StudyResults, splits: Sequence[str]) -> SplitStatistics:
    nodes = results.record.nodes
    directory = results.finished[nodes.statistics]["statistics"].path
    paths = [directory / f"Split-{split}" / "FeatureStats.pb" for split in splits]
    datasets = [
        statistics_pb2.DatasetFeatureStatisticsList.FromString(path.read_bytes()).datasets[0]
        for path in paths
    ]
    feature_names = [
        feature_keys.LABEL,
        *([feature_keys.SUPERCLASS] if results.record.data.superclass_of else []),
        feature_keys.BRIGHTNESS,
        feature_keys.CONTENT,
    ]
    features = [feature for dataset in datasets for feature in dataset.features]
    descriptions = {
        name: _describe_feature([item for item in features if item.path.step[0] == name])
        for name in feature_names
    }
    anomalies = None
    if validation := results.finished.get(nodes.validator):
        paths = [validation["anomalies"].path / f"Split-{split}/SchemaDiff.pb" for split in splits]
        infos = (
            anomalies_pb2.Anomalies.FromString(path.read_bytes()).anomaly_info for path in paths
        )
        texts = (f"{name}: {item.description}" for info in infos for name, item in info.items())
        anomalies = list(dict.fromkeys(texts))
    example_count = sum(dataset.num_examples for dataset in datasets)
    return SplitStatistics(
        None if splits[1:] else splits[0], example_count, descriptions, anomalies
    )


def _describe_feature(features: Sequence[Any]) -> str:
    """Describe one feature over several splits, from its FeatureNameStatistics in each."""
    if features[0].HasField("num_stats"):
        stats = [feature.num_stats for feature in features]
        weights = [item.common_stats.num_non_missing for item in stats]
        mean = np.average([item.mean for item in stats], weights=weights)
        variances = [item.std_dev**2 + (item.mean - mean) ** 2 for item in stats]
        return (
            f"mean {mean:.3f}, deviation {np.average(variances, weights=weights) ** 0.5:.3f}, "
            f"from {min(item.min for item in stats):.3f} to {max(item.max for item in stats):.3f}"
        )
    counts: Counter[str] = Counter()
    for feature in features:
        buckets = feature.string_stats.rank_histogram.buckets
        counts.update({bucket.label: round(bucket.sample_count) for bucket in buckets})
    # TFDV's histogram is truncated at 1,000 values.
    distinct_count = max(len(counts), *(feature.string_stats.unique for feature in features))
    top_values = (f"{value} ({count:,})" for value, count in counts.most_common(_TOP_VALUE_COUNT))
    return f"{distinct_count} distinct; most often {', '.join(top_values)}"
