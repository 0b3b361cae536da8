"""Label texts with the ONNX model in this folder. It needs only NumPy and ONNX Runtime.

    python predict.py "some text" "another"

In Python, `Model().probabilities(texts)` has a column for each of `Model().labels`.
A blank text gets a row of NaN.
"""

import hashlib
import json
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

BATCH = 64

Text = str | Sequence[str]  # or a value for each of the config's `text_columns`


class Model:
    """The exported model in a folder."""

    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.config = json.loads((folder / "config.json").read_text("utf-8"))
        self.labels: list[str] = self.config["labels"]
        self.step = -1 if self.config["backward"] else 1
        self.session = onnxruntime.InferenceSession(self._graph(folder))

    def probabilities(self, texts: Sequence[Text]) -> np.ndarray:
        """Return a row for each text, with a column for each label."""
        answers = np.full((len(texts), len(self.labels)), np.nan, np.float32)
        joined = [*map(self.joined, texts)]
        usable = [row for row, text in enumerate(joined) if text]
        for start in range(0, len(usable), BATCH):
            rows = usable[start : start + BATCH]
            ids = np.stack([self.ids(joined[row]) for row in rows])
            answers[rows] = self.session.run(None, {"ids": ids})[0]
        return answers

    def joined(self, text: Text) -> str:
        """Normalise a text's fields and join them, as textray did in training."""
        fields = [text] if isinstance(text, str) else self._without_blanked(text)
        fields = [unicodedata.normalize("NFKC", field).strip() for field in fields]
        joined = " ".join(filter(None, fields[:: self.step]))
        return joined.replace("\r\n", "\n").replace("\r", "\n")

    def ids(self, joined: str) -> np.ndarray:
        """Encode a joined text, cut or padded to the model's length."""
        config = self.config
        symbols = "".join(character.lower()[0] for character in joined)
        if config["unit"] == "byte":
            symbols = symbols.encode().decode("latin-1")
        kept = symbols[:: self.step][: config["length"]]
        ids = [config["ids"].get(symbol, config["other"]) for symbol in kept]
        return np.array(ids + [0] * (config["length"] - len(ids)), np.int64)

    def _graph(self, folder: Path) -> bytes:
        """Read the graph that the config lists. An export that was killed may leave it incoming."""
        checksum = self.config.get("sha256", {}).get("model.onnx")
        for path in folder / f"incoming-{checksum}", folder / "model.onnx":
            if path.is_file():
                graph = path.read_bytes()
                if checksum in (None, hashlib.sha256(graph).hexdigest()):
                    return graph
        raise ValueError(f"{folder / 'model.onnx'} is damaged. Export the model again.")

    def _without_blanked(self, fields: Sequence[str]) -> list[str]:
        """Drop the values that were blanked in training, which the model never saw."""
        blanked = self.config["blanked"]
        return [
            each for i, each in enumerate(fields) if each.strip() not in blanked.get(str(i), ())
        ]


if __name__ == "__main__":
    model = Model()
    for row in model.probabilities(sys.argv[1:] or [*sys.stdin]):
        blank = np.isnan(row).all()
        print("(no text)" if blank else f"{model.labels[row.argmax()]}\t{row.max():.3f}")
