"""What stopping trials saves and costs: one search, run with it and without.

    python benchmarks/search.py trec/ --set width=0.25

The arguments are those of `textray tune`. The times of start-up are read from MLflow.
"""

import json
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, replace

from textray.cli import output
from textray.console import duration
from textray.jobs import SearchLimits
from textray.search import space, trials
from textray.search.report import trials_table
from textray.search.trials import Trial, leader, within_noise
from textray.tracking import store

ORDERS = 1000


@dataclass(frozen=True)
class Search:
    trials: list[Trial]
    test_accuracy: float | None
    seconds: float
    start_up: float

    @property
    def steps(self) -> int:
        return sum(trial.steps for trial in self.trials)


def run(*arguments: str) -> Search:
    command, began = [sys.executable, "-m", "textray", "tune", *arguments], time.time()
    command += ["--fresh", "--json", "--workers=1"]  # the last puts even a small search on Ray Tune
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    seconds, result = time.time() - began, json.loads(printed.stdout)
    trials = [Trial(**trial) for trial in result["trials"]]
    print(f"Pictures: {result['pictures']}")
    tested = result["test"] and result["test"]["accuracy"]
    return Search(trials, tested, seconds, start_up(trials, began))


def start_up(trials: list[Trial], began: float) -> float:
    """The time to the first trial, and each trial's to its first step, over those side by side."""
    opened, waits, spans = [], [], []
    with store.client() as client:
        for trial in trials:
            run = client.get_run(trial.run_id)
            speeds = client.get_metric_history(trial.run_id, "rows_per_second")
            first = min(speeds, key=lambda point: point.step)
            training = first.step * int(run.data.params["batch_size"]) / first.value
            opened.append(run.info.start_time / 1000)
            waits.append(first.timestamp / 1000 - training - opened[-1])
            spans.append((opened[-1], max(point.timestamp for point in speeds) / 1000))
    concurrent = max(sum(a <= moment < b for a, b in spans) for moment in opened)
    return min(opened) - began + sum(waits) / concurrent


def ordered(trials: list[Trial], seed: int) -> list[Trial]:
    grid, tried = [trial.params for trial in trials], []
    while point := space.next_in_grid(grid, tried, seed):
        tried.append(point)
    return [trials[grid.index(point)] for point in tried]


def replay(order: list[Trial]) -> tuple[float, Trial]:
    """The share of the rows and the winner, had these full curves been judged one by one."""
    judged: list[Trial] = []
    for full in order:
        trial = replace(full, rungs=[])
        for rows in trials.rung_steps(SearchLimits.grace, full.rows_seen):
            merit = max((accuracy for seen, accuracy in full.curve if seen <= rows), default=0)
            trial = replace(trial, rungs=[*trial.rungs, merit])
            if trials.falls_behind(trial, judged):
                trial = replace(trial, status="stopped", rows_seen=rows, merit=merit)
                break
        judged.append(trial)
    winner = leader(judged)
    assert winner
    return sum(t.rows_seen for t in judged) / sum(t.rows_seen for t in order), winner


def main() -> None:
    full, stopping = run(*sys.argv[1:], "--set", "grace=1"), run(*sys.argv[1:])
    for title, search in ("With no trial stopped", full), ("With stopping", stopping):
        output.print_table(*trials_table(search.trials, output.stdout.width))
        print(
            f"{title}: {search.steps:,} steps in {duration(search.seconds)}, of which start-up "
            f"{search.start_up:.0f} s ({search.start_up / search.seconds:.1%}). "
            f"The winner's test accuracy: {search.test_accuracy}"
        )
    best = full.trials[0]
    print(f"Steps: {stopping.steps / full.steps:.1%} of the full grid's.")
    print(f"The winners are within the noise: {within_noise(best, stopping.trials[0])}")

    orders = (ordered(full.trials, seed) for seed in range(ORDERS))
    shares, winners = zip(*map(replay, orders), strict=True)
    gaps = [best.merit - winner.merit for winner in winners]
    print(
        f"Replayed in {ORDERS:,} orders: {statistics.mean(shares):.1%} of the steps on average, "
        f"and over 65% in {statistics.mean(share > 0.65 for share in shares):.1%}. "
        f"The winner is {100 * statistics.mean(gaps):.1f} points behind, and at most "
        f"{100 * max(gaps):.1f}."
    )


if __name__ == "__main__":
    main()
