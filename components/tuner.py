"""Tuner: searches a cell's hyperparameter ranges, on validation images from its own subset."""

from pathlib import Path
from typing import Any

from tfx.components.tuner.executor import write_best_hyperparameters
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec
from tfx.types import BaseChannel, Channel, standard_artifacts
from tfx.types.component_spec import ChannelParameter, ComponentSpec

from augreg.components.artifacts import Artifacts
from augreg.components.compat.tfx import get_temporary_directory
from augreg.components.context import NodeContext
from augreg.components.training_inputs import (
    TRAINING_INPUTS,
    TRAINING_PARAMETERS,
    TrainingInputs,
    TrainingJob,
    read_training_data,
)
from augreg.models.device import get_training_device
from augreg.models.training.tuning import CellTuner


class Executor(BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        """Run the search, and write its result in TFX's format with its duration and size."""
        job = TrainingJob.model_validate_json(properties["custom_config"])
        tuner = CellTuner(
            job.training,
            read_training_data(TrainingInputs.from_artifacts(inputs), job, hold_out=True),
            get_training_device(),
            state=job.checkpoints,
            scratch=Path(get_temporary_directory(self)),
        )
        tuner.search()
        write_best_hyperparameters(tuner, outputs)
        [best_hyperparameters] = outputs["best_hyperparameters"]
        best_hyperparameters.set_float_custom_property("search_seconds", tuner.seconds)
        best_hyperparameters.set_int_custom_property("trials", len(tuner.oracle.trials))


class TunerSpec(ComponentSpec):
    PARAMETERS = TRAINING_PARAMETERS
    INPUTS = TRAINING_INPUTS
    OUTPUTS = {
        "best_hyperparameters": ChannelParameter(type=standard_artifacts.HyperParameters),
        "tuner_results": ChannelParameter(type=standard_artifacts.TunerResults),
    }


class Tuner(BaseComponent):
    SPEC_CLASS = TunerSpec
    EXECUTOR_SPEC = ExecutorClassSpec(Executor)


def create_component(context: NodeContext, **inputs: BaseChannel) -> Tuner:
    """Return the Tuner of `context.cell`."""
    spec = TunerSpec(
        **inputs,
        custom_config=TrainingJob.from_context(context).model_dump_json(),
        best_hyperparameters=Channel(type=standard_artifacts.HyperParameters),
        tuner_results=Channel(type=standard_artifacts.TunerResults),
    )
    return Tuner(spec)
