"""Writes the report: a self-contained index, and a directory of pages for each study."""

import functools
import re
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from augreg.pipeline.analysis.error_analysis import count_mean_errors
from augreg.pipeline.analysis.publications import PushState
from augreg.pipeline.formatting import comparisons, configurations, next_step, publications, units
from augreg.pipeline.formatting.data_changes import describe_data_change
from augreg.pipeline.formatting.shell_commands import format_command
from augreg.pipeline.formatting.values import format_axis_value
from augreg.pipeline.report import recommendation_charts, urls
from augreg.pipeline.report.cell_filter import list_filter_terms
from augreg.pipeline.report.chart_geometry import Scale, to_plot_coordinates
from augreg.pipeline.report.charts import describe_setting
from augreg.pipeline.report.pages import write_pages
from augreg.pipeline.report.view_model import StudyViewModel
from augreg.pipeline.statistics.outcomes import Outcome
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.errors import InputError
from augreg.schemas.records.cell import AXES
from augreg.schemas.records.results import METRIC_NAMES

_PACKAGE_DIRECTORY = Path(__file__).parent
_TFMA_BUNDLE = "tfma.js"
_TITLE_SUFFIX = "· augreg</title>".encode()  # identifies an index that may be overwritten


def write_report(
    studies: Sequence[StudyResults], out: str | Path, *, thumbnails: bool = True
) -> Path:
    """Write the HTML report of `studies`, replacing an earlier report in `out`.

    Args:
        studies: The results to show, finished or not.
        out: The output directory.
        thumbnails: Whether to include copies of the user's images.

    Returns:
        `out/index.html`, which is self-contained. The other pages are in a directory beside it.

    Raises:
        InputError: If the report would overwrite files that are not an augreg report.
    """
    output_directory = Path(out)
    index, pages = output_directory / "index.html", output_directory / urls.PAGES_DIRECTORY
    if index.exists() and _TITLE_SUFFIX not in index.read_bytes():
        raise InputError(f"{index} exists and is not an augreg report. Choose another directory.")
    if pages.exists() and any(pages.iterdir()) and not (pages / _TFMA_BUNDLE).exists():
        raise InputError(f"{pages} exists and is not an augreg report. Choose another directory.")
    shutil.rmtree(pages, ignore_errors=True)
    write_shared_files(output_directory)
    view_models = [
        write_study(results, output_directory, thumbnails=thumbnails) for results in studies
    ]
    write_index(view_models, output_directory)
    return index


def write_shared_files(output_directory: Path) -> None:
    """Create the pages' directory, with the scripts, the style sheet and TFMA's bundle."""
    pages = output_directory / urls.PAGES_DIRECTORY
    pages.mkdir(parents=True)
    tfma = find_spec("tensorflow_model_analysis")
    assert tfma and tfma.origin
    shutil.copyfile(Path(tfma.origin).parent / "static/vulcanized_tfma.js", pages / _TFMA_BUNDLE)
    for path in (_PACKAGE_DIRECTORY / "static").iterdir():
        shutil.copyfile(path, pages / path.name)


def write_study(
    results: StudyResults, output_directory: Path, *, thumbnails: bool
) -> StudyViewModel:
    """Write the pages of one study, and return its view model for `write_index`."""
    directory = output_directory / urls.PAGES_DIRECTORY / urls.get_study_directory_name(results)
    directory.mkdir(exist_ok=True)
    study = StudyViewModel(results, directory, thumbnails=thumbnails)
    study.thumbnails = write_pages(_create_environment(), study)
    return study


def write_index(studies: Sequence[StudyViewModel], output_directory: Path) -> None:
    """Write `index.html`, with a section for each of `studies`."""
    data_changes = [describe_data_change(study.results) for study in studies]
    template = _create_environment().get_template("index.html")
    page = template.render(studies=studies, data_changes=data_changes)
    (output_directory / "index.html").write_bytes(page.encode())


def _format_code_spans(text: str) -> Markup:
    """Escape `text`, and turn what a message puts between backticks into `code` elements."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


@functools.cache
def _create_environment() -> Environment:
    """Create the Jinja environment. Filters and globals have the names that they have in Python."""
    environment = Environment(
        loader=FileSystemLoader([_PACKAGE_DIRECTORY / "templates", _PACKAGE_DIRECTORY / "static"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        format_axis_value=format_axis_value,
        format_code_spans=_format_code_spans,
        format_count=units.format_count,
        format_duration=units.format_duration,
        format_percent=units.format_percent,
    )
    environment.globals.update(
        AXES=AXES,
        METRIC_NAMES=METRIC_NAMES,
        PAGES_DIRECTORY=urls.PAGES_DIRECTORY,
        Outcome=Outcome,
        PushState=PushState,
        Scale=Scale,
        build_coverage_section=recommendation_charts.build_coverage_section,
        build_learning_curve_section=recommendation_charts.build_learning_curve_section,
        count_mean_errors=count_mean_errors,
        describe_configuration=configurations.describe_configuration,
        describe_evidence=comparisons.describe_evidence,
        describe_factors=configurations.describe_factors,
        describe_metric=configurations.describe_metric,
        describe_next_step_action=next_step.describe_action,
        describe_overrides=publications.describe_overrides,
        describe_push_score=publications.describe_push_score,
        describe_pushed_model=publications.describe_pushed_model,
        describe_refusal=publications.describe_refusal,
        describe_question=comparisons.describe_question,
        describe_setting=describe_setting,
        describe_strengths=configurations.describe_strengths,
        describe_techniques=configurations.describe_techniques,
        describe_unfinished_seeds=configurations.describe_unfinished_seeds,
        format_command=format_command,
        format_equivalent_data=configurations.format_equivalent_data,
        format_score=configurations.format_score,
        format_train_image_count=configurations.format_train_image_count,
        get_cell_filename=urls.get_cell_filename,
        get_comparison_filename=urls.get_comparison_filename,
        get_configuration_filename=urls.get_configuration_filename,
        get_file_list_filename=urls.get_file_list_filename,
        get_push_anchor=urls.get_push_anchor,
        list_filter_terms=list_filter_terms,
        to_plot_coordinates=to_plot_coordinates,
    )
    return environment
