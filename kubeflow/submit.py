"""Submission of a compiled pipeline through KFP's client."""

import contextlib
import io
import ssl
import warnings
from pathlib import Path

import kfp
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError, SSLError

from augreg.schemas.errors import InputError


def submit(
    pipeline: str | Path,
    *,
    host: str,
    namespace: str | None = None,
    experiment: str = "augreg",
    token: str | None = None,
    ca_cert: str | Path | None = None,
) -> str:
    """Start a run of a compiled pipeline.

    Args:
        pipeline: The YAML file that `compile_study` wrote.
        host: The URL of the KFP API.
        namespace: The user's namespace on a multi-user cluster.
        experiment: The name of the KFP experiment, which is created if needed.
        token: A bearer token.
        ca_cert: A private certificate authority's certificate. Defaults to the system's.

    Returns:
        The URL of the run in the KFP UI.

    Raises:
        InputError: An argument is invalid, or the server is unreachable or rejects the request.
    """
    if ca_cert and not Path(ca_cert).is_file():
        raise InputError(f"--ca-cert: {ca_cert} is not a file.")
    ca_file = str(ca_cert) if ca_cert else ssl.get_default_verify_paths().cafile
    if not Path(pipeline).is_file():
        raise InputError(f"{pipeline} does not exist. Write it with `augreg kubeflow compile`.")
    if not host.startswith(("http://", "https://")):
        raise InputError(f"--host must start with http:// or https://, got '{host}'.")
    try:
        # The client prints links of its own, and warns about its version.
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            client = kfp.Client(
                host=host,
                namespace=namespace or "kubeflow",
                existing_token=token,
                ssl_ca_cert=ca_file,
            )
            run = client.create_run_from_pipeline_package(
                str(pipeline), experiment_name=experiment, namespace=namespace, enable_caching=False
            )
    except ApiException as error:
        hint = " Check --token and --namespace." if error.status in (401, 403) else ""
        raise InputError(f"{host} returned HTTP {error.status} {error.reason}.{hint}") from None
    except (HTTPError, TimeoutError) as error:
        if isinstance(reason := getattr(error, "reason", error), SSLError):
            raise InputError(
                f"no trusted connection to {host}: {reason}. If the cluster has its own "
                "certificate authority, give --ca-cert."
            ) from None
        raise InputError(
            f"cannot reach Kubeflow Pipelines at {host}. Check --host and --token."
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{pipeline} is not a compiled pipeline: {error}") from None
    if not run.run_id:
        # The client follows a redirect to a login page, and reads that page as an empty response.
        raise InputError(
            f"{host} did not answer as Kubeflow Pipelines does, and no run was started. It may "
            "have redirected to a login page. Pass a valid --token (or set KFP_TOKEN), and end "
            "--host with /pipeline if the cluster runs all of Kubeflow."
        )
    return f"{host.rstrip('/')}/#/runs/details/{run.run_id}"
