"""The node specs, and the wiring and the schedule that derive from them."""

import json

import pytest

from augreg.pipeline.execution.scheduling import plan_data_stages
from augreg.pipeline.fingerprint.cache_keys import resolve_study
from augreg.pipeline.fingerprint.dag import list_cell_nodes, list_data_nodes
from augreg.pipeline.storage.workspace import Workspace
from augreg.schemas.records.node_specs import ALL_SPECS
from augreg.schemas.records.steps import Step, parse_step
from augreg.schemas.study.config import Study
from tests.pipeline.source_copy import SourceCopy

TOY_SPEC = """\
    NodeSpec(
        step=Step.IMAGE_COUNTER,
        record_field="image_counter",
        code=StepCode("image_counter", "augreg.components.image_counter"),
        inputs={"examples": _EXAMPLES},
        get_key=lambda context: (context.ids[Step.TRANSFORM],),
    ),
"""
TOY_COMPONENT = """\
from pathlib import Path

from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact
from tfx.dsl.component.experimental.decorators import component
from tfx.types import standard_artifacts

from augreg.components.artifacts import ImageList
from augreg.components.example_reader import read_columns


@component
def ImageCounter(
    examples: InputArtifact[standard_artifacts.Examples], count: OutputArtifact[ImageList]
):
    count.set_int_custom_property("image_count", len(read_columns(Path(examples.uri))["name"]))


def create_component(context, **inputs):
    return ImageCounter(**inputs)
"""
TOY_RUN = """\
import json

from augreg.pipeline import api
from augreg.pipeline.execution.run import run
from augreg.pipeline.report import lineage_page
from augreg.pipeline.storage.results import read_results

settings = ["grid={network: allcnn-shallower}", "training={epochs: 1, width: 0.1}"]
run(api.load_study("demo", settings=settings), "workspace", jobs=1)
results = read_results(None, "workspace")
record = results.record
nodes = {node["node"]: node for node in lineage_page.build_lineage_graph(results)["steps"]}
print(json.dumps({
    "status": results.rows[0].status,
    "properties": dict(results.finished[record.nodes.image_counter]["count"].properties),
    "image_count": sum(record.data.train_counts + record.data.test_counts),
    "lineage": nodes[record.nodes.image_counter],
    "transform_id": record.nodes.transform,
}))
"""


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Return a study of one tuned cell and one linear probe."""
    tuned = {"kind": "dropout", "strength": {"min": 0.1, "max": 0.5}}
    grid = [
        {"network": "allcnn", "augmentation": "none", "regularization": "tuned", "seed": 0},
        {"network": "dinov2-small", "augmentation": "light", "regularization": "none", "seed": 0},
    ]
    study = Study.model_validate({"name": "dag", "regularizers": {"tuned": tuned}, "grid": grid})
    return resolve_study(study, Workspace(tmp_path_factory.mktemp("workspace")))


@pytest.mark.parametrize(
    ("node_id", "expected"),
    [
        ("Trainer-0123456789abcdef", Step.TRAINER),
        ("Gate-0123456789abcdef", Step.THRESHOLD_VALIDATOR),
        ("AnomalyGate-0123456789abcdef", Step.ANOMALY_GATE),
        ("TrainerNotes-0123456789abcdef", Step.UNKNOWN),
        ("", Step.UNKNOWN),
    ],
)
def test_parse_step_matches_whole_prefix(node_id, expected):
    assert parse_step(node_id) is expected


def test_node_specs_are_in_topological_order():
    preceding_steps = {None}
    for spec in ALL_SPECS:
        edges = spec.inputs.values()
        upstream_steps = {step for edge in edges for step in (edge.step, edge.fallback)}
        assert {*upstream_steps, *spec.after} <= preceding_steps, spec.step
        preceding_steps.add(spec.step)


def test_plan_data_stages_runs_transform_concurrently_with_validation(record):
    ids, stages = record.nodes, plan_data_stages(list_data_nodes(record))
    assert [[task.nodes for task in tasks] for tasks in stages] == [
        [(ids.examples, ids.data_schema)],
        [(ids.statistics, ids.validator, ids.gate), (ids.transform,)],
    ]


def test_list_cell_nodes_tuned_cell_trains_on_tuner_output(record):
    planned = record.cells[0]
    nodes = {node.id: node for node in list_cell_nodes(record, planned)}
    assert list(nodes) == planned.in_order
    assert nodes[planned.trainer].inputs["hyperparameters"][0] == planned.tuner
    assert nodes[planned.evaluator].inputs["model"][0] == planned.exporter


@pytest.mark.parametrize("on_demand", [None, Step.EXPORTER])
def test_list_cell_nodes_linear_probe_evaluates_trainer_output(record, on_demand):
    planned = record.cells[1]
    nodes = {node.id: node for node in list_cell_nodes(record, planned, on_demand=on_demand)}
    assert (planned.exporter in nodes) == bool(on_demand)
    assert nodes[planned.evaluator].inputs["model"][0] == planned.trainer


def test_list_cell_nodes_linear_probe_trainer_has_no_tta_input(record):
    planned = record.cells[1]
    [trainer] = [node for node in list_cell_nodes(record, planned) if node.id == planned.trainer]
    assert "tta_features" in planned.features
    assert trainer.inputs.keys() & planned.features.keys() == {
        "plain_features",
        "augmented_features",
    }


def test_list_cell_nodes_format_1_record_has_no_exporter_node(record):
    planned = record.cells[0].model_copy(update={"exporter": record.cells[0].trainer})
    steps = [node.spec.step for node in list_cell_nodes(record, planned)]
    assert steps == [Step.SUBSET_SAMPLER, Step.TUNER, Step.TRAINER, Step.EVALUATOR]


@pytest.mark.e2e
def test_new_step_with_only_spec_and_component_runs_and_appears_in_lineage(tmp_path):
    source = SourceCopy(tmp_path / "source")
    step = 'IMAGE_COUNTER = "ImageCounter"\n    '
    source.replace("schemas/records/steps.py", "TUNER =", f"{step}TUNER =")
    end = ")\n\n# The steps of a cell."
    source.replace("schemas/records/node_specs.py", end, TOY_SPEC + end)
    (source.directory / "components/image_counter.py").write_text(TOY_COMPONENT)

    process = source.run_python("-c", TOY_RUN, cwd=tmp_path)

    assert process.returncode == 0, process.stderr
    output = json.loads(process.stdout)
    assert output["status"] == "done"
    assert output["properties"]["image_count"] == output["image_count"]
    assert output["lineage"]["component"] == "ImageCounter"
    assert output["lineage"]["parents"] == [output["transform_id"]]
