"""Stand-ins that make a whole training take a second: a worker with no process, and a clock."""

import pickle

from textray.cluster.failures import sendable
from textray.inference import devices


class InlineWorker:
    """It takes the place of `WorkerProcess`, and does the work at once, in the test's process."""

    def __init__(self, inbox):
        self.inbox = inbox

    def start(self, work, workers):
        work = pickle.loads(pickle.dumps(work))
        try:
            work(devices.choose(workers.device), lambda event: self.inbox.put((self, event)))
        except Exception as error:
            self.inbox.put((self, sendable(error)))
        else:
            self.inbox.put((self, None))

    def end(self):
        pass


class FakeTime:
    """It takes the place of the time that `Clock` reads, and moves on by `tick` at each reading."""

    def __init__(self):
        self.now = 0.0
        self.tick = 0.0

    def __call__(self):
        self.now += self.tick
        return self.now
