"""The commands and their flags. Nothing heavy is imported until one runs, so `--help` is instant.

Most commands only declare their flags, and pass them all to `_execute` as `context.params`.
A command's docstring is its help text.
"""

import io
import sys
from importlib import metadata
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer
from typer.core import TyperGroup

from textray.cli import cluster, flags, output
from textray.cli.logs import diverted
from textray.errors import TextrayError, require
from textray.jobs import InspectJob


class _Commands(TyperGroup):
    """Typer's group of commands, except that an `EOFError` keeps its traceback.

    Typer takes one for Ctrl-D at a prompt, and says only "Aborted". No command here prompts.
    """

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:
            raise RuntimeError("A file or pipe ended unexpectedly.") from error


app = Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
models = Typer(help="List the registered models, or promote one.")
app.add_typer(models, name="models")
app.add_typer(cluster.jobs, name="jobs")


def _print_version(wanted: bool) -> None:
    if wanted:
        output.print_line(f"textray {metadata.version('textray')}")
        raise Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train text classifiers from raw characters, and score large dumps to Parquet."""


@app.command()
def demo(verbose: flags.Verbose = False) -> None:
    """Train, register and score a small model on text that is already on this machine."""
    from textray.cli import demo

    demo.run(verbose)


@app.command()
def inspect(
    context: Context,
    data: flags.Data,
    sample: Annotated[
        int, Option(metavar="N", help="The most records to read.")
    ] = InspectJob.sample,
    set: flags.Set = None,
    text: flags.Text = None,
    label: flags.Label = None,
    task: flags.Task = None,
    encoding: flags.Encoding = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Show what would be read: columns, labels, lengths, duplicates and rejects."""
    _execute("inspect", context.params)


@app.command()
def prepare(
    context: Context,
    data: flags.Data,
    out: flags.Out,
    validation: flags.Validation = None,
    test: flags.Test = None,
    overwrite: flags.Overwrite = False,
    set: flags.Set = None,
    text: flags.Text = None,
    label: flags.Label = None,
    task: flags.Task = None,
    encoding: flags.Encoding = None,
    address: flags.Address = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """De-duplicate, split and shuffle a corpus once, for many training runs."""
    _execute("prepare", context.params)


@app.command()
def train(
    context: Context,
    data: flags.Data,
    model: flags.Family = None,
    budget: Annotated[
        str | None,
        Option(metavar="TIME", help="Such as 90s, 10m or 2h. For auto 5m, and otherwise none."),
    ] = None,
    name: flags.Name = None,
    validation: flags.Validation = None,
    test: flags.Test = None,
    epochs: flags.Epochs = None,
    seed: flags.Seed = None,
    from_: flags.From = None,
    fresh: flags.Fresh = False,
    set: flags.Set = None,
    text: flags.Text = None,
    label: flags.Label = None,
    task: flags.Task = None,
    encoding: flags.Encoding = None,
    workers: flags.Workers = None,
    device: flags.Device = None,
    address: flags.Address = None,
    storage: flags.Storage = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Train a classifier, and register it in MLflow. After a crash, the same command resumes."""
    _execute("train", context.params)


@app.command()
def tune(
    context: Context,
    data: flags.Data,
    space: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,C",
            help="Values to try, or a range: lr=1e-4..1e-2. Repeatable. "
            "By default, vdcnn searches depth and pooling.",
            rich_help_panel=flags.SEARCH,
        ),
    ] = None,
    trials: Annotated[
        int | None,
        Option(
            metavar="N",
            help="The most to run. By default a whole grid, or 20 with a range.",
            rich_help_panel=flags.SEARCH,
        ),
    ] = None,
    budget: Annotated[
        str | None,
        Option(metavar="TIME", help="Such as 90s, 10m or 2h.", rich_help_panel=flags.SEARCH),
    ] = None,
    sample: Annotated[
        int | None,
        Option(metavar="N", help="Search on N training rows.", rich_help_panel=flags.SEARCH),
    ] = None,
    model: flags.Family = None,
    name: flags.Name = None,
    validation: flags.Validation = None,
    test: flags.Test = None,
    epochs: flags.Epochs = None,
    seed: flags.Seed = None,
    from_: flags.From = None,
    fresh: flags.Fresh = False,
    set: flags.Set = None,
    text: flags.Text = None,
    label: flags.Label = None,
    task: flags.Task = None,
    encoding: flags.Encoding = None,
    workers: Annotated[
        int | None, Option(help="For each trial. 1 by default.", rich_help_panel=flags.HARDWARE)
    ] = None,
    concurrent: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Trials at a time. More than there are GPUs share them.",
            rich_help_panel=flags.HARDWARE,
        ),
    ] = None,
    device: flags.Device = None,
    address: flags.Address = None,
    storage: flags.Storage = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Search for the best settings, and register the winner. The same command resumes."""
    _execute("tune", context.params)


@app.command()
def evaluate(
    context: Context,
    model: flags.Model,
    data: flags.Data,
    report: Annotated[
        str | None, Option(metavar="FILE.html", help="Also write a page, with the worst mistakes.")
    ] = None,
    set: flags.Set = None,
    text: flags.Text = None,
    label: flags.Label = None,
    task: flags.Task = None,
    encoding: flags.Encoding = None,
    workers: flags.Workers = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    address: flags.Address = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Measure a model on labelled files, or on the test set of a folder that has splits."""
    _execute("evaluate", context.params)


@app.command()
def score(
    context: Context,
    model: flags.Model,
    data: flags.Data,
    out: flags.Out,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="An input column to copy. Repeatable.")
    ] = None,
    overwrite: flags.Overwrite = False,
    max_errors: Annotated[
        float, Option(metavar="SHARE", help="Fail if more of a file's records have no score.")
    ] = 0.05,
    set: flags.Set = None,
    text: flags.Text = None,
    encoding: flags.Encoding = None,
    workers: flags.Workers = None,
    device: flags.Device = None,
    precision: flags.Precision = None,
    address: flags.Address = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Label every record of the files, to Parquet. The same command again does what is left."""
    _execute("score", context.params)


@app.command()
def predict(
    context: Context,
    model: flags.Model,
    texts: Annotated[
        list[str] | None, Argument(help="If none is given, each line of standard input.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Mark the spans that drove it.")] = False,
    device: flags.Device = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Label a few texts, without Ray."""
    if not texts:
        require(not sys.stdin.isatty(), "Give the texts as arguments, or pipe them in.")
        texts = _read_standard_input()
        require(texts, "Standard input is empty. Give the texts as arguments, or pipe them in.")
    _execute("predict", {**context.params, "texts": texts})


@app.command()
def export(
    context: Context,
    model: flags.Model,
    out: flags.Out,
    format: Annotated[
        str, Option(metavar="folder|onnx", help="ONNX is for the character networks.")
    ] = "folder",
    with_hashes: Annotated[
        bool, Option("--with-hashes", help="Add the hashes that tell which texts it trained on.")
    ] = False,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Write a model to a folder that needs no MLflow."""
    _execute("export", context.params)


@app.command()
def embed(
    context: Context,
    data: flags.Data,
    out: Annotated[
        str, Option(metavar="FILE", help="word2vec's text format, or with .bin its binary one.")
    ],
    method: Annotated[
        str | None, Option(metavar="NAME", help="cbow, the default, skipgram or skipthought.")
    ] = None,
    phrases: Annotated[bool, Option("--phrases", help="Join pairs such as new_york.")] = False,
    epochs: flags.Epochs = None,
    overwrite: flags.Overwrite = False,
    near: flags.Near = None,
    analogies: flags.Analogies = None,
    wordsim: flags.Wordsim = None,
    set: flags.Set = None,
    text: flags.Text = None,
    label: flags.Label = None,
    encoding: flags.Encoding = None,
    device: flags.Device = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Train word vectors, or a sentence encoder for doccnn. The texts need no labels."""
    _execute("embed", context.params)


@app.command()
def probe(
    context: Context,
    vectors: Annotated[
        str, Argument(metavar="FILE", help="Vectors from embed, word2vec or GloVe.")
    ],
    near: flags.Near = None,
    analogies: flags.Analogies = None,
    wordsim: flags.Wordsim = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Show the nearest words in a file of vectors, and score it on analogies or WordSim."""
    _execute("probe", context.params)


@app.command()
def run(
    job: flags.Job,
    set: flags.Set = None,
    json: flags.Json = False,
    verbose: flags.Verbose = False,
) -> None:
    """Run a job file. --set overrides any of its keys."""
    from textray import config

    command, options = config.read_job_file(job)
    _execute(command, {**options, "set": set, "json": json, "verbose": verbose})


app.command()(cluster.submit)


@models.callback(invoke_without_command=True)
def _list_by_default(context: Context, json: flags.Json = False) -> None:
    if context.invoked_subcommand is None:
        list_models(json)


@models.command("list")
def list_models(json: flags.Json = False) -> None:
    """Show every version, with its aliases and validation accuracy."""
    with diverted():
        from textray.tracking import registry

        versions = registry.versions()
    if json:
        output.print_json({"models": versions})
    else:
        output.print_versions(versions)


@models.command()
def promote(
    model: Annotated[str, Argument(metavar="NAME@VERSION")],
    alias: Annotated[str, Option(help="A bare NAME means its champion.")] = "champion",
    json: flags.Json = False,
) -> None:
    """Point an alias at a version."""
    with diverted():
        from textray.tracking import registry

        version = registry.promote(model, alias)
    if json:
        output.print_json(version)
    else:
        output.print_line(f"{version.name}@{alias} is now version {version.version}.")


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow's UI on textray's store, on loopback."""
    from textray.tracking import store

    store.serve_ui(port)


def _execute(command: str, params: dict[str, Any]) -> None:
    """Parse a command's flags into its job, run the job, and print its result."""
    options = {key: value for key, value in params.items() if value not in ((), [])}
    as_json = options.pop("json")
    verbose = options.pop("verbose")
    with diverted(verbose):
        from textray import api, config

        options["set"] = config.parse_assignments(options.get("set") or [])
        job = config.parse(config.JOBS[command], options)
        result = api.run(job)
    if as_json:
        output.print_json({"predictions": result} if command == "predict" else result)
    else:
        output.print_result(job, result)


def _read_standard_input() -> list[str]:
    try:
        return [line.rstrip("\n") for line in io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig")]
    except UnicodeDecodeError:
        raise TextrayError("Standard input is not UTF-8 text. Convert it with iconv.") from None
