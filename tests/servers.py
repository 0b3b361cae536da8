"""Processes that tests start: each listens on loopback, and is stopped by its id."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid

import psutil

from textray.storage import paths


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=240, explain=lambda: "", pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(pause)
    return result


def family(process):
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def can_mount():
    """Whether a process may have mounts of its own, and so stand for another machine."""
    try:
        command = ["unshare", "-Urm", "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class Server:
    """`python -m ...`, which may be stopped and started again on the same port."""

    def __init__(self, *arguments, ready="/health", **environment):
        port = free_port()
        self.command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
        self.url, self.ready, self.environment = f"http://127.0.0.1:{port}", ready, environment

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = psutil.Popen(self.command, env=os.environ | self.environment, **quiet)
        try:
            until(self._answers, pause=0.3)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        kill(self.family())
        self.process.wait()

    def family(self):
        return family(self.process)

    def _answers(self):
        assert self.process.poll() is None, self.command
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):
            return direct.open(self.url + self.ready, timeout=5)
        return None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def mlflow_server(folder, artifacts):
    return Server(
        *("mlflow", "server", "--backend-store-uri", f"sqlite:///{folder}/db", "--workers", 1),
        *("--artifacts-destination", artifacts),
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_MODEL_CATALOG_URI="",
    )


def new_bucket():
    bucket = paths.locate(f"s3://{uuid.uuid4().hex}")
    bucket.fs.mkdir(bucket.path)
    return bucket


class Watched:
    """A `textray` command, with every process and socket that it was seen to have."""

    def __init__(self, folder, environment, *arguments):
        self.stdout, self.stderr = folder / "stdout", folder / "stderr"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            self.process = psutil.Popen(
                [sys.executable, "-m", "textray", *map(str, arguments)],
                env=environment,
                cwd=folder,
                stdout=stdout,
                stderr=stderr,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.family, self.sockets = {self.process}, set()

    def said(self):
        return self.stderr.read_text()

    def wait_for(self, condition, pause=0.1):
        def holds():
            running, result = self.process.poll() is None, condition()
            assert result or running, self.said()
            return result

        return until(holds, explain=self.said, pause=pause)

    def watch(self, until=lambda: False, seconds=300):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and not until():
            assert time.monotonic() < deadline, self.said()
            for process in family(self.process):
                self.family.add(process)
                with contextlib.suppress(psutil.Error):
                    for connection in process.net_connections():
                        ends = filter(None, (connection.laddr, connection.raddr))
                        self.sockets |= {(process.name(), connection.status, e.ip) for e in ends}
            time.sleep(0.5)

    def result(self):
        """What it printed for `--json`, once it has succeeded."""
        self.watch()
        assert self.process.returncode == 0, self.said()
        return json.loads(self.stdout.read_text())

    def survivors(self):
        _, alive = psutil.wait_procs(list(self.family), timeout=30)
        return [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill([*self.family, *family(self.process)])
