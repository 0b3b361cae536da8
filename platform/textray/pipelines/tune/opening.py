"""Opening a search: settle its encoders and record them, or take up its ledger."""

from dataclasses import asdict

from textray.cluster.resources import Workers
from textray.console import duration, say
from textray.corpus.prepared import Prepared
from textray.jobs import TuneJob
from textray.pipelines.train import inputs
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.opening import entered, of_corpus
from textray.pipelines.train.unfinished import Slot
from textray.pipelines.tune.bench import ENCODING, fit_encoders
from textray.pipelines.tune.ledger import Ledger
from textray.search import space
from textray.tracking.runs import Run


def gather(job: TuneJob, earlier: Ledger | None) -> Inputs:
    return inputs.gather(job.common, earlier, space.variants(job, *ENCODING, "thesaurus"))


def begin(job: TuneJob, found: Inputs, corpus: Prepared, slot: Slot[Ledger], run: Run) -> Ledger:
    """The encoders are fitted on the whole corpus, as the winner's job would fit them."""
    if record := slot.record:
        ended = sum(trial.status != "running" for trial in record.trials)
        say(f"Resuming search {record.run_id}. Trials that ended: {ended}. --fresh starts anew.")
    else:
        rows, encoders = corpus.manifest.fingerprint, fit_encoders(job, found, corpus)
        record = Ledger(run.id, run.id, found.files, rows, found.base_uri, encoders)
    searched = {f"space.{key}": space.spelt(values) for key, values in job.space.items()}
    run.tag(asdict(job.limits))  # a parameter could not change on a resume
    return entered(record, searched | of_corpus(corpus), corpus, slot, run)


def announce(job: TuneJob, budget: Workers, concurrent: int) -> int | None:
    """Say what is to come. It returns the number of trials, unless only the budget will tell."""
    open_ended = space.has_ranges(job.space) and job.limits.budget and not job.limits.trials
    planned = None if open_ended else space.most_trials(job)
    limits = [f"{planned} trial{'s' * (planned != 1)}"] if planned else []
    limits += [f"a budget of {duration(job.limits.budget)}"] if job.limits.budget else []
    say(f"Searching {space.describe(job.space)}")
    say(f"with {' and '.join(limits)}: {concurrent} at a time, each on {budget}.")
    return planned
