"""Work for real worker processes, which must be able to import it."""

import os
import signal
from collections import defaultdict


def count_to(end, device, report):
    for number in range(end):
        report(number)


def fail(error, device, report):
    report("failing")
    raise error


def report_pid(device, report):
    report(os.getpid())


def die(device, report):
    os.kill(os.getpid(), signal.SIGKILL)


class Picky(Exception):
    def __init__(self, one, other):
        super().__init__(f"{one} and {other}")


class ToyTrials:
    """Trials by name, each a list of segments."""

    def __init__(self, **segments):
        self.segments, self.waiting = segments, list(segments)
        self.events, self.errors = defaultdict(list), {}

    def next_trial(self):
        return self.waiting.pop(0) if self.waiting else None

    def next_segment(self, name):
        return self.segments[name].pop(0) if self.segments[name] else None

    def on_event(self, name, event):
        self.events[name].append(event)

    def on_error(self, name, error):
        self.errors[name] = error

    def show_progress(self):
        pass
