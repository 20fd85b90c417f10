"""Describes the pushes of a study: which model, where, when, its score, and why it was refused."""

from augreg.pipeline.analysis.grouping import Configuration, StudyAnalysis
from augreg.pipeline.analysis.publications import Publication
from augreg.pipeline.formatting.configurations import describe_configuration
from augreg.pipeline.formatting.units import format_percent
from augreg.pipeline.storage.pushes import Push
from augreg.schemas.records.pushed_version import RefusalCode
from augreg.schemas.records.results import METRIC_NAMES

_REFUSAL_PHRASES = {
    RefusalCode.DATA_CHANGED: "the data changed after the study ran",
    RefusalCode.STUDY_UNFINISHED: "the study had failed or pending cells",
    RefusalCode.BELOW_ESTIMATE: "it scored far below its estimate",
    RefusalCode.WORSE_THAN_SERVED: "it scored below the served version",
    RefusalCode.CLASSES_DIFFER: "its classes differ from the served version's",
    RefusalCode.SERVED_UNREADABLE: "the served version could not be read",
    RefusalCode.NOT_SERVABLE: "TensorFlow Serving could not run it",
    RefusalCode.BELOW_THRESHOLD: "it scored below the threshold",
    RefusalCode.WRITE_FAILED: "the destination could not be written",
}


def describe_pushed_model(analysis: StudyAnalysis, publication: Publication) -> str:
    """Name the model, such as `the final model of light augmentation with dropout`."""
    push, planned = publication.push, publication.planned
    if not planned:
        return f"{push.cell}, of {push.record.study if push.record else 'another study'}"
    cell = planned.cell
    configuration = describe_configuration(analysis, Configuration.from_cell(cell))
    if publication.is_final_model:
        return f"the final model of {configuration}"
    fold = "" if cell.fold is None else f", fold {cell.fold}"
    return f"{configuration}, seed {cell.seed}{fold}"


def describe_push_score(publication: Publication) -> str:
    """Return a sentence with the score that the Gate checked; empty if none was recorded."""
    push, planned = publication.push, publication.planned
    if record := push.record:
        metric = ("TTA " if record.view == "tta" else "") + METRIC_NAMES[record.metric]
        score = f"{format_percent(record.score)}% {metric}"
    elif push.gate and push.gate.score is not None:
        score = f"{format_percent(push.gate.score)}%"
    else:
        return ""
    text = f"Its recorded score is {score}"
    if planned and planned.is_tested:
        text = f"It scored {score} on its test images"
    elif planned:
        text = f"Its configuration scored {score} on held-out images"
    if record and (estimate := record.estimate):
        low, high = 100 * estimate.low, 100 * estimate.high
        text += f"; {low:.1f} to {high:.1f} was expected on new ones"
    return f"{text}."


def describe_refusal(push: Push) -> str:
    """Return the reasons why `push` was refused, as a short phrase."""
    if (gate := push.gate) and not gate.is_blessed:
        if gate.score is None or gate.min_score is None:
            return _REFUSAL_PHRASES[RefusalCode.BELOW_THRESHOLD]
        return (
            f"it scored {format_percent(gate.score)}%, and the Gate required "
            f"{format_percent(gate.min_score)}%"
        )
    return _join_phrases([refusal.code for refusal in push.refusals])


def describe_overrides(push: Push) -> str:
    """Return a sentence with the refusals that `--force` overrode; empty if there are none."""
    if not (push.record and push.record.overridden):
        return ""
    return f"It was forced, although {_join_phrases(list(push.record.overridden))}."


def _join_phrases(codes: list[str]) -> str:
    phrases: dict[str, str] = {code.value: phrase for code, phrase in _REFUSAL_PHRASES.items()}
    return ", and ".join(phrases.get(code, code.replace("_", " ")) for code in codes)
