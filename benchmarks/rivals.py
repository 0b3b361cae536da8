"""The other ways to score. Each takes texts and gives probabilities, with its best settings."""

import contextlib
import io
import string
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import torch

from racing import seconds
from textray.models import vdcnn

BATCHES = 2, 4, 8, 16, 32, 64
SPACED = str.maketrans({"\n": " "} | {mark: f" {mark} " for mark in string.punctuation})


class Plain:
    """A function of padded ids, run at its best batch size."""

    def __init__(self, forward, encoder, batch=None):
        self.forward, self.encoder = forward, encoder
        self.batch = batch or self._best_batch()

    def __call__(self, texts):
        ids = torch.from_numpy(self.encoder(texts).padded(self.encoder.length))
        return self._run(ids, self.batch)

    @torch.inference_mode()
    def _run(self, ids, batch):
        return torch.cat([self.forward(part) for part in ids.split(batch)]).softmax(-1).numpy()

    def _best_batch(self):
        ids = torch.randint(self.encoder.size, (max(BATCHES), self.encoder.length))
        return min(
            BATCHES, key=lambda n: min(seconds(partial(self._run, ids, n)) for _ in range(2))
        )


def onnx_runtime(net, plain):
    """Its k-max is ONNX's TopK, which is the same function and quicker there."""
    import onnxruntime

    def top_k(x, k):
        return x.gather(-1, x.topk(k).indices.sort().values)

    example, rows = torch.zeros(2, net.length, dtype=torch.long), torch.export.Dim("rows")
    with mock.patch.object(vdcnn, "kmax", top_k), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(net, (example,), dynamic_shapes=[{0: rows}])
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)

    def forward(ids):
        return torch.from_numpy(session.run(None, {"ids": ids.numpy()})[0])

    return Plain(forward, plain.encoder)


def compiled(net, plain):
    """With its weights frozen, so that it may fold batch norm in and lay them out once."""
    torch.compiler.reset()
    forward = torch._inductor.config.patch(freezing=True)(torch.compile(net, dynamic=False))
    return Plain(forward, plain.encoder, max(plain.batch, 16))


def ray_data(plain, texts, threads):
    """The rows/s of `map_batches` with one actor, from its first result on. Ray must be up."""
    import ray.data

    class Actor:
        def __init__(self, plain):
            from textray.inference import devices

            devices.dedicate_process(threads)
            self.plain = plain

        def __call__(self, batch):
            scores = self.plain(batch["fields"].combine_chunks())
            return {"scores": scores, "done": np.full(len(scores), time.time())}

    ray.data.DataContext.get_current().enable_progress_bars = False
    blocks = [pa.table({"fields": texts[i : i + 64]}) for i in range(0, len(texts), 64)]
    dataset = ray.data.from_arrow(blocks * 4).map_batches(
        Actor,
        fn_constructor_args=[plain],
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=1),
        num_cpus=threads,
    )
    done = np.array([row["done"] for row in dataset.take_all()])
    return (done > done.min()).sum() / np.ptp(done)


def fasttext(texts, labels):
    """Ten dimensions and word pairs, as in its paper."""
    import fasttext

    def clean(texts):
        return [text.lower().translate(SPACED) for text in texts]

    with tempfile.TemporaryDirectory() as folder:
        lines = (f"__label__{y} {x}\n" for x, y in zip(clean(texts), labels, strict=True))
        (file := Path(folder, "train.txt")).write_text("".join(lines), encoding="utf-8")
        model = fasttext.train_supervised(str(file), dim=10, wordNgrams=2, thread=1, verbose=0)
    return lambda texts: model.predict(clean(texts), k=-1)


def scikit_learn(texts, labels):
    """A linear SVM on TF-IDF of words and word pairs."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return make_pipeline(tfidf, LinearSVC(C=0.5)).fit(texts, labels).decision_function
