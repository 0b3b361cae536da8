"""Label texts with the ONNX model in this folder. It needs only NumPy and ONNX Runtime.

    python predict.py "some text" "another"

In Python, `Model().probabilities(texts)` has a column for each of `Model().labels`.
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
        self.session = onnxruntime.InferenceSession(str(folder / "model.onnx"))

    def probabilities(self, texts: Sequence[Text]) -> np.ndarray:
        batches = (
            np.stack([*map(self.ids, texts[i : i + BATCH])]) for i in range(0, len(texts), BATCH)
        )
        return np.concatenate([self.session.run(None, {"ids": ids})[0] for ids in batches])

    def ids(self, text: Text) -> np.ndarray:
        config, step = self.config, -1 if self.config["backward"] else 1
        fields = [text] if isinstance(text, str) else self._without_titles(text)
        fields = [unicodedata.normalize("NFKC", field).strip() for field in fields]
        joined = " ".join(filter(None, fields[::step])).replace("\r\n", "\n").replace("\r", "\n")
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
        print(f"{model.labels[row.argmax()]}\t{row.max():.3f}")
