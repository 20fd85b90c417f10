"""Creates ExampleGen, and the stock TFX components that validate its examples."""

from tfx import components as stock
from tfx.components.schema_gen.import_schema_gen.component import ImportSchemaGen
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.types import BaseChannel

from augreg.components.context import NodeContext
from augreg.components.example_gen import ExampleGen
from augreg.schemas.records.node_specs import SCHEMA_FILE


def create_example_gen(context: NodeContext) -> BaseComponent:
    """Return the ExampleGen of the images in the study's manifest."""
    record = context.record
    return ExampleGen(record.study.data, record.data, context.workspace_directory / record.manifest)


def create_schema_importer(context: NodeContext) -> BaseComponent:
    """Return the component that imports the fixed schema of ExampleGen's examples."""
    return ImportSchemaGen(str(SCHEMA_FILE))


def create_statistics_gen(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return TFX's StatisticsGen."""
    return stock.StatisticsGen(**inputs)


def create_example_validator(context: NodeContext, **inputs: BaseChannel) -> BaseComponent:
    """Return TFX's ExampleValidator."""
    return stock.ExampleValidator(**inputs)
