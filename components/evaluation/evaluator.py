"""Evaluator: predicts the test images on the training device, then computes metrics in TFMA."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_model_analysis as tfma
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.types import BaseChannel, Channel, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ComponentSpec, ExecutionParameter
from tfx.types.system_executions import Evaluate
from tfx.utils import path_utils, proto_utils

from augreg.components import example_reader
from augreg.components.artifacts import (
    Artifacts,
    Features,
    ImageList,
    SamplingGroups,
    declare_optional_input,
    get_directories,
    read_features,
)
from augreg.components.compat.tfx import make_beam_pipeline
from augreg.components.context import NodeContext
from augreg.components.evaluation import tfma_pipeline
from augreg.components.evaluation.inference import predict_from_features, predict_views
from augreg.schemas import feature_keys
from augreg.schemas.migrations import read_model_card
from augreg.schemas.records.cell import EvaluationConfig
from augreg.schemas.records.results import PREDICTIONS_FILE, VIEWS_FILE
from augreg.schemas.records.split_indices import SplitIndices

# The input that holds a linear probe's features, by evaluation mode.
_FEATURE_INPUTS = {
    feature_keys.PLAIN: feature_keys.PLAIN_FEATURES,
    feature_keys.TTA: feature_keys.TTA_FEATURES,
}


def _predict_test_images(
    model_directory: Path, inputs: Artifacts, indices: np.ndarray, config: EvaluationConfig
) -> dict[str, np.ndarray]:
    """Return the probabilities (N, classes) of the images at `indices`, by evaluation mode."""
    directories = get_directories(inputs)
    if feature_keys.TTA_FEATURES in directories:
        features = {
            eval_mode: read_features(directories[name])[indices]
            for eval_mode, name in _FEATURE_INPUTS.items()
        }
        return predict_from_features(model_directory, features)
    image_shape = read_model_card(model_directory).preparation.shape
    images = example_reader.read_images(directories["examples"], image_shape)
    return predict_views(model_directory, images.select(indices), config)


def _get_overall_scores(slices: list[dict[str, Any]], eval_modes: list[str]) -> dict[str, float]:
    """Return the metrics over all images. Names have the mode as a suffix, unless it is plain."""
    return {
        name if eval_mode == feature_keys.PLAIN else f"{name}_{eval_mode}": value
        for eval_mode in eval_modes
        for entry in slices
        if entry["slice"] == {feature_keys.VIEW: eval_mode}
        for name, value in entry["metrics"].items()
    }


class Executor(BaseBeamExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        """Write the predictions and TFMA's results, unless the model diverged."""
        [model], [examples], [subset] = (inputs[key] for key in ("model", "examples", "subset"))
        [evaluation] = outputs["evaluation"]
        model_directory = Path(path_utils.serving_model_dir(model.uri))
        output_directory = Path(evaluation.uri)
        card = read_model_card(model_directory)
        indices = np.array(SplitIndices.read(Path(subset.uri)).test)
        columns = example_reader.read_grouped_columns(
            Path(examples.uri), get_directories(inputs).get("groups")
        )
        evaluation.set_int_custom_property("test_examples", len(indices))

        diverged = model.get_int_custom_property("diverged")
        config = EvaluationConfig.model_validate_json(properties["settings"])
        predictions = (
            {} if diverged else _predict_test_images(model_directory, inputs, indices, config)
        )
        diverged = diverged or not all(np.isfinite(array).all() for array in predictions.values())
        evaluation.set_int_custom_property("diverged", int(diverged))
        if diverged:
            return
        np.savez(
            output_directory / PREDICTIONS_FILE,
            classes=card.classes,
            index=indices,
            labels=columns[feature_keys.LABEL_ID][indices],
            names=columns[feature_keys.NAME][indices].astype(bytes),
            units=columns[feature_keys.SAMPLING_GROUP][indices],
            brightness=columns[feature_keys.BRIGHTNESS_BUCKET][indices],
            **predictions,  # type: ignore[arg-type]
        )

        result = tfma_pipeline.run_analysis(
            make_beam_pipeline(self),
            output_directory,
            proto_utils.json_to_proto(properties["eval_config"], tfma.EvalConfig()),
            views=list(predictions),
            superclass_of=tuple(json.loads(properties["superclass_of"])),
        )
        slices = tfma_pipeline.get_slice_metrics(result)
        widgets = tfma_pipeline.get_widget_data(result, [feature_keys.PLAIN, feature_keys.TTA])
        views_json = json.dumps({"slices": slices, "widgets": widgets})
        (output_directory / VIEWS_FILE).write_text(views_json)
        scores = _get_overall_scores(slices, list(predictions))
        for name, value in scores.items():
            evaluation.set_float_custom_property(name, value)
        # ML Metadata keeps only six decimals of a float property.
        evaluation.set_string_custom_property("exact_scores", json.dumps(scores))


class EvaluatorSpec(ComponentSpec):
    PARAMETERS = {
        "eval_config": ExecutionParameter(type=tfma.EvalConfig),
        "settings": ExecutionParameter(type=str),  # an EvaluationConfig as JSON
        "superclass_of": ExecutionParameter(type=str),  # a JSON list, by label id
    }
    INPUTS = {
        "examples": ChannelParameter(type=standard_artifacts.Examples),
        "model": ChannelParameter(type=standard_artifacts.Model),
        "subset": ChannelParameter(type=ImageList),
        "groups": declare_optional_input(SamplingGroups),
        **{name: declare_optional_input(Features) for name in _FEATURE_INPUTS.values()},
    }
    OUTPUTS = {
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        # As in TFX's Evaluator without thresholds, it stays empty.
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
    }
    TYPE_ANNOTATION = Evaluate


class Evaluator(BaseBeamComponent):
    SPEC_CLASS = EvaluatorSpec
    EXECUTOR_SPEC = BeamExecutorSpec(Executor)


def create_component(context: NodeContext, **inputs: BaseChannel) -> Evaluator:
    """Return the Evaluator of `context.cell`."""
    superclass_of = context.record.data.superclass_of
    spec = EvaluatorSpec(
        **inputs,
        eval_config=tfma_pipeline.build_eval_config(superclasses=bool(superclass_of), gate=None),
        settings=context.cell.evaluation.model_dump_json(),
        superclass_of=json.dumps(superclass_of),
        evaluation=Channel(type=standard_artifacts.ModelEvaluation),
        blessing=Channel(type=standard_artifacts.ModelBlessing),
    )
    return Evaluator(spec)
