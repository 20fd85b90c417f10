"""Exporter: builds the SavedModel. It is a separate step, so a new signature retrains nothing."""

from pathlib import Path

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import BaseChannel, standard_artifacts
from tfx.utils import path_utils

from augreg.components.context import NodeContext
from augreg.models.serving.export import export_saved_model


@component
def Exporter(
    weights: InputArtifact[standard_artifacts.Model],
    model: OutputArtifact[standard_artifacts.Model],
) -> None:
    """Export the Trainer's `weights` as the SavedModel `model`."""
    export_saved_model(
        Path(path_utils.serving_model_dir(weights.uri)),
        Path(path_utils.serving_model_dir(model.uri)),
    )
    model.set_int_custom_property("diverged", weights.get_int_custom_property("diverged"))


def create_component(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return the Exporter of `context.cell`."""
    return Exporter(**inputs)
