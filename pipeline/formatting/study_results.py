"""The results that the Python API returns: stored results that can compute their verdict."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from augreg.pipeline.analysis.grouping import StudyAnalysis
from augreg.pipeline.formatting.verdict import Verdict, compute_verdict
from augreg.pipeline.storage.results import StudyResults

_Parameters = ParamSpec("_Parameters")


class AnalyzableResults(StudyResults):
    """`StudyResults` with a `verdict` method, which the storage layer cannot import."""

    def verdict(self) -> Verdict:
        """Compute the verdict that `augreg verdict` prints."""
        return compute_verdict(StudyAnalysis(self))


def add_verdict_method(
    function: Callable[_Parameters, StudyResults],
) -> Callable[_Parameters, AnalyzableResults]:
    """Wrap `function` so that the results that it returns have a `verdict` method."""

    @functools.wraps(function)
    def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> AnalyzableResults:
        return AnalyzableResults(**vars(function(*args, **kwargs)))

    return wrapper
