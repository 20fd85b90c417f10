"""Compiles a study to a KFP v2 pipeline: data preparation, parallel shards, then the report.

A shard is a worker pod that trains cells. TFX's own Kubeflow runner targets Vertex AI and would
need one pod per node. Each of these tasks instead executes many nodes of the one TFX graph.

Stock KFP does not retry a killed pod, so the loop has more shards than its parallelism: a spare
shard starts whenever another ends. A task with `ignore_upstream_failure` becomes an Argo exit hook,
whose failure does not fail the run, and which keeps running when the run is terminated. That is
acceptable for the first attempt at data preparation, but not for shards that hold GPUs for days.
"""

import math
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from kfp import compiler, dsl, kubernetes
from kfp.dsl import HTML, Markdown, Output

from augreg.pipeline.storage.workspace import validate_metadata_url
from augreg.schemas.errors import InputError
from augreg.schemas.source_hash import read_module
from augreg.schemas.study.config import Study
from augreg.schemas.study.data_config import BUILT_IN_SOURCES
from augreg.schemas.study.grid import expand_grid
from augreg.schemas.study.kubeflow_config import KubeflowSettings
from augreg.schemas.urls import FULL_URL_VARIABLE, is_url

IMAGE_PLUGINS = "/opt/plugins"
CREDENTIALS_MOUNT_PATH = "/var/run/augreg"
# The keys of `kubeflow.credentials_secret` that become environment variables. All are optional.
CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "HF_TOKEN",
    FULL_URL_VARIABLE,
)
_SPARES_PER_SHARD = 3
_MAX_DEFAULT_SPARES = 64  # very long loops stall KFP
# KFP counts this from the first attempt, and by default retries nothing after an hour.
_RETRY_WINDOW = "720h"


# KFP names each task after its function, and copies the function's source into the pipeline.
def begin(study: str, run_id: str) -> None:
    from augreg.kubeflow import stages

    stages.check_volume(study)


def early_prepare(study: str, run_id: str) -> None:
    from augreg.kubeflow import stages

    stages.prepare(study, run_id)


def prepare(study: str, run_id: str) -> None:
    from augreg.kubeflow import stages

    stages.prepare(study, run_id)


def train(study: str, run_id: str, shard: int) -> None:
    from augreg.kubeflow import stages

    stages.run_shard(study, run_id)


def finish(study: str, run_id: str) -> None:
    from augreg.kubeflow import stages

    stages.finish(study, run_id)


def report(study: str, run_id: str, results: Output[Markdown], page: Output[HTML]) -> None:
    from augreg.kubeflow import stages

    stages.report(study, run_id, results.path, page.path)


def compile_study(study: Study, out: str | Path, *, image: str | None = None) -> None:
    """Write the KFP pipeline for `study`. It names its Secrets, and holds no credentials.

    Args:
        study: The study, whose paths must be on the shared volume. Its data may be a URL.
        out: The path of the YAML file to write.
        image: The container image. Defaults to the study's `kubeflow.image`.

    Raises:
        InputError: There is no image, a setting is invalid, or pods cannot reach a path.
    """
    cluster = study.kubeflow
    image = image or cluster.image
    if not image:
        raise InputError("pass --image, the name of an image built from kubeflow/Dockerfile.")
    if Path(out).suffix not in (".yaml", ".yml"):
        raise InputError(f"{out}: the name must end in .yaml.")
    validate_metadata_url(cluster.metadata)
    study_json = _serialize_study_for_pods(study)
    cell_count = len(expand_grid(study))
    parallelism = min(cluster.parallelism, math.ceil(cell_count / max(1, cluster.gpus)))
    default_spare_count = min(parallelism * _SPARES_PER_SHARD, _MAX_DEFAULT_SPARES)
    shard_count = parallelism + (default_spare_count if cluster.spares is None else cluster.spares)

    def create_task(function: Callable[..., None], **arguments: object) -> Any:
        component = dsl.component(function, base_image=image, install_kfp_package=False)
        pipeline_task = component(
            study=study_json, run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER, **arguments
        )
        return _configure_task(pipeline_task, cluster)

    def define_pipeline() -> None:
        with dsl.ExitHandler(create_task(report)):
            begin_task = create_task(begin)
            # A task's dependents also wait for its exit hook. So `prepare` has work left only if
            # `early_prepare` was killed or failed.
            create_task(early_prepare).after(begin_task).ignore_upstream_failure()
            prepare_task = create_task(prepare).after(begin_task)
            with dsl.ParallelFor(list(range(shard_count)), parallelism=parallelism) as shard:
                train_task = create_task(train, shard=shard).after(prepare_task)
                _assign_to_gpu_nodes(train_task, cluster)
            # KFP ignores the failure of an exit task, so the run's state must not depend on one.
            create_task(finish).after(train_task)

    try:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        compiler.Compiler().compile(dsl.pipeline(define_pipeline, name="augreg"), str(out))
    except ValueError as error:
        raise InputError(f"kubeflow: {error}") from None


def _configure_task(task: Any, cluster: KubeflowSettings) -> Any:
    # KFP's cache key covers neither the data nor the code, whereas augreg's cache keys do.
    task.set_caching_options(False)
    task.set_retry(cluster.retries, backoff_duration="0s", backoff_max_duration=_RETRY_WINDOW)
    task.set_cpu_request(cluster.cpu)
    task.set_memory_request(cluster.memory).set_memory_limit(cluster.memory)
    kubernetes.set_security_context(task, cluster.user, cluster.group, run_as_non_root=True)
    kubernetes.mount_pvc(task, cluster.volume, cluster.mount_path)
    kubernetes.use_secret_as_env(task, cluster.secret, {cluster.secret_key: "PGPASSWORD"})
    variables = {name: name for name in CREDENTIAL_VARIABLES}
    kubernetes.use_secret_as_env(task, cluster.credentials_secret, variables, optional=True)
    # Google's libraries read a key only from a file.
    kubernetes.use_secret_as_volume(
        task, cluster.credentials_secret, CREDENTIALS_MOUNT_PATH, optional=True
    )
    return task


def _assign_to_gpu_nodes(task: Any, cluster: KubeflowSettings) -> None:
    if cluster.gpus:
        task.set_accelerator_type(cluster.gpu_resource).set_accelerator_limit(cluster.gpus)
    for label, value in cluster.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in cluster.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())


def _serialize_study_for_pods(study: Study) -> str:
    """Return `study` as JSON. Raise InputError if pods cannot reach a path that it names."""
    mount_path = study.kubeflow.mount_path
    plugins = [plugin for cell in expand_grid(study) for plugin in cell.training.plugins]
    paths = {plugin.options[name] for plugin in plugins for name in plugin.files}
    if study.data.source not in BUILT_IN_SOURCES and not is_url(study.data.source):
        paths.add(study.data.source)
    for path in sorted(paths):
        if not PurePosixPath(path).is_relative_to(mount_path):
            raise InputError(
                f"pods cannot reach {path}. Copy it to the volume, and name it by its path under "
                f"{mount_path}."
            )
    plugin_directory = study.plugin_folder
    if plugin_directory and not any(
        PurePosixPath(plugin_directory).is_relative_to(root) for root in (mount_path, IMAGE_PLUGINS)
    ):
        for module in sorted({plugin.path.partition(":")[0] for plugin in plugins}):
            file = getattr(read_module(module, plugin_directory), "path", None)
            if file and not module.startswith("augreg.") and file.is_relative_to(plugin_directory):
                raise InputError(
                    f"pods cannot reach {file}. Copy it to kubeflow/plugins, build the image, and "
                    f"add --set plugin_folder={IMAGE_PLUGINS}."
                )
        study = study.model_copy(update={"plugin_folder": None})
    # Argo expands {{...}} and Kubernetes $(...). JSON escapes prevent both in user text.
    study_json = study.model_dump_json(exclude_defaults=True)
    return study_json.replace("{{", r"{\u007b").replace("$", r"\u0024")
