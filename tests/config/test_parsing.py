from pathlib import Path

import pytest

from textray import TextrayError
from textray.config import JOBS, parse, parse_assignments, read_job_file
from textray.jobs import Range, ScoreJob, TrainJob, TuneJob
from textray.models import vdcnn

JOB_FILES = sorted((Path(__file__).parents[2] / "jobs").glob("*.yaml"))


def test_flags_job_files_and_python_make_the_same_job(tmp_path):
    flags = ["depth=17", "shortcuts=true", "lr=1e-3", "class_weights={no: 2, 5: 3}"]
    path = tmp_path / "job.yaml"
    path.write_text(
        "command: train\ndata: [a.csv]\nname: 007\nmodel: vdcnn\nworkers: 2\ntest:\n"
        "set: {depth: 17, shortcuts: true, lr: 1e-3, class_weights: {no: 2, 5: 3}}"
    )
    common = {"name": "007", "workers": 2, "model": "vdcnn"}
    python = {"depth": 17, "shortcuts": True, "lr": 0.001, "class_weights": {"no": 2, 5: 3}}
    job, *others = (
        parse(TrainJob, options)
        for options in (
            {"data": ["a.csv"], **common, "set": parse_assignments(flags)},
            read_job_file(str(path))[1],
            {"data": Path("a.csv"), **common, **python},
        )
    )
    assert others == [job, job]
    assert job.model_settings == vdcnn.Settings(depth=17, shortcuts=True)
    assert job.training.class_weights == {"no": 2, "5": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dept": 17}, "no setting 'dept'. Did you mean 'depth'"),
        ({"model": "vdcnn", "depth": 18}, "depth must be 9, 17, 29 or 49"),
        ({"model": "vdcnn", "pooling": "mean"}, "should be 'max', 'kmax' or 'conv'"),
        ({"size": "large"}, "size is a setting of charcnn"),
        ({"model": "vdcn"}, "Did you mean 'vdcnn'"),
        ({"model": "charcnn", "length": 122}, "length must be from 123"),
        ({"channels": "rand"}, "channels is a setting of kimcnn, doccnn, not auto"),
        ({"depth": 17}, "depth is a setting of vdcnn, not auto. Use --model vdcnn"),
        ({"recipe": "paper"}, "Use --model vdcnn"),
        ({"length": 256}, "Name one: --model vdcnn"),
        ({"budget": "soon"}, "write 90s, 10m or 1h30m"),
        ({"budget": "0s"}, "budget must be above 0"),
        ({"model": "bow", "encoder": "bytes"}, "encoder is a setting of vdcnn, charcnn, crnn"),
        ({"model": "ngram", "buckets": 2**40}, "buckets must be from 16 to 67,108,864"),
        ({"model": "kimcnn", "dropout": "nan"}, "dropout must be from 0 to 0.99"),
        ({"model": "doccnn", "min_kernel": 4}, "min_kernel cannot be above max_kernel"),
        ({"lr": "fast"}, "lr cannot be 'fast'"),
        ({"lr": "nan"}, "lr must be above 0"),
        ({"workers": 0}, "workers must be above 0"),
        ({"data": []}, "needs 'data'"),
    ],
)
def test_a_wrong_setting_gets_the_fix(options, message):
    with pytest.raises(TextrayError, match=message):
        parse(TrainJob, {"data": "a.csv", **options})


def test_another_commands_setting_is_unknown():
    with pytest.raises(TextrayError, match="no setting 'depth'"):
        parse(ScoreJob, {"model": "m", "data": "a.csv", "out": "o", "depth": 9})


def test_a_range_is_refused_only_where_each_value_needs_its_own_vocabulary():
    search = {"data": "a.csv", "space": ["ngrams=1..3"]}
    assert parse(TuneJob, {**search, "model": "ngram"}).space == {"ngrams": Range(1, 3)}  # hashed
    with pytest.raises(TextrayError, match="needs its own vocabulary"):
        parse(TuneJob, {**search, "model": "tfidf"})


@pytest.mark.parametrize("path", JOB_FILES, ids=lambda path: path.name)
def test_the_shipped_jobs_are_valid(path):
    command, options = read_job_file(str(path))
    assert isinstance(parse(JOBS[command], options), JOBS[command])
