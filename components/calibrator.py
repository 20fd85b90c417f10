"""Calibrator: fits a temperature to held-out predictions, which a final model is exported with."""

from pathlib import Path
from typing import Any

import numpy as np
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types import Artifact, BaseChannel, Channel, standard_artifacts
from tfx.types.channel import union
from tfx.types.component_spec import ChannelParameter, ComponentSpec, ExecutionParameter
from tfx.utils import path_utils

from augreg.components.artifacts import Artifacts
from augreg.models.serving.export import export_saved_model
from augreg.models.temperature import fit_temperature
from augreg.schemas.records.results import PREDICTIONS_FILE

_TEMPERATURE = "temperature"
_DECIMAL_COUNT = 4  # ML Metadata keeps only six decimals of a float property


class Temperature(Artifact):
    """A fitted temperature, in the property of that name."""

    TYPE_NAME = "Temperature"


class Executor(BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        """Pool the predictions of all evaluations, and record their temperature."""
        arrays: dict[str, list[Any]] = {properties["eval_mode"]: [], "labels": [], "units": []}
        # The order of the inputs is not defined, and it decides which rows a large input keeps.
        for uri in sorted(evaluation.uri for evaluation in inputs["evaluations"]):
            with np.load(Path(uri, PREDICTIONS_FILE)) as predictions:
                for name, values in arrays.items():
                    values.append(predictions[name])
        probabilities, labels, groups = map(np.concatenate, arrays.values())
        temperature = fit_temperature(probabilities, labels, len(np.unique(groups)))
        [calibration] = outputs["calibration"]
        calibration.set_float_custom_property(_TEMPERATURE, round(temperature, _DECIMAL_COUNT))
        calibration.set_int_custom_property("predictions", len(labels))


class CalibratorSpec(ComponentSpec):
    PARAMETERS = {"eval_mode": ExecutionParameter(type=str)}
    INPUTS = {"evaluations": ChannelParameter(type=standard_artifacts.ModelEvaluation)}
    OUTPUTS = {"calibration": ChannelParameter(type=Temperature)}


class Calibrator(BaseComponent):
    SPEC_CLASS = CalibratorSpec
    EXECUTOR_SPEC = ExecutorClassSpec(Executor)

    def __init__(self, evaluations: list[BaseChannel], eval_mode: str) -> None:
        """Fit a temperature to the probabilities of `eval_mode` in `evaluations`."""
        spec = CalibratorSpec(
            evaluations=union(evaluations),
            eval_mode=eval_mode,
            calibration=Channel(type=Temperature),
        )
        super().__init__(spec=spec)


@component
def CalibratedExporter(
    weights: InputArtifact[standard_artifacts.Model],
    calibration: InputArtifact[Temperature],
    model: OutputArtifact[standard_artifacts.Model],
) -> None:
    """Export the Trainer's `weights` as the SavedModel `model`, with the fitted temperature."""
    export_saved_model(
        Path(path_utils.serving_model_dir(weights.uri)),
        Path(path_utils.serving_model_dir(model.uri)),
        round(calibration.get_float_custom_property(_TEMPERATURE), _DECIMAL_COUNT),
    )
    model.set_int_custom_property("diverged", weights.get_int_custom_property("diverged"))
