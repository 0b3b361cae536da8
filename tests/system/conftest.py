"""A cluster as users have one: a head that takes no workers, two nodes, MLflow and a bucket."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from samples import bare_environment, cli
from servers import Watched, can_mount, family, free_port, kill, mlflow_server, new_bucket

QUICK_TO_MISS_A_NODE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}


class Cluster:
    """Where mounts are allowed, the workers cannot see `private`, which holds TEXTRAY_HOME."""

    def __init__(self, folder, environment):
        self.folder, self.private, self.nodes = folder, folder / "private", []
        self.private.mkdir()
        self.autoscaler_file = folder / "ray_bootstrap_config.yaml"
        self.autoscaler_file.write_text("{}")  # which also keeps Ray from asking where it runs
        self.token = secrets.token_hex(32)
        self.environment = bare_environment(
            HOME=folder,
            PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            TEXTRAY_HOME=self.private / "home",
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=self.token,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0,
            RAY_USAGE_STATS_ENABLED=0,
            RAY_enable_metrics_collection=0,
            GLOO_SOCKET_IFNAME="lo",
            **environment,
        )

    def start_head(self):
        head = self._start(
            [],
            num_cpus=0,
            include_dashboard=True,
            dashboard_port=free_port(),
            temp_dir=str(self.folder / "ray"),
            _system_config=QUICK_TO_MISS_A_NODE,
        )
        self.address, self.url = head["address"], f"http://{head['dashboard']}"

    @property
    def workers(self):
        return self.nodes[1:]

    def add_worker(self):
        hide = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"']
        prefix = [*hide, self.private] if can_mount() else []
        self._start(prefix, num_cpus=1, gcs_address=self.address, node_manager_port=0)

    def kill_node(self, node):
        kill(family(node))
        node.wait()
        self.nodes.remove(node)

    def resize(self, workers):
        while len(self.workers) > workers:
            self.kill_node(self.workers[-1])
        while len(self.workers) < workers:
            self.add_worker()

    def processes(self, title):
        """Those of each worker node that has any."""
        found = {node: [p for p in family(node) if title in _title(p)] for node in self.workers}
        return {node: processes for node, processes in found.items() if processes}

    def on_head(self, folder, *arguments, **environment):
        """A command that joins the cluster. A variable of None is unset."""
        values = self.environment | {"RAY_ADDRESS": self.address} | environment
        return Watched(folder, {k: str(v) for k, v in values.items() if v}, *arguments)

    def from_laptop(self, folder, *arguments, token=True):
        """The laptop has the token, and none of the cluster's other settings."""
        environment = bare_environment(HOME=folder, RAY_ADDRESS="127.0.0.1:9")
        environment |= {"RAY_AUTH_TOKEN": self.token if token is True else token} if token else {}
        return cli(*arguments, "--address", self.url, env=environment, cwd=folder)

    def submit(self, folder, *flags, token=True, **job):
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        return self.from_laptop(folder, "submit", "job.yaml", *flags, token=token)

    def _start(self, prefix, **options):
        script = Path(__file__).with_name("node.py")
        with (self.folder / "nodes.log").open("a") as log:
            command = [*prefix, sys.executable, script, json.dumps(options)]
            node = psutil.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=log)
        self.nodes.append(node)
        started = next((line for line in node.stdout if line.startswith(b"{")), None)
        assert started, (self.folder / "nodes.log").read_text()
        return json.loads(started)


def _title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


@pytest.fixture(scope="session")
def tracking(s3, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder, artifacts = tmp_path_factory.mktemp("mlflow"), new_bucket()
        with mlflow_server(folder, artifacts) as server:
            server.folder, server.artifacts = folder, artifacts
            patch.setenv("MLFLOW_TRACKING_URI", server.url)
            yield server


@pytest.fixture(scope="session")
def machines(s3, tracking):
    folder = Path(tempfile.mkdtemp(prefix="textray-", dir="/tmp"))  # short enough for sockets
    with_password = tracking.url.replace("://", "://me:the-secret-of-mlflow@")
    machines = Cluster(folder, s3 | {"MLFLOW_TRACKING_URI": with_password})
    try:
        machines.start_head()
        yield machines
    finally:
        for node in machines.nodes[::-1]:
            machines.kill_node(node)
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def nodes(machines):
    """The cluster with two worker nodes, whatever the last test did to it."""
    machines.autoscaler_file.write_text("{}")
    machines.resize(2)
    return machines
