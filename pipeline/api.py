"""The public Python API: everything that the commands do. See docs/results.md.

Each name is imported on first access, so importing this module is fast and loads no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from augreg.pipeline.analysis.compare import compare
    from augreg.pipeline.analysis.error_analysis import list_mistakes as mistakes
    from augreg.pipeline.analysis.grouping import StudyAnalysis as Configurations
    from augreg.pipeline.analysis.lineage import get_lineage as lineage
    from augreg.pipeline.deployment.evaluate import evaluate
    from augreg.pipeline.deployment.export import export
    from augreg.pipeline.deployment.predict import predict
    from augreg.pipeline.deployment.push import push
    from augreg.pipeline.deployment.retraining_config import build_retraining_config as recipe
    from augreg.pipeline.execution.run import run as _run
    from augreg.pipeline.formatting.study_results import add_verdict_method
    from augreg.pipeline.formatting.tables import format_latex as latex
    from augreg.pipeline.formatting.tables import format_markdown as markdown
    from augreg.pipeline.formatting.verdict import compute_verdict as verdict_of
    from augreg.pipeline.garbage_collection import clean
    from augreg.pipeline.planning.plan import plan
    from augreg.pipeline.report.preview import preview
    from augreg.pipeline.report.writer import write_report
    from augreg.pipeline.scaffolding.study_writer import init
    from augreg.pipeline.storage.results import load_eval_result as eval_result
    from augreg.pipeline.storage.results import read_results as _read_results
    from augreg.pipeline.storage.results import read_results_frame as results_frame
    from augreg.pipeline.storage.workspace import Workspace
    from augreg.schemas.errors import InputError, RunError
    from augreg.schemas.records.pushed_version import PushRefusedError, RefusalCode
    from augreg.schemas.study_file import load_study

    read_results = add_verdict_method(_read_results)
    run = add_verdict_method(_run)

__all__ = [
    "Configurations",
    "InputError",
    "PushRefusedError",
    "RefusalCode",
    "RunError",
    "Workspace",
    "clean",
    "compare",
    "eval_result",
    "evaluate",
    "export",
    "init",
    "latex",
    "lineage",
    "load_study",
    "markdown",
    "mistakes",
    "plan",
    "predict",
    "preview",
    "push",
    "read_results",
    "recipe",
    "results_frame",
    "run",
    "verdict_of",
    "write_report",
]

# The definition of each name, as `module:attribute`. A test checks it against the imports above.
_DEFINITIONS = {
    "Configurations": "augreg.pipeline.analysis.grouping:StudyAnalysis",
    "InputError": "augreg.schemas.errors:InputError",
    "PushRefusedError": "augreg.schemas.records.pushed_version:PushRefusedError",
    "RefusalCode": "augreg.schemas.records.pushed_version:RefusalCode",
    "RunError": "augreg.schemas.errors:RunError",
    "Workspace": "augreg.pipeline.storage.workspace:Workspace",
    "clean": "augreg.pipeline.garbage_collection:clean",
    "compare": "augreg.pipeline.analysis.compare:compare",
    "eval_result": "augreg.pipeline.storage.results:load_eval_result",
    "evaluate": "augreg.pipeline.deployment.evaluate:evaluate",
    "export": "augreg.pipeline.deployment.export:export",
    "init": "augreg.pipeline.scaffolding.study_writer:init",
    "latex": "augreg.pipeline.formatting.tables:format_latex",
    "lineage": "augreg.pipeline.analysis.lineage:get_lineage",
    "load_study": "augreg.schemas.study_file:load_study",
    "markdown": "augreg.pipeline.formatting.tables:format_markdown",
    "mistakes": "augreg.pipeline.analysis.error_analysis:list_mistakes",
    "plan": "augreg.pipeline.planning.plan:plan",
    "predict": "augreg.pipeline.deployment.predict:predict",
    "preview": "augreg.pipeline.report.preview:preview",
    "push": "augreg.pipeline.deployment.push:push",
    "read_results": "augreg.pipeline.storage.results:read_results",
    "recipe": "augreg.pipeline.deployment.retraining_config:build_retraining_config",
    "results_frame": "augreg.pipeline.storage.results:read_results_frame",
    "run": "augreg.pipeline.execution.run:run",
    "verdict_of": "augreg.pipeline.formatting.verdict:compute_verdict",
    "write_report": "augreg.pipeline.report.writer:write_report",
}
_FUNCTIONS_RETURNING_RESULTS = ("read_results", "run")

# Type checkers would accept any misspelled name if they saw `__getattr__`.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import the public name `name`, and cache it in this module."""
        if name not in _DEFINITIONS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module_name, attribute = _DEFINITIONS[name].split(":")
        value = getattr(importlib.import_module(module_name), attribute)
        if name in _FUNCTIONS_RETURNING_RESULTS:
            from augreg.pipeline.formatting.study_results import add_verdict_method

            value = add_verdict_method(value)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return __all__
