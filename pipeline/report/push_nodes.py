"""The last boxes of the lineage page: each push's Gate, its Pusher, and the published version."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from augreg.pipeline.analysis.publications import Publication
from augreg.pipeline.formatting.publications import describe_push_score, describe_refusal
from augreg.pipeline.formatting.units import format_percent
from augreg.pipeline.formatting.values import describe_node
from augreg.pipeline.report.urls import get_file_list_filename, get_push_anchor
from augreg.pipeline.storage.lineage import LineageNode, list_push_nodes
from augreg.pipeline.storage.results import StudyResults

_Box = dict[str, Any]


def describe_push_nodes(results: StudyResults, publications: Sequence[Publication]) -> list[_Box]:
    """Describe the nodes of `publications`, which are newest first, for lineage.js."""
    pushes = (publication.push for publication in publications)
    nodes = {node.node: node for node in list_push_nodes(results, pushes)}
    boxes = (box for item in reversed(publications) for box in _iter_boxes(results, item, nodes))
    return list({box["node"]: box for box in boxes}.values())


def _iter_boxes(
    results: StudyResults, publication: Publication, nodes: dict[str, LineageNode]
) -> Iterator[_Box]:
    push, planned = publication.push, publication.planned
    if gate := push.gate:
        caption = "passed" if gate.is_blessed else "not passed"
        if gate.score is not None and gate.min_score is not None:
            caption = f"scored {format_percent(gate.score)}, needs {format_percent(gate.min_score)}"
        yield _describe_execution(nodes[gate.node], caption, is_refusal=not gate.is_blessed)
    time = f"{push.time:%Y-%m-%d %H:%M}"
    caption = time if push.version else f"{time}: {describe_refusal(push)}"
    pusher = _describe_execution(nodes[push.node], caption, is_refusal=not push.version)
    yield pusher
    if not push.version:
        return
    lists = []
    if planned and planned.subset in results.finished:
        link = {"text": "Its training images", "href": get_file_list_filename(planned.subset)}
        lists.append(("Images", [link]))
    details = {
        "path": push.version,
        "state": publication.state,
        "published": f"{push.time:%Y-%m-%d %H:%M %Z}",
        "model": push.cell,
        "study": push.record.study if push.record else "",
        "score": describe_push_score(publication),
    }
    yield pusher | {
        "node": get_push_anchor(push),
        "component": "Published version",
        "parents": [push.node],
        "mark": publication.state,
        "caption": "/".join(PurePosixPath(push.version).parts[-2:]),
        "lists": lists,
        "details": [(name, value) for name, value in details.items() if value],
    }


def _describe_execution(node: LineageNode, caption: str, *, is_refusal: bool) -> _Box:
    details = {"ML Metadata execution": str(node.execution)} | describe_node(node)
    return {
        "node": node.node,
        "component": node.component,
        "parents": node.parents,
        "state": "computed",
        "mark": "refused" if is_refusal else None,
        "isShared": False,
        "caption": caption,
        "lists": [],
        "details": [(name.replace("_", " "), value) for name, value in details.items()],
    }
