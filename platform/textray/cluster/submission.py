"""Ray's Jobs API, from a machine outside the cluster."""

import asyncio
import logging
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient, JobType

from textray.cluster import ray_private, ray_session
from textray.errors import TextrayError, require

ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
CHECK = "textray checks the paths of a job"
STOP_SECONDS = 30  # for a stopped job to tidy up in


@dataclass(frozen=True)
class Submitted:
    """A job on the cluster, as `jobs list` shows it."""

    id: str
    title: str
    status: str  # PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED
    exit_code: int | None  # once it has ended
    started: str
    seconds: float
    message: str

    @property
    def log_omits_the_cause(self) -> bool:
        """Whether it failed without running or lost its node, so that only `message` says why."""
        return self.status == "FAILED" and ray_private.JOB_COMMAND_FAILED not in self.message


class Jobs:
    """The jobs of one cluster."""

    def __init__(self, client: JobSubmissionClient) -> None:
        self.client = client
        self.address = client.get_address()

    def submit(self, kind: str, title: str, command: str, package: Path | None = None) -> str:
        """Start a command, and return its id. An uploaded `package` hides an installed one."""
        settings = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}
        upload = {"py_modules": [str(package)]} if package else {}
        return self.client.submit_job(
            submission_id=f"{kind}-{secrets.token_hex(4)}",
            entrypoint=command,
            runtime_env={**settings, **upload},
            metadata={"title": title},
        )

    def output_of(self, command: str) -> list[str]:
        """Run a short command on the head, and return its lines. It is not listed as a job."""
        job = self.wait(self.submit("check", CHECK, command))
        require(job.exit_code == 0, f"The cluster cannot run Python: {job.message[-500:]}")
        return self.logs(job.id)

    def all(self) -> list[Submitted]:
        """Return the submitted jobs, the oldest first."""
        jobs = [job for job in self.client.list_jobs() if job.type == JobType.SUBMISSION]
        jobs.sort(key=lambda job: job.start_time or 0)
        return [job for job in map(_describe, jobs) if job.title != CHECK]

    def find(self, job_id: str) -> Submitted:
        """Return the job of this id, or tell the user that there is none."""
        known = {job.id: job for job in self.all()}
        require(job_id in known, f"The cluster has no job {job_id!r}. See: textray jobs list")
        return known[job_id]

    def logs(self, job_id: str) -> list[str]:
        """Return the lines that a job has printed so far."""
        return _lines(self.client.get_job_logs(job_id))

    def follow(self, job_id: str, show: Callable[[str], None]) -> Submitted:
        """Show each line that a job prints, and return the job once it has ended."""

        async def tail() -> None:
            async for text in self.client.tail_job_logs(job_id):
                for line in _lines(text):
                    show(line)

        asyncio.run(tail())
        return self.wait(job_id)

    def wait(self, job_id: str) -> Submitted:
        """Return a job once it has ended."""
        while not self.client.get_job_status(job_id).is_terminal():
            time.sleep(0.5)
        return _describe(self.client.get_job_info(job_id))

    def stop(self, job_id: str) -> Submitted:
        """Stop a job, and return it once it has ended."""
        self.client.stop_job(job_id)
        return self.wait(job_id)


@contextmanager
def connected(address: str | None) -> Iterator[Jobs]:
    """Yield the jobs of the cluster at a URL, and explain any failure to reach it."""
    address = address or next(filter(None, map(os.environ.get, ADDRESS_VARIABLES)), "")
    parts = urlsplit(address)
    require(
        parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc,
        "--address takes the URL of Ray's dashboard, such as http://127.0.0.1:8265. "
        "The token goes in RAY_AUTH_TOKEN.",
    )
    logging.disable(logging.INFO)  # Ray's modules each set their own level
    # Ray would let these variables overrule the address, and send the token through a proxy.
    overrides: Mapping[str, str] = dict.fromkeys(ADDRESS_VARIABLES, address)
    try:
        with ray_session.environment({**overrides, **ray_session.loopback_unproxied()}):
            yield Jobs(JobSubmissionClient(address))
    except AuthenticationError:
        raise TextrayError(
            f"The cluster at {address} needs its token, and none or another was found. "
            "Put it in RAY_AUTH_TOKEN or ~/.ray/auth_token."
        ) from None
    except (OSError, RuntimeError, aiohttp.ClientError) as error:
        raise TextrayError(
            f"Ray's Jobs API at {address} failed: {str(error)[:300]}\n"
            "Check the address and the tunnel. A job that was submitted goes on: textray jobs list"
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def _lines(log: str) -> list[str]:
    """Return a log's lines, but for the two with which Ray opens it."""
    opening = ray_private.JOB_LOG_OPENING
    return [line for line in log.split("\n") if line and not re.match(opening, line)]


def _describe(job: JobDetails) -> Submitted:
    exit_code = None
    if job.status.is_terminal():
        # A job that a signal ended, or that never ran, has no code of its own to pass on.
        exit_code = 0 if job.status == "SUCCEEDED" else max(job.driver_exit_code or 1, 1)
    start = (job.start_time or 0) / 1000
    return Submitted(
        id=job.submission_id or "",
        title=(job.metadata or {}).get("title", job.entrypoint),
        status=job.status.value,
        exit_code=exit_code,
        started=f"{datetime.fromtimestamp(start):%Y-%m-%d %H:%M}",
        seconds=round((job.end_time / 1000 if job.end_time else time.time()) - start, 2),
        message=job.message or "",
    )
