"""Serves the report on loopback, and rewrites its pages when a request finds new results."""

import contextlib
import errno
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from augreg.pipeline.analysis.publications import list_publications
from augreg.pipeline.report import urls, writer
from augreg.pipeline.report.view_model import StudyViewModel
from augreg.pipeline.storage.results import StudyResults, make_report_id, read_results
from augreg.schemas.errors import InputError

_LOOPBACK_NAMES = ("127.0.0.1", "localhost")


class _LiveReport:
    """A report on disk that is rewritten when a request finds new results.

    The index shows what `read_studies` returns. A study's pages keep showing that study's version,
    even after other studies have run.
    """

    def __init__(
        self, read_studies: Callable[[], list[StudyResults]], directory: Path, thumbnails: bool
    ) -> None:
        self._read_studies, self._directory, self._thumbnails = read_studies, directory, thumbnails
        self._studies: dict[str, StudyViewModel] = {}  # by directory name
        self._lock = threading.Lock()
        writer.write_shared_files(directory)
        self.refresh(PurePosixPath("/"))

    def refresh(self, path: PurePosixPath) -> None:
        """Update the files behind the URL path `path`."""
        with self._lock:
            if str(path) in ("/", "/index.html"):
                studies = [self._update_study(results) for results in self._read_studies()]
                writer.write_index(studies, self._directory)
            elif path.suffix == ".html" and path.parent.name in self._studies:
                previous = self._studies[path.parent.name].results
                self._update_study(read_results(previous.version.name, previous.store.workspace))

    def _update_study(self, results: StudyResults) -> StudyViewModel:
        name = urls.get_study_directory_name(results)
        study = self._studies.get(name)
        if not study or not _is_current(study, results):
            study = writer.write_study(results, self._directory, thumbnails=self._thumbnails)
            self._studies[name] = study
        return study


def _is_current(study: StudyViewModel, results: StudyResults) -> bool:
    """Return whether `study` shows the statuses, finished nodes and pushes that `results` has."""
    return (
        make_report_id(study.results) == make_report_id(results)
        and study.results.finished.keys() == results.finished.keys()
        and study.publications == list_publications(results)
    )


def serve_report(
    read_studies: Callable[[], list[StudyResults]], port: int = 0, *, thumbnails: bool = True
) -> None:
    """Print the report's URL, open it in a browser, and serve it until interrupted.

    Args:
        read_studies: Returns the current results. It is called for every request of the index.
        port: The port on 127.0.0.1, or 0 for any free one.
        thumbnails: Whether to include copies of the user's images.

    Raises:
        InputError: If `port` cannot be bound.
    """

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self) -> Any:
            # A foreign page could reach loopback under its own name, by DNS rebinding.
            if self.headers.get("Host", "").partition(":")[0] not in _LOOPBACK_NAMES:
                return self.send_error(HTTPStatus.FORBIDDEN)
            try:
                report.refresh(PurePosixPath(urlsplit(self.path).path))
            except InputError as error:  # such as a study that `clean` has removed
                return self.send_error(HTTPStatus.GONE, explain=str(error))
            # HTTP dates have a resolution of one second, so a changed page can keep its date.
            del self.headers["If-Modified-Since"]
            return super().send_head()

        def end_headers(self) -> None:
            self.send_header("Cache-Control", "no-cache")
            super().end_headers()

        def log_message(self, *_: Any, **__: Any) -> None:
            pass

    with (
        tempfile.TemporaryDirectory() as directory,
        _create_server(port, partial(Handler, directory=directory)) as server,
    ):
        report = _LiveReport(read_studies, Path(directory), thumbnails)
        url = f"http://127.0.0.1:{server.server_port}/"
        print(url, flush=True)
        print("Press Ctrl-C to stop.", file=sys.stderr)
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


def _create_server(port: int, handler: Any) -> ThreadingHTTPServer:
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), handler)
    except OSError as error:
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(
            f"cannot serve on port {port}: {reason}. Choose another, or leave out --port."
        ) from None
