"""The `kubeflow` section of a study."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from augreg.schemas.base import Count, FrozenModel, Integer


class Toleration(FrozenModel):
    """A Kubernetes toleration for the training pods."""

    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Exists"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class KubeflowSettings(FrozenModel):
    """The cluster settings. The defaults match the manifests in kubeflow/manifests.

    Attributes:
        image: The container image, in place of `--image`.
        gpu_resource: The Kubernetes resource that shards request.
        gpus: The GPUs of a shard, each with one worker. With 0, a shard has a worker for each core
            of `cpu`, as far as its memory allows.
        cpu: The cores of every task.
        memory: The memory of every task.
        node_selector: The labels of the nodes for shards.
        tolerations: The tolerations of shards.
        volume: The name of the persistent volume claim.
        mount_path: Where the volume is mounted. The workspace is `workspace` there.
        metadata: PostgreSQL's URL, without the password.
        secret: The Secret that holds the password.
        secret_key: The password's key in that Secret.
        credentials_secret: The Secret with credentials for buckets and the Hugging Face Hub. Change
            it in `shell.yaml` too.
        parallelism: The number of shards that run at once, at most 64.
        spares: The number of standby shards, and so of killed pods that a run survives. The default
            is three for each running shard, at most 64.
        retries: Further attempts at a cell that fails. KFP gets the same number, for its own
            errors.
        user: The user id under which pods run.
        group: The group id under which pods run.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    image: str | None = None
    gpu_resource: str = "nvidia.com/gpu"
    gpus: Annotated[Integer, Field(ge=0, le=16)] = 1
    cpu: str = "4"
    memory: str = "16Gi"
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = (Toleration(key="nvidia.com/gpu", effect="NoSchedule"),)
    volume: str = "augreg"
    mount_path: str = "/mnt/augreg"
    metadata: str = "postgresql://augreg@augreg-metadata:5432/augreg"
    secret: str = "augreg-metadata"
    secret_key: str = "password"
    credentials_secret: str = "augreg-credentials"
    parallelism: Annotated[Count, Field(le=64)] = 4
    spares: Annotated[Integer, Field(ge=0, le=128)] | None = None
    retries: Annotated[Integer, Field(ge=0, le=100)] = 3
    user: Count = 1000
    group: Annotated[Integer, Field(ge=0)] = 1000

    @property
    def cores(self) -> int:
        """`cpu` rounded down to an integer of at least 1. `3500m` means 3.5 cores."""
        return max(1, int(float(self.cpu.removesuffix("m")) / (1000 if "m" in self.cpu else 1)))
