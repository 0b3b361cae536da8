"""Closing a run: register its best model, test it once, and set it against the champion."""

from collections import Counter
from dataclasses import asdict, dataclass, replace

from textray.console import say
from textray.corpus.prepared import Prepared
from textray.errors import TextrayError
from textray.inference.config import StoredModel
from textray.pipelines import evaluate
from textray.pipelines.actors import Pool
from textray.pipelines.train import calibrating, watcher
from textray.pipelines.train.inputs import Inputs
from textray.report import page
from textray.report.evaluation import Evaluation, EvaluationSums
from textray.storage.folders import Confirm
from textray.tracking import registry, store
from textray.tracking.runs import Run

REPORT = "report.html"
LEAST_SECONDS, SHARE = 15, 0.06  # what closing takes of a budget


@dataclass(frozen=True)
class ChampionResult:
    """The champion, on the new model's validation rows."""

    model: str
    validation: Evaluation


@dataclass(frozen=True)
class Training:
    model: str
    name: str
    version: int
    champion: bool
    family: str
    run_id: str
    validation: Evaluation
    test: Evaluation | None
    rival: ChampionResult | None
    int8_accuracy: float | None  # on the validation rows
    seconds: float = 0


def left_to_train(budget: float, testing: float = 0) -> float:
    """`testing` is the seconds that the test set may take."""
    return budget - LEAST_SECONDS - min(max(testing, SHARE * budget), budget / 3)


@dataclass(frozen=True)
class Closing:
    inputs: Inputs
    corpus: Prepared  # that the model was trained on
    whole: Prepared  # the same, unless that is a sample
    scorers: Pool
    run: Run
    confirm: Confirm
    step: int = 0  # at which the results are logged

    def publish(self, model: StoredModel, name: str, tempered: bool = False) -> Training:
        run, base = self.run, self.inputs.base
        model, review = calibrating.calibrated(
            replace(model, seen=base.seen if base else None),
            self.corpus,
            self.scorers.for_rows(self.corpus.manifest.splits["validation"]),
            tempered,
        )
        validation = self._record("best_validation", review, model)
        watcher.warn_of_chance(validation)
        source = run.log_model(model)
        self.confirm()
        version = store.patiently(
            lambda: registry.register(name, source, run.id, model.family, validation.accuracy),
            run.wait_minutes,
        )
        if (int8 := model.int8.accuracy if model.int8 else None) is not None:
            run.log({"int8_validation_accuracy": int8}, self.step)

        test, split = None, "the validation split"
        if self.whole.shards("test"):
            rejected, split = Counter(self.whole.manifest.test_rejected), "the test set"
            review = replace(self._measure(model, self.whole, "test"), rejected=rejected)
            test = self._record("test", review, model)
        title, quoting = f"{version.uri} ({model.family})", self.inputs.job.quote_texts
        run.attach_text(
            REPORT, page.render(test or validation, review.mistakes, title, split, quoting)
        )

        champion = registry.CHAMPION in version.aliases
        measures = validation, test, None if champion else self._rival(name), int8
        return Training(
            version.uri, name, version.version, champion, model.family, run.id, *measures
        )

    def _rival(self, name: str) -> ChampionResult | None:
        """The new model is registered by now, so nothing here may fail the run."""
        try:
            uri, model = registry.fetch(name)
            review = self._measure(model, self.corpus, "validation")
        except TextrayError as error:
            say(f"The champion cannot be measured on these rows. {error}")
            return None
        return ChampionResult(uri, self._record("champion_validation", review, model))

    def _measure(self, model: StoredModel, corpus: Prepared, split: str) -> EvaluationSums:
        pool = self.scorers.for_rows(corpus.manifest.splits[split])
        return evaluate.measure(model, corpus.sources(split), pool)

    def _record(self, split: str, review: EvaluationSums, model: StoredModel) -> Evaluation:
        measured = review.evaluation(model.config.labels)
        self.run.log(measured.scalars(split), self.step)
        self.run.attach(f"{split}.json", asdict(measured))  # labels cannot be in a metric's key
        return measured
