"""Reads the pushes that ML Metadata records, and records those refused before the Gate."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ml_metadata.proto import metadata_store_pb2 as mlmd

from augreg.pipeline.storage.metadata_store import NODE, Properties, Store, get_planned_node
from augreg.schemas.records.pushed_version import (
    REFUSALS_PROPERTY,
    PushRequest,
    Refusal,
    RefusalCode,
    VersionRecord,
)
from augreg.schemas.records.steps import Step

_CHECK_TYPE = "augreg.PushCheck"
_PUSHED_MODEL_TYPE = "PushedModel"


@dataclass(frozen=True)
class GateResult:
    """The blessing that a Pusher read. Scores are from 0 to 1."""

    node: str
    execution_id: int
    is_blessed: bool
    score: float | None
    min_score: float | None


@dataclass(frozen=True)
class Push:
    """One call of `push`, which published a version or was refused.

    Attributes:
        node: The id of its Pusher, or of its PushCheck if it was refused before the Gate.
        execution_id: The ML Metadata execution of that node.
        time: When it ended, in the local time zone.
        cell: The id of the cell or the final model.
        model_node: The id of the model's Exporter, as the study record lists it.
        directory: The destination, a path or a URL.
        record: The model's origin and scores. Earlier releases stored none.
        version: The path or URL of the published version. None if it was refused.
        refusals: The reasons for a refusal, except the Gate's.
        gate: The Gate's result. None if it was refused before the Gate.
        model_artifact_id: The Model that the Pusher read, if it ran.
    """

    node: str
    execution_id: int
    time: datetime
    cell: str
    model_node: str
    directory: str
    record: VersionRecord | None
    version: str | None = None
    refusals: tuple[Refusal, ...] = ()
    gate: GateResult | None = None
    model_artifact_id: int | None = None


def record_refusal(
    store: Store, model_node: str, request: PushRequest, refusals: Sequence[Refusal]
) -> None:
    """Record that the model of `model_node` was refused before the Gate, as an execution."""
    type_id = store.mlmd.put_execution_type(mlmd.ExecutionType(name=_CHECK_TYPE))
    execution = mlmd.Execution(type_id=type_id, last_known_state=mlmd.Execution.COMPLETE)
    properties = {
        "model_node": model_node,
        "custom_config": request.model_dump_json(),
        REFUSALS_PROPERTY: json.dumps(refusals),
    }
    for name, value in properties.items():
        execution.custom_properties[name].string_value = value
    store.mlmd.put_executions([execution])


def list_pushes(store: Store) -> list[Push]:
    """List the pushes of all studies in the workspace, oldest first."""
    checks = map(_parse_check, store.mlmd.get_executions_by_type(_CHECK_TYPE))
    pushed_models = store.mlmd.get_artifacts_by_type(_PUSHED_MODEL_TYPE)
    pushes = filter(None, (_read_push(store, artifact) for artifact in pushed_models))
    return sorted([*checks, *pushes], key=lambda push: push.execution_id)


def _parse_check(execution: Any) -> Push:
    properties = Properties(execution)
    request = PushRequest.model_validate_json(properties["custom_config"])
    return Push(
        node=f"{Step.PUSH_CHECK}-{execution.id}",
        execution_id=execution.id,
        time=_get_end_time(execution),
        cell=request.record.cell,
        model_node=properties["model_node"],
        directory=request.directory,
        record=request.record,
        refusals=_parse_refusals(properties),
    )


def _read_push(store: Store, pushed_model: Any) -> Push | None:
    """Return the push that wrote `pushed_model`; None if it was interrupted or is not augreg's."""
    outcome, database = Properties(pushed_model), store.mlmd
    events = database.get_events_by_artifact_ids([pushed_model.id])
    if not ({NODE, "pushed"} <= outcome.keys() and events):
        return None
    [execution] = database.get_executions_by_id([events[0].execution_id])
    events = database.get_events_by_execution_ids([execution.id])
    inputs = {
        event.path.steps[0].key: database.get_artifacts_by_id([event.artifact_id])[0]
        for event in events
        if event.type == mlmd.Event.INPUT
    }
    properties = Properties(execution)
    config = json.loads(properties.get("custom_config") or "null") or {}
    destination = json.loads(properties["push_destination"])
    return Push(
        node=outcome[NODE],
        execution_id=execution.id,
        time=_get_end_time(execution),
        cell=outcome["cell"],
        model_node=get_planned_node(Properties(inputs["model"])),
        directory=config.get("directory") or destination["filesystem"]["base_directory"],
        record=VersionRecord.model_validate(config["record"]) if "record" in config else None,
        version=outcome["pushed_destination"] if outcome["pushed"] else None,
        refusals=_parse_refusals(outcome),
        gate=_read_gate_result(store, inputs["model_blessing"]),
        model_artifact_id=inputs["model"].id,
    )


def _read_gate_result(store: Store, blessing: Any) -> GateResult:
    properties = Properties(blessing)
    events = store.mlmd.get_events_by_artifact_ids([blessing.id])
    [execution] = store.mlmd.get_executions_by_id([min(event.execution_id for event in events)])
    threshold = Properties(execution).get("threshold")
    return GateResult(
        node=properties[NODE],
        execution_id=execution.id,
        is_blessed=bool(properties.get("blessed")),
        score=properties.get("score"),
        min_score=json.loads(threshold)[-1] if threshold else None,
    )


def _get_end_time(execution: Any) -> datetime:
    return datetime.fromtimestamp(execution.last_update_time_since_epoch / 1000).astimezone()


def _parse_refusals(properties: Properties) -> tuple[Refusal, ...]:
    refusals = json.loads(properties.get(REFUSALS_PROPERTY, "[]"))
    return tuple(Refusal(RefusalCode(code), message) for code, message in refusals)
