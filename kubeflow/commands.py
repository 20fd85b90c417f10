"""The `augreg kubeflow` commands, which setup.py registers as an entry point of the CLI."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from augreg.pipeline.commands import options

app = typer.Typer(no_args_is_help=True)


@app.callback()
def _require_kfp() -> None:
    """Run a study on Kubeflow Pipelines."""
    from augreg.schemas.errors import InputError

    if not find_spec("kfp"):
        raise InputError("these commands need kfp: install augreg with its [kubeflow] extra.")


@app.command("compile")
def compile_command(
    study: options.StudyFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The pipeline YAML to write.")],
    image: Annotated[str | None, typer.Option(help="Built from kubeflow/Dockerfile.")] = None,
    data: options.Data = None,
    settings: options.Settings = None,
) -> None:
    """Write a KFP v2 pipeline for the study."""
    from augreg.schemas.study_file import load_study

    validated_study = load_study(study, data=data, settings=settings or ())

    from augreg.kubeflow.compiler import compile_study

    compile_study(validated_study, out, image=image)
    print(out)


@app.command("submit")
def submit_command(
    pipeline: Annotated[Path, typer.Argument(metavar="FILE", help="From `kubeflow compile`.")],
    host: Annotated[str, typer.Option(metavar="URL", help="The KFP API, as in the UI's address.")],
    namespace: Annotated[str | None, typer.Option(help="On a multi-user cluster.")] = None,
    experiment: str = "augreg",
    token: Annotated[str | None, typer.Option(envvar="KFP_TOKEN", help="A bearer token.")] = None,
    ca_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A private CA's certificate.")
    ] = None,
) -> None:
    """Start a run of a compiled pipeline, and print its URL."""
    from augreg.kubeflow.submit import submit

    run_url = submit(
        pipeline,
        host=host,
        namespace=namespace,
        experiment=experiment,
        token=token,
        ca_cert=ca_cert,
    )
    print(run_url)
