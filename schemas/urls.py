"""Validates the URLs of remote data and models, and keeps their credentials out of all output.

A URL is redacted where it enters the program. Only the code that sends a request restores it.
"""

import contextlib
import os
import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from augreg.schemas.base import compute_digest
from augreg.schemas.errors import InputError

# The variable that may hold the full form of a redacted URL.
FULL_URL_VARIABLE = "AUGREG_DATA_URL"

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"
_BUCKET_SCHEMES = ("s3", "gs")
_HTTP_SCHEMES = ("https", "http")
_REDACTED = "redacted"
_REDACTED_QUERY = re.compile(rf"{_REDACTED}(-[0-9a-f]{{8}})?")
# Parameters that authorize a request, and that change when a signed URL is renewed.
_SIGNATURE_PARAMETER = re.compile(r"^x-(amz|goog)-|sig|token|secret|passw|expires", re.IGNORECASE)

_full_url_by_redacted_url: dict[str, str] = {}


class MissingCredentialsError(InputError):
    """A URL is redacted, and this process was not given its full form."""


def is_url(location: object) -> bool:
    """Return whether `location` is a string that starts with `SCHEME://`."""
    return isinstance(location, str) and bool(re.match(_SCHEME, location))


def is_bucket_url(url: str) -> bool:
    """Return whether `url` has the scheme of an object store."""
    return url.partition("://")[0].lower() in _BUCKET_SCHEMES


def register_url(url: str) -> str:
    """Return the redacted form of `url`, and keep the full form in memory for `restore_url`.

    Raises:
        InputError: If `url` is malformed or its scheme is unsupported. The message omits `url`.
    """
    redacted_url = _redact_url(url)
    if redacted_url != url and not is_bucket_url(url):
        _full_url_by_redacted_url[redacted_url] = url
    return redacted_url


def restore_url(url: str) -> str:
    """Return the result `url` of `register_url` with its credentials.

    Raises:
        MissingCredentialsError: If neither `register_url` nor `FULL_URL_VARIABLE` has them.
    """
    if is_bucket_url(url) or not (urlsplit(url).username or urlsplit(url).query):
        return url
    for full_url in (_full_url_by_redacted_url.get(url), os.environ.get(FULL_URL_VARIABLE)):
        with contextlib.suppress(InputError):
            if full_url and _redact_url(full_url) == url:
                return full_url
    raise MissingCredentialsError(
        f"{url} is stored without its user part and query. Set {FULL_URL_VARIABLE} to the full URL."
    )


def redact_urls(text: str) -> str:
    """Replace each URL in `text` with its redacted form."""

    def redact_match(match: re.Match[str]) -> str:
        try:
            return _redact_url(match[0]) if re.search("[@?#]", match[0]) else match[0]
        except InputError:
            return f"{match[1]}{_REDACTED}"

    return re.sub(rf"({_SCHEME}).*", redact_match, text)


def get_base_name(location: str) -> str:
    """Return the last segment of a path or a registered URL. For a URL it is a valid file name."""
    if not is_url(location) or is_bucket_url(location):
        return PurePosixPath(location).name
    name = PurePosixPath(unquote(urlsplit(location).path).replace("\0", "")).name
    return "download" if name in ("", "..") else name


def _redact_url(url: str) -> str:
    scheme, _, remainder = url.partition("://")
    scheme = scheme.lower()
    if scheme in _BUCKET_SCHEMES:
        return f"{scheme}://{_validate_bucket_path(scheme, remainder.rstrip('/'))}"
    if scheme not in _HTTP_SCHEMES:
        raise InputError(f"{scheme}:// URLs are not supported. Use s3://, gs:// or https://.")
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"the {scheme}:// URL has no valid host and port. Percent-encode any password in it."
        )
    _, separator, host = parts.netloc.rpartition("@")
    user_part = f"{_REDACTED}@" if separator else ""
    query = f"?{_redact_query(parts.query)}" if parts.query else ""
    return f"{scheme}://{user_part}{host}{parts.path}{query}"


def _redact_query(query: str) -> str:
    """Replace `query` with a digest of the parameters that may select the file, such as `id`."""
    if _REDACTED_QUERY.fullmatch(query):
        return query
    parameters = [
        parameter
        for parameter in query.split("&")
        if not _SIGNATURE_PARAMETER.search(parameter.partition("=")[0])
    ]
    return f"{_REDACTED}-{compute_digest(parameters)[:8]}" if parameters else _REDACTED


def _validate_bucket_path(scheme: str, path: str) -> str:
    bucket, *segments = path.split("/")
    if not re.fullmatch(r"\w[\w.-]*", bucket) or "?" in path or {"", ".", ".."} & set(segments):
        raise InputError(
            f"expected {scheme}://BUCKET/PREFIX, with no user part, query, or empty or dot "
            "segment. Credentials come from the environment."
        )
    return path
