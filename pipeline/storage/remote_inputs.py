"""Downloads the data, images and models that a command was given as URLs."""

from pathlib import Path

from augreg.components.datasets.archives import is_archive, unpack_archive
from augreg.components.remote.client import Client, StorageError
from augreg.components.remote.mirror import Mirror
from augreg.components.remote.serving_bucket import GRAPH_FILE, select_served_version
from augreg.components.serving_directory import find_served_version
from augreg.pipeline.warnings import warn
from augreg.schemas.errors import InputError
from augreg.schemas.records.model_card import MODEL_CARD_FILE
from augreg.schemas.urls import MissingCredentialsError, is_bucket_url, is_url, register_url


def update_source(source: str) -> None:
    """Update the mirror of the `data.source` value `source`, if it is a URL.

    A redacted URL whose credentials are not given keeps its mirror, with a warning.

    Raises:
        InputError: If the source cannot be listed or downloaded.
    """
    if not is_url(source):
        return
    mirror = Mirror(source)
    try:
        mirror.update()
    except MissingCredentialsError as error:
        if not mirror.is_complete:
            raise
        warn(f"using the cached copy, without a check for changes: {error}")


def try_update_source(source: str) -> None:
    """Update an existing mirror of `source`, and only warn if the store is unavailable."""
    try:
        if is_url(source) and Mirror(source).path.exists():
            update_source(source)
    except (StorageError, MissingCredentialsError) as error:
        warn(f"cannot check whether the data changed: {error}")


def fetch_files(url: str) -> Path:
    """Mirror the registered `url`, and return its file or directory. An archive is extracted."""
    mirror = Mirror(url)
    path = mirror.update()
    is_packed = path.is_file() and is_archive(path)
    return unpack_archive(path, mirror.derived_directory) if is_packed else path


def fetch_model(url: str) -> Path:
    """Return the local copy of the model at `url`.

    Args:
        url: A serving directory, of which only the served version is downloaded; one version; or
            an archive of either.

    Raises:
        InputError: If `url` cannot be read, or has no complete model that augreg exported.
    """
    url = model_url = register_url(url)
    error = InputError(f"{url} serves no model that augreg exported or pushed.")
    if is_bucket_url(url):
        names = Client(url).list_objects()
        if version := select_served_version(names):
            model_url = f"{url}/{version}"
        elif not names.keys() & {GRAPH_FILE, ""}:
            raise error
    root = fetch_files(model_url)
    # An archive usually has one top-level directory.
    children = [path for path in root.glob("*") if not path.name.startswith((".", "__MACOSX"))]
    for directory in (root, *(children if len(children) == 1 else ())):
        for path in (directory, find_served_version(directory)):
            if path and (path / MODEL_CARD_FILE).exists() and (path / GRAPH_FILE).exists():
                return path
    raise error
