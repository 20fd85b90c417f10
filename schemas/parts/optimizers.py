"""Specs of the built-in optimizers and learning-rate schedules."""

from typing import Annotated

from pydantic import Field

from augreg.schemas.base import Share
from augreg.schemas.parts.specs import OptimizerSpec, ScheduleSpec, options

_FractionBelowOne = Annotated[Share, Field(lt=1)]

OPTIMIZERS = {
    "sgd": OptimizerSpec(
        id="augreg.models.optimizers.sgd:sgd",
        import_path="augreg.models.optimizers:create_sgd",
        options=options(momentum=(_FractionBelowOne, 0.9), nesterov=(bool, False)),
        learning_rate=0.01,
        decouples_decay=False,
    ),
    "adamw": OptimizerSpec(
        id="augreg.models.optimizers.adamw:adamw",
        import_path="augreg.models.optimizers:create_adamw",
        options=options(beta_1=(_FractionBelowOne, 0.9), beta_2=(_FractionBelowOne, 0.999)),
    ),
}

# Every position in a schedule is a fraction of the total number of steps.
SCHEDULES = {
    "steps": ScheduleSpec(
        id="augreg.models.schedules.steps:steps",
        import_path="augreg.models.schedules:compute_step_factor",
        options=options(
            drops=(tuple[Share, ...], (200 / 350, 250 / 350, 300 / 350)), factor=(Share, 0.1)
        ),
    ),
    "cosine": ScheduleSpec(
        id="augreg.models.schedules.cosine:cosine",
        import_path="augreg.models.schedules:compute_cosine_factor",
        options=options(warmup=(_FractionBelowOne, 0.05)),
    ),
    "one-cycle": ScheduleSpec(
        id="augreg.models.schedules.one_cycle:one_cycle",
        import_path="augreg.models.schedules:compute_one_cycle_factor",
        options=options(rise=(Annotated[_FractionBelowOne, Field(gt=0)], 0.2)),
    ),
}
