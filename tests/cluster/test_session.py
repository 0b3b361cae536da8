"""The embedded Ray and MLflow, run from a bare shell as a user would."""

import ipaddress
import json
import os
import signal
import socketserver
import subprocess
import sys
import threading

import pytest

import textray
from samples import bare_environment
from servers import Watched, family, kill


@pytest.fixture
def proxy():
    """A proxy on loopback that records each request's first line, and forwards nothing."""
    requests = []

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().decode().strip())
            self.wfile.write(b"HTTP/1.1 502 Recorded\r\nContent-Length: 0\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", requests
        server.shutdown()


def is_loopback(ip):
    address = ipaddress.ip_address(ip)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.ray
def test_a_training_run_contacts_nothing_and_listens_on_loopback(tmp_path, corpus, proxy):
    url, requests = proxy
    (home := tmp_path / "empty").mkdir()
    proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], url)
    environment = bare_environment(HOME=home, **proxies)

    control = "import requests; requests.get('http://127.0.0.1:9/control')"
    subprocess.run([sys.executable, "-c", control], env=environment, check=True)
    assert requests == ["GET http://127.0.0.1:9/control HTTP/1.1"]
    requests.clear()

    options = ["--workers", 2, "--epochs", 1, "--model=vdcnn", "--set=width=0.0625", "--json"]
    with Watched(tmp_path, environment, "train", corpus / "train.csv", *options) as run:
        run.watch()
        assert run.process.returncode == 0, run.stderr.read_text()
        assert run.survivors() == []

    assert requests == []
    assert any(name.startswith("ray::RayTrain") for name, _, _ in run.sockets)
    assert {socket for socket in run.sockets if not is_loopback(socket[2])} == set()
    assert [path.name for path in home.iterdir()] == [".textray"]
    assert {path.name for path in tmp_path.iterdir()} == {"empty", "stdout", "stderr"}
    assert json.loads(run.stdout.read_text())["model"].startswith("models:/corpus")
    assert "pid=" not in run.stderr.read_text()


@pytest.mark.parametrize(
    "with_ray",
    [pytest.param(True, marks=pytest.mark.ray), pytest.param(False, marks=pytest.mark.slow)],
)
def test_ctrl_c_leaves_no_process_and_keeps_the_best_model(tmp_path, corpus, with_ray):
    environment = bare_environment(TEXTRAY_HOME=tmp_path / "home")
    options = [
        "--epochs",
        9999,
        "--model=vdcnn",
        "--set=width=0.0625",
        *["--workers", 1] * with_ray,
    ]
    with Watched(tmp_path, environment, "train", corpus / "train.csv", *options) as run:
        run.watch(until=lambda: "Epoch 1:" in run.stderr.read_text())
        os.killpg(run.process.pid, signal.SIGINT)
        run.watch(seconds=60)
        assert run.process.returncode == 130, run.stderr.read_text()
        assert (len(run.family) > 5) == with_ray
        assert run.survivors() == []

    assert "Traceback" not in run.stderr.read_text()
    assert list((tmp_path / "home/scratch").iterdir()) == []
    [kept] = (tmp_path / "home/checkpoints").iterdir()
    assert str(kept) in run.stderr.read_text()
    assert textray.load(kept).predict("superb")[0].error is None


@pytest.mark.slow
def test_a_small_job_outlives_its_worker_and_no_worker_outlives_the_job(corpus, tmp_path):
    def worker():
        [found] = (p for p in family(run.process) if "textray.cluster.local" in str(p.cmdline()))
        return found

    environment = bare_environment(TEXTRAY_HOME=tmp_path / "home")
    options = ["--epochs", 9999, "--model=vdcnn", "--set=width=0.0625", "--set=patience=9999"]
    with Watched(tmp_path, environment, "train", corpus / "train.csv", *options) as run:
        run.wait_for(lambda: "Epoch 1:" in run.said(), pause=0.01)
        kill([worker()])
        run.wait_for(lambda: "Epoch" in run.said().partition("Its process died")[2])
        assert run.said().count("Epoch 1:") == 1
        run.family.add(worker())
        kill([run.process])
        assert run.survivors() == []
