"""Downloads from the Hugging Face Hub. No other module in `schemas` opens a connection.

A cell id hashes the checksum of its pretrained weights, and the model's own files give its image
size and recipe. A study with an `hf://` source therefore cannot be validated without those files.

Only JSON and safetensors files are downloaded, so no code in a model's repository can run.
"""

from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from augreg.schemas.errors import InputError

HUB_PREFIX = "hf://"
_OFFLINE_HINT = (
    "Copy the model's files into a directory and name it under `networks`, as "
    "`mine: {kind: pretrained, source: FOLDER}`, or use the network `quick`, which needs none."
)


def find_cached_snapshot(source: str, revision: str | None, patterns: Sequence[str]) -> Path | None:
    """Return the directory of `source` in the local cache, or None. It may be incomplete."""
    try:
        return _get_snapshot(source, revision, patterns, local_files_only=True)
    except (OSError, ValueError):
        return None


def download_snapshot(source: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """Download a model's files into the local cache, and return their directory.

    Args:
        source: The model, as `hf://owner/name`.
        revision: A commit, branch or tag. None selects the default branch.
        patterns: Glob patterns of the files to download.

    Raises:
        InputError: `source` is malformed, or the download failed.
    """
    # Imported lazily, since it would add a third of a second to every command.
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError

    try:
        return _get_snapshot(source, revision, patterns, local_files_only=False)
    except HFValidationError:
        raise InputError(
            f"{source}: a model on the Hub is written {HUB_PREFIX}owner/name."
        ) from None
    except Exception as error:
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__
        reason = f"{type(error.__cause__ or error).__name__}; is there a network?"
        if isinstance(cause, HfHubHTTPError):
            reason = _format_http_error(
                cause.response.status_code, isinstance(cause, GatedRepoError)
            )
        raise InputError(f"Cannot download {source} ({reason}). {_OFFLINE_HINT}") from error


def _format_http_error(status: int, is_gated: bool) -> str:
    if is_gated:
        cause = (
            "the repository is gated, so accept its terms on the Hub and set HF_TOKEN to an access "
            "token of that account"
        )
    elif status == HTTPStatus.TOO_MANY_REQUESTS:
        cause = "the rate limit is exceeded, so retry later or set HF_TOKEN for a higher limit"
    elif status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        cause = "the server failed, so retry later"
    else:
        cause = "check the name and the revision, and set HF_TOKEN if the repository is private"
    return f"the Hub returned HTTP {status}: {cause}"


def _get_snapshot(
    source: str, revision: str | None, patterns: Sequence[str], *, local_files_only: bool
) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(
            source.removeprefix(HUB_PREFIX),
            revision=revision,
            allow_patterns=list(patterns),
            local_files_only=local_files_only,
        )
    )
