"""Describes the change that is most likely to improve the recommended model."""

from typing import Any, NamedTuple

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.analysis.next_step import load_next_steps
from augreg.pipeline.analysis.recommendation import Recommendation
from augreg.pipeline.formatting.shell_commands import format_run_command
from augreg.pipeline.formatting.units import format_duration
from augreg.schemas.records.next_step import CurvePoint, NextStep, StepKind

_ACTIONS = {
    StepKind.MORE_LABELS: "label images of new objects, up to about {target:,} in all",
    StepKind.ALL_IMAGES: "train on all {target:,} images",
    StepKind.LARGER_IMAGES: "use larger images, of {target} pixels",
    StepKind.OTHER_BACKBONE: "use the pretrained network {target}",
    StepKind.FINE_TUNING: "fine-tune {target}",
}


class NextStepAdvice(NamedTuple):
    """The proposed change with its paragraph, and the changes that rank below it."""

    text: str
    command: str
    step: NextStep
    alternatives: list[tuple[NextStep, str]]  # each with its command
    learning_curve: tuple[CurvePoint, ...]
    error_rate: float  # 1 minus the expected score

    def as_json(self) -> dict[str, Any]:
        """Return `next_step` of `augreg verdict --json`."""

        def serialize_step(step: NextStep, command: str) -> dict[str, Any]:
            fields = step.model_dump(mode="json", exclude={"settings", "error_reduction"})
            gain = step.error_reduction * self.error_rate if step.is_measured else None
            return fields | {"gain": gain, "command": command}

        return serialize_step(self.step, self.command) | {
            "text": self.text,
            "learning_curve": [point.model_dump() for point in self.learning_curve],
            "alternatives": [serialize_step(*alternative) for alternative in self.alternatives],
        }


def describe_next_step(
    analysis: StudyAnalysis, recommendation: Recommendation
) -> NextStepAdvice | None:
    """Describe the Advisor's first step. Return None without one, or if no mistake is left."""
    proposal, error_rate = load_next_steps(analysis.results), 1 - recommendation.score
    if not proposal.steps or recommendation.measured == 1:
        return None
    (step, command), *alternatives = (
        (step, format_run_command(analysis, *step.settings)) for step in proposal.steps
    )
    sentences = [_describe_gain(step, error_rate)]
    if curve := proposal.learning_curve:
        sentences.append(
            f"On these features, a simple head scored {100 * curve[0].score:.1f}% with "
            f"{curve[0].image_count:,} training images and {100 * curve[-1].score:.1f}% with "
            f"{curve[-1].image_count:,}."
        )
    if step.kind is StepKind.MORE_LABELS and alternatives:
        alternative, _ = alternatives[0]
        sentences.append(
            f"Without new labels, {describe_action(alternative)} (`augreg verdict --json` has "
            "the command)."
        )
    run = (
        "Once you have added the labelled images, run"
        if step.kind is StepKind.MORE_LABELS
        else "Run"
    )
    sentences.append(f"{run} this, which takes about {format_duration(step.seconds)} on the CPU:")
    return NextStepAdvice(" ".join(sentences), command, step, alternatives, curve, error_rate)


def describe_action(step: NextStep) -> str:
    """Return `step` as an imperative phrase, such as `fine-tune dinov2-small`."""
    return _ACTIONS[step.kind].format(target=step.target)


def _describe_gain(step: NextStep, error_rate: float) -> str:
    proposal = f"To improve the model, {describe_action(step)}."
    if not step.is_measured:
        return f"{proposal} That is a rule of thumb, so its gain is not known."
    return (
        f"{proposal} That may gain {100 * step.error_reduction * error_rate:.1f} points, if the "
        "measured learning curve continues."
    )
