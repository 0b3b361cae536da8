"""What `submit` sends. tests/system has it with a cluster."""

import shlex
import subprocess
import sys

import pytest
import yaml

from textray import TextrayError
from textray.pipelines.submit import submit


class ThisMachine:
    """It stands for a cluster that has the same files, and starts no job."""

    def output_of(self, command):
        _, *arguments = shlex.split(command)
        return subprocess.check_output([sys.executable, *arguments], text=True).splitlines()

    def submit(self, kind, title, command, package):
        self.job = yaml.safe_load(shlex.split(command)[2])
        self.uploaded = {file.suffix for file in package.rglob("*") if file.is_file()}
        return "an-id"


def test_paths_are_spelt_out_and_names_and_uris_are_left_alone(file, monkeypatch):
    data = file("text,label\n", "it's $here.csv")
    monkeypatch.chdir(data.parent)
    named = {"test": ["s3://bucket/test.csv", "ag_news"], "model": "vdcnn"}
    options = {
        "data": [data.name],
        "storage": "new/work",
        "space": {"thesaurus": [None, data.name]},
    }
    cluster = ThisMachine()
    assert submit(cluster, "title", "tune", options | named, as_json=True) == "an-id"
    assert cluster.job == named | {
        "command": "tune",
        "data": [str(data)],
        "storage": str(data.parent / "new/work"),
        "space": {"thesaurus": [None, str(data)]},
    }
    assert cluster.uploaded == {".py", ".jinja"}


def test_a_path_that_the_cluster_lacks_is_refused_before_the_job_is_sent(tmp_path):
    options = {"model": "registered", "data": [str(tmp_path / "absent.csv")]}
    with pytest.raises(TextrayError, match=r"has no \S+absent\.csv \(data\)\.\n"):
        submit(ThisMachine(), "title", "evaluate", options, as_json=False)
