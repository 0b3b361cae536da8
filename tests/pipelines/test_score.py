import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import CUES, TINY, config, reviews, saved_model, snap_block, write_csv
from textray import TextrayError
from textray.corpus.columns import SourceColumns


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("model"))


def test_every_record_gets_one_row_that_agrees_with_predict(model, tmp_path):
    texts = [text for text, _ in reviews(2500)]
    texts[7], texts[8] = "", texts[9]
    (data := tmp_path / "data").mkdir()
    rows = [(f"{i:04}", text, "mine") for i, text in enumerate(texts)]
    write_csv(data / "a.csv", rows, header=("id", "text", "Prediction"))
    pq.write_table(pa.table({"ID": [7], "text": ["last"], "prediction": ["x"]}), data / "b.parquet")

    out = data / "scores"
    result = textray.score(model, data, out, keep="prediction")
    table = pq.read_table(out).sort_by([("source", "ascending"), ("row", "ascending")])

    assert (result.rows, result.new_rows, result.errors) == (2501, 2501, 1)
    assert table.schema == pa.schema(
        {
            "source": pa.string(),
            "row": pa.int64(),
            "prediction": pa.string(),
            "confidence": pa.float32(),
            "probabilities": pa.struct(dict.fromkeys(CUES, pa.float32())),
            "error": pa.string(),
            "id": pa.string(),
            "input_Prediction": pa.string(),
        }
    )
    assert table["source"].to_pylist() == [str(data / "a.csv")] * 2500 + [str(data / "b.parquet")]
    assert table["row"].to_pylist() == [*range(2500), 0]
    assert table["id"].to_pylist() == [row[0] for row in rows] + ["7"]
    expected = textray.load(model).predict([*texts, "last"])
    assert table["error"].to_pylist() == [p.error for p in expected]
    assert table["prediction"].to_pylist() == [p.prediction for p in expected]
    assert table["confidence"].to_pylist() == pytest.approx(
        [p.confidence for p in expected], abs=1e-4
    )
    assert len(pd.read_parquet(out)) == 2501

    success = json.loads((out / "_SUCCESS").read_text())
    assert (success["model"], success["rows"], success["errors"]) == (str(model), 2501, 1)
    assert success["inputs"][str(data / "b.parquet")]["rows"] == 1

    assert textray.score(model, data, out, keep="prediction").new_rows == 0
    (data / "a.csv").unlink()
    assert textray.score(model, data, out, overwrite=True).rows == 1
    assert {path.name for path in out.iterdir()} == {"_SUCCESS", "part-00000-000000.parquet"}
    assert pq.read_table(out)["ID"].to_pylist() == [7]


def test_too_many_errors_fail_the_job_by_name(model, tmp_path):
    path = write_csv(tmp_path / "holes.csv", [("", "x"), ("", "y")])
    with pytest.raises(TextrayError, match=r"holes\.csv.*2 with no text.*--max-errors"):
        textray.score(model, path, tmp_path / "out")
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert pq.read_table(tmp_path / "out")["prediction"].to_pylist() == [None, None]


def test_a_bad_file_fails_the_job_by_name_once_the_others_are_scored(model, file, tmp_path):
    file("note\nsome words\n", "data/a.csv")
    file("one\ntwo\n", "b.txt")
    file(b"text\n" + b"a\n" * 300 + b"\n" * 20_000 + "é\n".encode("cp1252") * 50, "data/c.csv")
    file(gzip.compress(b"text\nsome words\n")[:-9], "data/d.csv.gz")
    with pytest.raises(TextrayError) as raised:
        textray.score(model, [tmp_path / "data", tmp_path / "b.txt"], tmp_path / "out")
    for cause in ("a.csv has no column 'text'", "c.csv is not utf-8", "d.csv.gz is damaged"):
        assert cause in str(raised.value)
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert pq.read_table(tmp_path / "out")["source"].to_pylist() == [str(tmp_path / "b.txt")] * 2


def test_a_dumps_automatic_titles_do_not_move_its_scores(file, tmp_path):
    origin = SourceColumns(("summary", "reviewText"), "overall")
    model = saved_model(tmp_path / "model", config(origin=origin, **TINY))
    path = file(
        "".join(snap_block("fine", 5, title) for title in ("Five Stars", "", "Hm")), "a.txt"
    )
    assert textray.score(model, path, tmp_path / "out").star_titles == 1
    automatic, none, written = pq.read_table(tmp_path / "out")["confidence"].to_pylist()
    assert automatic == pytest.approx(none, abs=1e-6) != written


@pytest.mark.parametrize("names", [["notes.txt"], ["_SUCCESS", "part-00000-000000.parquet"]])
def test_overwrite_never_touches_what_others_wrote(model, corpus, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("mine")
    with pytest.raises(TextrayError, match="did not write"):
        textray.score(model, corpus / "test.csv", tmp_path, overwrite=True)
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * len(names)
