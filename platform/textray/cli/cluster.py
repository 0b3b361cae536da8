"""The commands that talk to a cluster from outside: `submit` and `jobs`."""

from __future__ import annotations

import shlex
from json import loads
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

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
    options = config.flatten({**options, "set": config.parse_assignments(set or [])})
    _check_options(command, options)
    with submission.connected(address) as cluster:
        title = job.rpartition("/")[2]
        job_id = submit(cluster, title=title, command=command, options=options, as_json=json)
        say(f"Submitted {job_id}. It goes on if this machine is closed. To follow it:")
        say(f"  textray jobs logs {job_id} --follow --address {shlex.quote(cluster.address)}")
        if not no_wait:
            cluster.follow(job_id, say)
        submitted = cluster.find(job_id)
        log = cluster.logs(job_id) if json else []

    if json:
        result = next((line for line in reversed(log) if line.startswith('{"')), "{}")
        output.print_json(loads(result) | {"job": submitted})
    elif no_wait:
        output.print_line(job_id)
    if not no_wait:
        _exit_with_status(submitted, as_json=json)


@jobs.command("list")
def list_jobs(address: Url = None, json: flags.Json = False) -> None:
    """Show the cluster's jobs, the oldest first."""
    from textray.cluster import submission

    with submission.connected(address) as cluster:
        found = cluster.all()
    if json:
        output.print_json({"jobs": found})
    elif found:
        rows = [(j.id, j.status, j.title, j.started, duration(j.seconds)) for j in found]
        output.print_table(["id", "status", "job", "started", ">time"], rows, max_rows=len(rows))
    else:
        output.print_line("No jobs yet. Submit one: textray submit JOB.yaml")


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
        job = cluster.find(job_id)
        if not follow:
            for line in cluster.logs(job.id):
                output.print_line(line)
            return
        ended = cluster.follow(job.id, output.print_line)
    _exit_with_status(ended, as_json=False)


@jobs.command()
def stop(job_id: Id, address: Url = None, json: flags.Json = False) -> None:
    """Stop a job. Submitting it again resumes it."""
    from textray.cluster import submission

    with submission.connected(address) as cluster:
        ended = cluster.stop(cluster.find(job_id).id)
    if json:
        output.print_json({"job": ended})
    else:
        output.print_line(_describe_end(ended))


def _check_options(command: str, options: dict[str, Any]) -> None:
    """Refuse a wrong setting on this machine, before the job is sent."""
    from textray import config

    config.parse(config.JOBS[command], options)


def _exit_with_status(job: Submitted, as_json: bool) -> NoReturn:
    """Say how a job ended, and exit with its code."""
    if job.log_omits_the_cause:
        say(job.message, "red")
    if as_json:
        say(_describe_end(job))  # standard output is for the JSON alone
    else:
        output.print_line(_describe_end(job))
    raise Exit(job.exit_code or 0)


def _describe_end(job: Submitted) -> str:
    return f"{job.id} {job.status.lower()} after {duration(job.seconds)}."
