"""ThresholdValidator: blesses a model if stored predictions pass a TFMA threshold."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_model_analysis as tfma
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.types import BaseChannel, Channel, standard_artifacts
from tfx.types.channel import union
from tfx.types.component_spec import ChannelParameter, ComponentSpec, ExecutionParameter

from augreg.components.compat.tfx import make_beam_pipeline
from augreg.components.evaluation import tfma_pipeline
from augreg.schemas import feature_keys
from augreg.schemas.records.results import PREDICTIONS_FILE


class Executor(BaseBeamExecutor):
    def Do(self, inputs: Any, outputs: Any, properties: dict[str, Any]) -> None:
        """Pool the predictions of all evaluations, and record their score and the blessing."""
        [blessing] = outputs["blessing"]
        directory = Path(blessing.uri)
        metric, eval_mode, min_score = json.loads(properties["threshold"])
        paths = [Path(evaluation.uri, PREDICTIONS_FILE) for evaluation in inputs["evaluations"]]
        predictions = [dict(np.load(path)) for path in paths]
        pooled = {
            key: np.concatenate([arrays[key] for arrays in predictions])
            for key in ("labels", feature_keys.BRIGHTNESS, eval_mode)
        }
        pooled["classes"] = predictions[0]["classes"]
        np.savez(directory / PREDICTIONS_FILE, **pooled)  # type: ignore[arg-type]
        config = tfma_pipeline.build_eval_config(
            superclasses=False, gate=(metric, eval_mode, min_score)
        )
        result = tfma_pipeline.run_analysis(
            make_beam_pipeline(self), directory, config, views=[eval_mode], superclass_of=()
        )
        [scores] = [
            entry["metrics"]
            for entry in tfma_pipeline.get_slice_metrics(result)
            if entry["slice"] == {feature_keys.VIEW: eval_mode}
        ]
        blessing.set_float_custom_property("score", scores[metric])
        is_blessed = tfma.load_validation_result(str(directory)).validation_ok
        blessing.set_int_custom_property("blessed", int(is_blessed))


class ThresholdValidatorSpec(ComponentSpec):
    PARAMETERS = {"threshold": ExecutionParameter(type=str)}
    INPUTS = {"evaluations": ChannelParameter(type=standard_artifacts.ModelEvaluation)}
    OUTPUTS = {"blessing": ChannelParameter(type=standard_artifacts.ModelBlessing)}


class ThresholdValidator(BaseBeamComponent):
    SPEC_CLASS = ThresholdValidatorSpec
    EXECUTOR_SPEC = BeamExecutorSpec(Executor)

    def __init__(self, evaluations: list[BaseChannel], threshold: tuple[str, str, float]) -> None:
        """Validate `evaluations` against a metric, an evaluation mode and a minimum score."""
        spec = ThresholdValidatorSpec(
            evaluations=union(evaluations),
            threshold=json.dumps(threshold),
            blessing=Channel(type=standard_artifacts.ModelBlessing),
        )
        super().__init__(spec=spec)
