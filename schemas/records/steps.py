"""The steps of the pipeline, and the format of a node id: `<step>-<cache key>`."""

from enum import StrEnum

from augreg.schemas.base import compute_digest


class Step(StrEnum):
    """The type of a node. The values are frozen, since they are the prefixes of stored node ids."""

    EXAMPLE_GEN = "ExampleGen"
    IMPORT_SCHEMA_GEN = "ImportSchemaGen"
    STATISTICS_GEN = "StatisticsGen"
    EXAMPLE_VALIDATOR = "ExampleValidator"
    ANOMALY_GATE = "AnomalyGate"
    TRANSFORM = "Transform"
    SIMILARITY_GROUPER = "SimilarityGrouper"
    SUBSET_SAMPLER = "SubsetSampler"
    FEATURE_EXTRACTOR = "FeatureExtractor"
    TUNER = "Tuner"
    TRAINER = "Trainer"
    EXPORTER = "Exporter"
    EVALUATOR = "Evaluator"
    # A command adds these to the graph. They have no node spec, and no study record lists them.
    ADVISOR = "Advisor"
    REPORT = "Report"
    CALIBRATOR = "Calibrator"
    THRESHOLD_VALIDATOR = "Gate"
    PUSHER = "Pusher"
    PUSH_CHECK = "PushCheck"  # an execution without a component: a refusal before the Gate
    UNKNOWN = "Unknown"


def make_node_id(step: Step, *key_values: object) -> str:
    """Return the id of the node of `step` whose cache key is the digest of `key_values`."""
    return f"{step}-{compute_digest(*key_values)}"


def parse_step(node_id: str) -> Step:
    """Return the step of `node_id`, or `Step.UNKNOWN` if its prefix names none."""
    try:
        return Step(node_id.partition("-")[0])
    except ValueError:
        return Step.UNKNOWN


def parse_cache_key(node_id: str) -> str:
    """Return the cache key of `node_id`."""
    return node_id.partition("-")[2]
