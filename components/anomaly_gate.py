"""AnomalyGate: stops a run on anomalies, which ExampleValidator only records."""

from pathlib import Path

from tensorflow_metadata.proto.v0 import anomalies_pb2
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import Artifact, BaseChannel, artifact_utils, standard_artifacts

from augreg.components.context import NodeContext
from augreg.schemas import feature_keys
from augreg.schemas.errors import InputError

_ANOMALY_MESSAGES = {
    feature_keys.LABEL: "there are fewer than two classes",
    feature_keys.CONTENT: "over 75% of the images are one flat colour after preprocessing",
}


class Approval(Artifact):
    """An empty artifact that records that the data has no anomalies."""

    TYPE_NAME = "DataApproval"


@component
def AnomalyGate(
    anomalies: InputArtifact[standard_artifacts.ExampleAnomalies],
    approval: OutputArtifact[Approval],
) -> None:
    """Raise InputError if any split has an anomaly."""
    problems = []
    for split in artifact_utils.decode_split_names(anomalies.split_names):
        path = Path(artifact_utils.get_split_uri([anomalies], split), "SchemaDiff.pb")
        split_anomalies = anomalies_pb2.Anomalies.FromString(path.read_bytes())
        for feature, anomaly in split_anomalies.anomaly_info.items():
            message = _ANOMALY_MESSAGES.get(feature, f"the feature '{feature}' violates the schema")
            problems.append(f"in the {split} split, {message} ({anomaly.description.strip()})")
    if problems:
        raise InputError(f"the data failed validation: {'; '.join(problems)}")


def create_component(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return the AnomalyGate of the data set."""
    return AnomalyGate(**inputs)
