"""`evaluate`: measure a model on labelled files. Every usable row counts, duplicates too."""

from collections.abc import Sequence

from textray import cluster
from textray.cluster.backend import SharedPath
from textray.cluster.scorers import Scorers
from textray.corpus.sources import Source, paths_of
from textray.corpus.splits import SplitFinder, describe
from textray.errors import require
from textray.jobs import EvaluateJob
from textray.report import page
from textray.report.evaluation import Evaluation, measure
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.tracking.references import load_model


def evaluate(job: EvaluateJob) -> Evaluation:
    """Return the model's figures on the files, and write the page of them if one is asked for."""
    uri, model = load_model(job.model)
    model.check_precision(job.precision)
    finder = SplitFinder(job.reading, classes=model.config.labels)
    inputs = finder.for_measuring(job.data, like=model.config.origin)
    report = _report_path(job.report, inputs) if job.report else None

    with cluster.open_backend(job.hardware, paths_of(inputs), cluster.SMALL_TO_SCORE) as backend:
        scorers = Scorers.choose(backend, job.hardware, model.families, job.precision)
        backend.check_shared(SharedPath.of_inputs(inputs), scorers.workers)
        sums = measure(model, inputs, scorers)

    evaluation = sums.evaluation(model.config.labels)
    if report:
        title = f"{uri} ({model.family})"
        rows = describe([source.table for source in inputs])
        html = page.render(evaluation, sums.mistakes, title, rows, quoting=True)
        paths.write_file(report, html.encode())
    return evaluation


def _report_path(name: str, inputs: Sequence[Source]) -> AnyPath:
    """Check where the page is to go, so that a slip such as `--report test.csv` costs no data."""
    path = paths.locate(name)
    require(
        path.suffix.lower() in (".html", ".htm") and not path.is_dir(),
        f"--report takes a file such as report.html, not {name}.",
    )
    is_input = path.exists() and path.resolve() in (each.resolve() for each in paths_of(inputs))
    require(not is_input, f"--report {name} is one of the inputs. Name another file.")
    return path
