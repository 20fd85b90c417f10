"""Compilation and submission of Kubeflow pipelines, and the cluster manifests."""

import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import kfp_server_api as api
import kubernetes_validate
import pytest
import yaml

from augreg.kubeflow.submit import submit
from augreg.pipeline.execution.worker_count import MAX_CPU_WORKERS
from augreg.schemas.errors import InputError
from augreg.schemas.study.config import Study
from augreg.schemas.study.kubeflow_config import KubeflowSettings
from tests.helpers import ROOT, Project

SETTINGS = "kubeflow={gpus: 2, memory: 8Gi, node_selector: {a: b}, parallelism: 3, retries: 5}"


@pytest.fixture(scope="module")
def pipeline_path(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compiled"))
    name = "name='{{workflow.name}} $(PGPASSWORD)'"
    arguments = ("paper", "--image", "me/augreg:1", "--set", SETTINGS, "--set", name)
    project.run_command("kubeflow", "compile", *arguments, "--out", "paper.yaml")
    return project.directory / "paper.yaml"


def test_compile_paper_study_is_small_and_only_shards_request_gpus(pipeline_path):
    assert pipeline_path.stat().st_size < 200_000
    pipeline, platform = yaml.safe_load_all(pipeline_path.read_text())
    executors = pipeline["deploymentSpec"]["executors"]
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    names = ("begin", "early-prepare", "prepare", "train", "finish", "report")
    assert set(executors) == set(pods) == {f"exec-{name}" for name in names}
    for name, executor in executors.items():
        resources, is_shard = executor["container"]["resources"], name == "exec-train"
        assert (executor["container"]["image"], resources["resourceMemoryLimit"]) == (
            "me/augreg:1",
            "8Gi",
        )
        assert {
            "accelerator" in resources,
            "nodeSelector" in pods[name],
            "tolerations" in pods[name],
        } == {is_shard}
        assert pods[name]["securityContext"]["runAsNonRoot"]
        assert pods[name]["pvcMount"][0]["mountPath"] == "/mnt/augreg"
        assert pods[name]["secretAsEnv"][0]["keyToEnv"] == [
            {"envVar": "PGPASSWORD", "secretKey": "password"}
        ]
    gpus = executors["exec-train"]["container"]["resources"]["accelerator"]
    assert (gpus["resourceType"], gpus["resourceCount"]) == ("nvidia.com/gpu", "2")

    graphs = [pipeline["root"], *pipeline["components"].values()]
    tasks = {
        name: task
        for graph in graphs
        for name, task in graph.get("dag", {}).get("tasks", {}).items()
    }
    [loop] = [task for task in tasks.values() if "parameterIterator" in task]
    assert loop["iteratorPolicy"]["parallelismLimit"] == 3
    assert len(json.loads(loop["parameterIterator"]["items"]["raw"])) == 3 + 9
    # On a cluster these become exit hooks, which neither fail a run nor stop with it.
    hooks = {name for name, task in tasks.items() if "triggerPolicy" in task}
    assert hooks == {"early-prepare", "report"}
    # KFP's backend cannot compile a task that depends on an exit hook.
    assert not hooks & {name for task in tasks.values() for name in task.get("dependentTasks", ())}
    assert tasks["prepare"]["dependentTasks"] == tasks["early-prepare"]["dependentTasks"]
    assert [tasks[name] for name in tasks["finish"]["dependentTasks"]] == [loop]
    assert tasks["train"]["retryPolicy"]["maxRetryCount"] == 5
    assert not any(task.get("cachingOptions") for task in tasks.values())
    text = tasks["train"]["inputs"]["parameters"]["study"]["runtimeValue"]["constant"]
    assert "{{" not in text
    assert "$" not in text
    assert Study.model_validate_json(text).name == "{{workflow.name}} $(PGPASSWORD)"


def test_compile_credentials_come_from_an_optional_secret(pipeline_path):
    _, platform = yaml.safe_load_all(pipeline_path.read_text())
    shell = yaml.safe_load((ROOT / "kubeflow/manifests/shell.yaml").read_text())
    shell_secret = shell["spec"]["containers"][0]["envFrom"][0]["secretRef"]["name"]
    for pod in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values():
        secret, volume = pod["secretAsEnv"][1], pod["secretAsVolume"][0]
        for reference in (secret, volume):
            assert (reference["secretName"], reference["optional"]) == (shell_secret, True)
        variables = {item["envVar"] for item in secret["keyToEnv"]}
        assert variables >= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("data: {source: photos}", "Copy it to the volume"),
        ("networks: {allcnn: {kind: 'mine:net'}}", "Copy it to kubeflow/plugins"),
        (
            "grid: {regularization: tied}\nregularizers: {tied: {model: old}}",
            "Copy it to the volume",
        ),
        ("kubeflow: {metadata: 'postgresql://a:b@c/d'}", "leave the password out"),
        ("kubeflow: {memory: lots}", "Invalid memory"),
    ],
)
def test_compile_setting_unusable_in_pods_is_rejected(tmp_path, study, message):
    (tmp_path / "mine.py").write_text("def net(): pass")
    (tmp_path / "s.yaml").write_text(study)
    arguments = ("kubeflow", "compile", "s.yaml", "--image", "i", "--out", "out.yaml")
    assert message in Project(tmp_path).run_command(*arguments, status=2).stderr
    assert not (tmp_path / "out.yaml").exists()


def test_manifests_are_valid_and_match_default_settings():
    manifest_directory = ROOT / "kubeflow/manifests"
    kustomization = yaml.safe_load((manifest_directory / "kustomization.yaml").read_text())
    names = {}
    for file in kustomization["resources"]:
        for resource in yaml.safe_load_all((manifest_directory / file).read_text()):
            kubernetes_validate.validate(resource, "1.33", strict=True)
            names[resource["kind"]] = resource["metadata"]["name"]
    defaults = Study(name="x").kubeflow
    assert names["PersistentVolumeClaim"] == defaults.volume
    assert names["Service"] == urlsplit(defaults.metadata).hostname
    assert kustomization["secretGenerator"][0]["name"] == defaults.secret


def test_kustomization_sets_the_storage_class_of_the_claim():
    kustomization = yaml.safe_load((ROOT / "kubeflow/manifests/kustomization.yaml").read_text())
    [patch] = kustomization["patches"]
    assert patch["target"] == {"kind": "PersistentVolumeClaim", "name": KubeflowSettings().volume}
    assert [step["path"] for step in yaml.safe_load(patch["patch"])] == ["/spec/storageClassName"]


def test_dockerfile_names_the_platform_of_the_locked_wheels():
    lines = (ROOT / "kubeflow/Dockerfile").read_text().splitlines()
    assert [line.split()[1] for line in lines if line.startswith("FROM")] == [
        "--platform=linux/amd64"
    ]


def test_database_max_connections_cover_largest_study():
    *_, database = yaml.safe_load_all((ROOT / "kubeflow/manifests/postgresql.yaml").read_text())
    [container] = database["spec"]["template"]["spec"]["containers"]
    limits = KubeflowSettings.model_json_schema()["properties"]
    workers = max(limits["gpus"]["le"], MAX_CPU_WORKERS)
    connections = int(container["args"][-1].removeprefix("max_connections="))
    assert connections > limits["parallelism"]["le"] * (1 + workers)


@pytest.fixture
def server(request):
    """Serve a KFP API on loopback, which validates and responds with KFP's own API models."""
    client = api.ApiClient()

    class Handler(BaseHTTPRequestHandler):
        def send_model(self, model):
            is_authorized = self.headers["Authorization"] == "Bearer right"
            self.send_response(200 if is_authorized else 401)
            self.end_headers()
            self.wfile.write(json.dumps(client.sanitize_for_serialization(model)).encode())

        def do_GET(self):
            assert urlsplit(self.path).path == "/pipeline/apis/v2beta1/experiments"
            self.send_model(api.V2beta1ListExperimentsResponse())

        def do_POST(self):
            kind = self.path.removeprefix("/pipeline/apis/v2beta1/")
            model, key = {
                "experiments": (api.V2beta1Experiment, "experiment_id"),
                "runs": (api.V2beta1Run, "run_id"),
            }[kind]
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert set(body) <= set(model.attribute_map.values())
            server.posted[kind] = body
            self.send_model(model(**{key: f"{kind}-1"}))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted = {}
        if "ca_cert" in request.fixturenames:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate = request.getfixturevalue("ca_cert")
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_submit_valid_token_starts_run_and_prints_url(pipeline_path, server):
    host = f"http://127.0.0.1:{server.server_port}/pipeline"
    arguments = (
        "kubeflow",
        "submit",
        pipeline_path,
        "--host",
        host,
        "--namespace",
        "team",
        "--experiment",
        "e",
    )
    project = Project(pipeline_path.parent)
    assert (
        project.run_command(*arguments, "--token", "right").stdout
        == f"{host}/#/runs/details/runs-1\n"
    )
    assert server.posted["experiments"] == {"display_name": "e", "namespace": "team"}
    assert server.posted["runs"]["experiment_id"] == "experiments-1"
    assert "kubernetes" in server.posted["runs"]["pipeline_spec"]["platform_spec"]["platforms"]
    assert "401" in project.run_command(*arguments, "--token", "wrong", status=2).stderr


@pytest.mark.parametrize("redirect_status", [302, 303])
def test_submit_redirect_to_a_login_page_is_an_error(pipeline_path, redirect_status):
    class Gateway(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            self.send_response(200 if self.path == "/login" else redirect_status)
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(b"<html>Sign in</html>")

        def do_POST(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Gateway) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.01], daemon=True).start()
        host = f"http://127.0.0.1:{gateway.server_port}"
        with pytest.raises(InputError, match=r"--token.*/pipeline"):
            submit(pipeline_path, host=host, namespace="team", token="expired")
        gateway.shutdown()


@pytest.fixture
def ca_cert(tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout ca.key -out ca.pem"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "ca.pem"


@pytest.mark.slow
def test_submit_private_ca_succeeds_only_when_trusted(pipeline_path, server, ca_cert):
    host = f"https://127.0.0.1:{server.server_port}/pipeline"
    arguments = (
        "kubeflow",
        "submit",
        pipeline_path,
        "--host",
        host,
        "--namespace=a",
        "--token=right",
    )
    project = Project(pipeline_path.parent)
    assert "give --ca-cert" in project.run_command(*arguments, status=2).stderr
    assert "runs-1" in project.run_command(*arguments, "--ca-cert", ca_cert).stdout
    environment = os.environ | {"SSL_CERT_FILE": str(ca_cert)}
    assert "runs-1" in project.run_command(*arguments, env=environment).stdout
