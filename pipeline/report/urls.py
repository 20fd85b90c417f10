"""The names of the report's files. Each depends on a page's subject, so links stay valid."""

import re

from augreg.pipeline.analysis.comparisons import ComparisonResult
from augreg.pipeline.analysis.grouping import Configuration
from augreg.pipeline.storage.pushes import Push
from augreg.pipeline.storage.results import StudyResults
from augreg.schemas.base import compute_digest

PAGES_DIRECTORY = "augreg-pages"
_MAX_NAME_BYTES = 200  # file systems allow 255


def get_study_directory_name(results: StudyResults) -> str:
    """Return the name of the directory in `PAGES_DIRECTORY` that holds a study's pages."""
    name, _, version = results.version.name.rpartition("@")
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-') or 'study'}-{version}"


def get_cell_filename(cell: str) -> str:
    """Return the file name of a cell's page. A long id keeps its end, which holds its hash."""
    return f"{cell.encode()[-_MAX_NAME_BYTES:].decode(errors='ignore')}.html"


def get_configuration_filename(configuration: Configuration) -> str:
    """Return the file name of the page of `configuration`."""
    return f"configuration-{compute_digest(configuration.axes)[:8]}.html"


def get_comparison_filename(comparison: ComparisonResult) -> str:
    """Return the file name of the page of `comparison`."""
    digest = compute_digest(comparison.treatment.axes, comparison.control.axes)
    return f"comparison-{digest[:8]}.html"


def get_file_list_filename(node_id: str) -> str:
    """Return the file name of the page that lists the files of a node."""
    return f"files-{node_id}.html"


def get_push_anchor(push: Push) -> str:
    """Return the id of the last box of `push` on the lineage page: its version, if it has one."""
    return f"Version-{push.execution_id}" if push.version else push.node
