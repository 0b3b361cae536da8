"""Whether the captured step learns as well as the eager one, from the same seed and rows.

    python benchmarks/gpu_learning.py AG_NEWS/train.csv.gz

It trains VDCNN-9 twice, and validates on a tenth of the file. Without a GPU it rehearses.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_speed import DEVICE, ON_GPU, set_up
from textray import models
from textray.corpus import chunks, planning
from textray.corpus.columns import SourceColumns
from textray.corpus.ids import IdShard
from textray.inference.config import ModelConfig
from textray.inference.gpu import PACKED
from textray.jobs import Reading, Recipe
from textray.text.ragged import Examples
from textray.training import loop
from textray.training.checkpoint import Progress
from textray.training.schedule import Schedule

REHEARSAL_ROWS = 500


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    options = parser.parse_args()
    set_up()
    with tempfile.TemporaryDirectory() as scratch:
        spec = new_spec(options.data, Path(scratch))
        train(replace(spec, checkpoint=Path(scratch, "chosen")))
        with mock.patch.object(loop, "_choose_way", lambda *_: None):
            train(replace(spec, checkpoint=Path(scratch, "eager")))


def new_spec(data, scratch):
    found = planning.plan([data], Reading(), labelled=True)
    rows = pa.concat_batches([chunk.usable for each in found for chunk in chunks.read(each)])
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    rows = rows if ON_GPU else rows[:REHEARSAL_ROWS]
    family, labels = models.family("vdcnn"), rows["label"].unique()
    encoder = family.encoder.with_fitted_length(rows["fields"], family.lengths)

    def shard(name, part):
        examples = Examples(encoder(part["fields"]), pc.index_in(part["label"], labels).to_numpy())
        return IdShard.write(scratch / name, examples, len(labels))

    held_out = len(rows) // 10
    training, validation = shard("train", rows[held_out:]), shard("validation", rows[:held_out])
    shape = {} if ON_GPU else {"width": 0.0625}
    config = ModelConfig("vdcnn", shape, encoder, labels.to_pylist(), SourceColumns())
    recipe = Recipe(epochs=None if ON_GPU else 1)
    schedule = Schedule.of(recipe, training.rows, family.settings_type(**shape).training_defaults)
    return loop.TrainSpec(config, schedule, np.ones(len(labels)), [training], [validation], scratch)


def train(spec):
    began, events = time.monotonic(), []
    loop.fit(spec, DEVICE, events.append)
    way = next((event.way for event in events if isinstance(event, loop.WayChosen)), PACKED)
    best = Progress.read(spec.checkpoint).best.metrics
    print(
        f"{way}: {best.accuracy:.2%} of {best.rows:,} rows, log loss {best.log_loss:.3f}, "
        f"in {time.monotonic() - began:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    main()
