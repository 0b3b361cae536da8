"""The commands that talk to a cluster from outside: `submit` and `jobs`."""

from __future__ import annotations

import shlex
from json import loads
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Argument, Exit, Option, Typer

from textray.cli import flags, output
from textray.console import duration, say

if TYPE_CHECKING:
    from textray.cluster.submission import Submitted

jobs = Typer(help="List a cluster's jobs, read one's log, or stop one.", no_args_is_help=True)

Url = Annotated[
    str | None,
    Option("--address", metavar="URL", help="Ray's dashboard, such as http://127.0.0.1:8265."),
]
Id = Annotated[str, Argument(metavar="ID", help="As submit or jobs list prints it.")]


def submit(
    job: flags.Job,
    address: Url = None,
    no_wait: Annotated[bool, Option("--no-wait", help="Print its id, and return.")] = False,
    set: flags.Set = None,
    json: flags.Json = False,
) -> None:
    """Run a job file on a cluster, follow its log, and exit with its status."""
    from textray import config
    from textray.cluster import submission
    from textray.pipelines.submit import submit

    command, options = config.read_job_file(job)
    options = config.flatten({**options, "set": config.assignments(set or [])})
    config.parse(config.JOBS[command], options)
    with submission.connected(address) as cluster:
        job_id = submit(cluster, job.rpartition("/")[2], command, options, json)
        say(f"Submitted {job_id}. It goes on if this machine is closed. To follow it:")
        say(f"  textray jobs logs {job_id} --follow --address {shlex.quote(cluster.address)}")
        if not no_wait:
            cluster.follow(job_id, say)
        now, log = cluster.find(job_id), cluster.logs(job_id) if json else []

    if json:
        result = next((line for line in reversed(log) if line.startswith('{"')), "{}")
        output.as_object(loads(result) | {"job": now})
    elif no_wait:
        output.line(job_id)
    if not no_wait:
        _conclude(now, quiet=json)


@jobs.command("list")
def list_jobs(address: Url = None, json: flags.Json = False) -> None:
    """Show the cluster's jobs, the oldest first."""
    from textray.cluster import submission

    with submission.connected(address) as cluster:
        found = cluster.all()
    if json:
        output.as_object({"jobs": found})
    elif found:
        rows = [(j.id, j.status, j.title, j.started, duration(j.seconds)) for j in found]
        output.table(["id", "status", "job", "started", ">time"], rows, most=len(rows))
    else:
        output.line("No jobs yet. Submit one: textray submit JOB.yaml")


@jobs.command()
def logs(
    job_id: Id,
    address: Url = None,
    follow: Annotated[
        bool, Option("--follow", help="Go on until it ends, and exit with its status.")
    ] = False,
) -> None:
    """Print a job's log."""
    from textray.cluster import submission

    with submission.connected(address) as cluster:
        cluster.find(job_id)
        if not follow:
            for line in cluster.logs(job_id):
                output.line(line)
            return
        ended = cluster.follow(job_id, output.line)
    _conclude(ended, quiet=False)


@jobs.command()
def stop(job_id: Id, address: Url = None, json: flags.Json = False) -> None:
    """Stop a job. Submitting it again resumes it."""
    from textray.cluster import submission

    with submission.connected(address) as cluster:
        ended = cluster.stop(cluster.find(job_id).id)
    if json:
        output.as_object({"job": ended})
    else:
        output.line(_verdict(ended))


def _conclude(job: Submitted, quiet: bool) -> NoReturn:
    if job.status == "FAILED" and "entrypoint command failed" not in job.message:
        say(job.message, "red")  # it never ran, or lost its node, so its log does not say why
    (say if quiet else output.line)(_verdict(job))
    raise Exit(job.exit_code or 0)


def _verdict(job: Submitted) -> str:
    return f"{job.id} {job.status.lower()} after {duration(job.seconds)}."
