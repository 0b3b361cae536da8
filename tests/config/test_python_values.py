"""The Python API takes the containers that its users have."""

from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import textray
from textray.cli.commands import app

MODEL = Path(__file__).parents[1] / "stored/v1/vdcnn"
TEXTS = ["a superb box", None, "awful"]


@pytest.mark.parametrize(
    "texts",
    [
        TEXTS,
        pd.Series(TEXTS, index=[7, 8, 9]),
        pd.Series(TEXTS, dtype="string"),
        np.array(TEXTS),
        pa.chunked_array([TEXTS]),
        iter(TEXTS),
    ],
    ids=["list", "series", "series with NA", "numpy", "arrow", "iterator"],
)
def test_predict_answers_as_a_loaded_model_does(texts):
    answers = textray.predict(MODEL, texts)
    assert answers == textray.load(MODEL).predict(TEXTS)
    assert [answer.error for answer in answers] == [None, "no text", None]


@pytest.mark.parametrize("explain", [False, True])
def test_no_texts_get_no_answers(explain):
    assert textray.predict(MODEL, [], explain=explain) == []


def test_a_whole_table_is_not_taken_for_texts():
    with pytest.raises(textray.TextrayError, match="one column"):
        textray.predict(MODEL, pd.DataFrame({"text": TEXTS}))


def test_data_may_be_what_a_glob_yields(corpus):
    assert textray.inspect(corpus.glob("train.*")).rows == 1200


def test_the_command_tells_its_version():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"textray {metadata.version('textray')}\n")
