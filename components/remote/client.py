"""Lists and downloads remote objects through fsspec, and converts its errors to one line."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from augreg.schemas.errors import InputError
from augreg.schemas.urls import is_bucket_url, restore_url

TIMEOUT_SECONDS = 15  # for connecting and for each read, as s3fs has by default
_RANGE_BYTES = 16 * 2**20
_STREAM_READ_BYTES = 2**20
_PARTIAL_CONTENT_STATUS = 206
_URL_SAFE_CHARACTERS = "%/:?#[]@!$&'()*+,;="
_EXTRA_BY_SCHEME = {"s3": "s3", "gs": "gcs"}
_CREDENTIALS_BY_SCHEME = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
}
# The fields of fsspec's `info` that change with the content, in the order of preference.
_VERSION_FIELDS = ("ETag", "generation", "Last-Modified")


class StorageError(InputError):
    """A remote object cannot be read or written. The message holds no credentials."""


class AccessDeniedError(StorageError):
    """The credentials are missing or wrong, or lack a permission."""


class NotFoundError(StorageError):
    """The bucket or the object does not exist."""


class RemoteObject(NamedTuple):
    """The size in bytes and the version tag of an object. An HTTP server may report neither."""

    size: int | None
    version: str | None


class Client:
    """A connection to the store that holds `url`. Its methods raise only `StorageError`.

    Args:
        url: A result of `register_url`.

    Attributes:
        filesystem: The fsspec file system. Call it within `translate_errors`.
        root: The path of `url` in `filesystem`. It may hold credentials.
    """

    def __init__(self, url: str) -> None:
        self.url, self._is_bucket = url, is_bucket_url(url)
        self._scheme, _, path = url.partition("://")
        self.root = path if self._is_bucket else quote(restore_url(url), _URL_SAFE_CHARACTERS)
        with self.translate_errors():
            self.filesystem = _create_filesystem(self._scheme)

    def get_path(self, name: str) -> str:
        """Return the path in `filesystem` of a `name` that `list_objects` returned."""
        return f"{self.root}/{name}" if name else self.root

    def list_objects(self) -> dict[str, RemoteObject]:
        """Return the objects below `url` by relative name, or the one at `url` by the name ''."""
        if not self._is_bucket:
            return {"": self.describe_object("")}
        with self.translate_errors():
            infos = self.filesystem.find(self.root, detail=True)
        # Consoles represent a directory by an empty object whose key ends in a slash.
        objects = {
            path: _parse_info(info)
            for path, info in infos.items()
            if info["type"] == "file" and not path.endswith("/")
        }
        prefix = f"{self.root}/"
        children = {
            path[len(prefix) :]: objects[path] for path in objects if path.startswith(prefix)
        }
        # An empty object at `root` is a directory marker too.
        root_object = objects.get(self.root)
        return {"": root_object} if root_object and root_object.size and not children else children

    def describe_object(self, name: str) -> RemoteObject:
        """Request the current size and version of the object `name`."""
        with self.translate_errors():
            return _parse_info(self.filesystem.info(self.get_path(name)))

    def iter_chunks(self, name: str, size: int | None, offset: int = 0) -> Iterator[bytes]:
        """Yield the content of the object `name`, which has `size` bytes, from `offset` on."""
        with self.translate_errors(name):
            if not self._is_bucket:
                yield from self._iter_http_chunks(offset)
                return
            assert size is not None
            for start in range(offset, size, _RANGE_BYTES):
                # The last range is open, so that the caller notices an object that has grown.
                end = start + _RANGE_BYTES if start + _RANGE_BYTES < size else None
                yield self.filesystem.cat_file(self.get_path(name), start=start, end=end)

    @contextlib.contextmanager
    def translate_errors(self, name: str = "") -> Iterator[None]:
        """Convert any error of `filesystem` to a `StorageError` about the object `name`.

        The libraries' own messages are dropped, since they may quote a signed URL or a key.
        """
        try:
            yield
        except StorageError:
            raise
        except Exception as error:  # botocore, aiohttp and google-auth share no base class
            raise self._convert_error(error, f"{self.url}/{name}" if name else self.url) from None

    def _iter_http_chunks(self, offset: int) -> Iterator[bytes]:
        headers = {"Accept-Encoding": "identity"} | (
            {"Range": f"bytes={offset}-"} if offset else {}
        )
        # A `size` saves fsspec a request, and a stream does not use its value.
        with self.filesystem.open(self.root, block_size=0, size=1, headers=headers) as stream:
            # A server that ignores Range sends the whole file.
            skip_count = 0 if stream.r.status == _PARTIAL_CONTENT_STATUS else offset
            while chunk := stream.read(_STREAM_READ_BYTES):
                yield chunk[skip_count:]
                skip_count = max(0, skip_count - len(chunk))

    def _convert_error(self, error: BaseException, url: str) -> StorageError:
        # fsspec reports every failed HTTP request as FileNotFoundError, with the real cause.
        cause = error.__cause__ or error
        error = error if self._is_bucket else cause
        status = getattr(cause, "status", None) or getattr(cause, "code", None)
        response = getattr(cause, "response", None)
        s3_code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
        code = s3_code or (f"HTTP {status}" if isinstance(status, int) else type(cause).__name__)
        if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in code:
            credentials = _CREDENTIALS_BY_SCHEME.get(
                self._scheme, "the URL's signature or password"
            )
            return AccessDeniedError(f"{url}: access denied ({code}). Check {credentials}.")
        if isinstance(error, FileNotFoundError) or status == 404:
            subject = "bucket" if code == "NoSuchBucket" else "object"
            return NotFoundError(f"{url}: the {subject} does not exist.")
        if isinstance(cause, ssl.SSLCertVerificationError):
            return StorageError(
                f"{url}: the server's certificate is not trusted. Set SSL_CERT_FILE to its CA's."
            )
        return StorageError(
            f"{url}: the request failed ({code}). Check the server and the network, and try again."
        )


def _create_filesystem(scheme: str) -> Any:
    import fsspec

    # A cached instance or listing would hide changed credentials and objects.
    options: dict[str, Any] = {"skip_instance_cache": True, "use_listings_cache": False}
    if scheme not in _EXTRA_BY_SCHEME:
        from aiohttp import ClientTimeout

        # aiohttp's default limits a whole download to five minutes.
        timeout = ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
        client_options = {"timeout": timeout, "trust_env": True}
        return fsspec.filesystem(scheme, encoded=True, client_kwargs=client_options, **options)
    try:
        filesystem_class = fsspec.get_filesystem_class(scheme)
    except ImportError:
        raise StorageError(
            f"{scheme}:// URLs need a package that is not installed: install augreg with its "
            f"[{_EXTRA_BY_SCHEME[scheme]}] extra."
        ) from None
    if scheme != "s3":
        return filesystem_class(**options)
    # By default s3fs tries five times around botocore's five, which takes minutes to fail.
    config = {"retries": {"mode": "standard", "total_max_attempts": 2}}
    user_config = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    filesystem = filesystem_class(config_kwargs=config | user_config, **options)
    filesystem.retries = 2
    return filesystem


def _parse_info(info: dict[str, Any]) -> RemoteObject:
    versions = (str(info[field]).strip('"') for field in _VERSION_FIELDS if info.get(field))
    return RemoteObject(info["size"], next(versions, None))
