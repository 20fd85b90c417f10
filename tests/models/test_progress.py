"""Delivery of progress reports to the callback of `progress_scope`."""

import threading

import pytest

from augreg.models.progress import Progress, progress_scope

FIRST, SECOND = (Progress(step, 2, "", 0.0) for step in (1, 2))


def test_progress_scope_report_from_another_thread_reaches_the_callback():
    reports = []
    with progress_scope(reports.append):
        thread = threading.Thread(target=FIRST.report)
        thread.start()
        thread.join()
    assert reports == [FIRST]


def test_progress_scope_nested_scope_takes_precedence_until_it_exits():
    outer_reports, inner_reports = [], []
    with progress_scope(outer_reports.append):
        with progress_scope(inner_reports.append):
            FIRST.report()
        SECOND.report()
    assert (inner_reports, outer_reports) == ([FIRST], [SECOND])


def test_progress_scope_exited_by_an_exception_receives_no_more_reports():
    reports = []
    with pytest.raises(KeyboardInterrupt), progress_scope(reports.append):
        raise KeyboardInterrupt
    FIRST.report()
    assert reports == []
