"""Label texts with the ONNX model in this folder. It needs only NumPy and ONNX Runtime.

    python predict.py "some text" "another"

In Python, `Model().probabilities(texts)` has a column for each of `Model().labels`.
A blank text gets a row of NaN.
"""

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
    def __init__(self, folder: Path = Path(__file__).parent) -> None:
        self.config = json.loads((folder / "config.json").read_text("utf-8"))
        self.labels: list[str] = self.config["labels"]
        self.step = -1 if self.config["backward"] else 1
        self.session = onnxruntime.InferenceSession(str(folder / "model.onnx"))

    def probabilities(self, texts: Sequence[Text]) -> np.ndarray:
        answers = np.full((len(texts), len(self.labels)), np.nan, np.float32)
        joined = [*map(self.joined, texts)]
        usable = [row for row, text in enumerate(joined) if text]
        for start in range(0, len(usable), BATCH):
            rows = usable[start : start + BATCH]
            ids = np.stack([self.ids(joined[row]) for row in rows])
            answers[rows] = self.session.run(None, {"ids": ids})[0]
        return answers

    def joined(self, text: Text) -> str:
        fields = [text] if isinstance(text, str) else self._without_titles(text)
        fields = [unicodedata.normalize("NFKC", field).strip() for field in fields]
        return (
            " ".join(filter(None, fields[:: self.step])).replace("\r\n", "\n").replace("\r", "\n")
        )

    def ids(self, joined: str) -> np.ndarray:
        config, step = self.config, self.step
        symbols = "".join(character.lower()[0] for character in joined)
        if config["unit"] == "byte":
            symbols = symbols.encode().decode("latin-1")
        ids = [config["ids"].get(s, config["other"]) for s in symbols[::step][: config["length"]]]
        return np.array(ids + [0] * (config["length"] - len(ids)), np.int64)

    def _without_titles(self, fields: Sequence[str]) -> list[str]:
        """Amazon makes titles such as "Five Stars" from the rating. The model never saw them."""
        blanked = self.config["blanked"]
        return [
            each for i, each in enumerate(fields) if each.strip() not in blanked.get(str(i), ())
        ]


if __name__ == "__main__":
    model = Model()
    for row in model.probabilities(sys.argv[1:] or [*sys.stdin]):
        blank = np.isnan(row).all()
        print("(no text)" if blank else f"{model.labels[row.argmax()]}\t{row.max():.3f}")
