"""`make gpu` is for a machine that has PyTorch, and few of textray's other libraries."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ABSENT = ["gensim", "hypothesis", "jieba", "mlflow", "psutil", "pydantic", "ray", "upath"]


@pytest.fixture
def make(tmp_path):
    hiding = f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def make(*arguments, **more):
        command = ["make", f"GPU_PYTHON={sys.executable}", *arguments]
        done = subprocess.run(command, cwd=ROOT, env=environment | more, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    return make


@pytest.mark.slow
def test_make_gpu_does_what_it_can_without_ray_and_says_what_it_skipped(make, tmp_path):
    printed = make("gpu", f"RESULTS={tmp_path}", PYTEST_ADDOPTS="--collect-only -v")
    summary = (tmp_path / "summary.txt").read_text()
    assert summary in printed
    assert (summary.count("passed"), summary.count("skipped: it needs ray")) == (4, 3)
    assert "test_the_host_never_waits_in_a_step" in (tmp_path / "tests.txt").read_text()
    assert "plain, compiled, captured" in (tmp_path / "speed.txt").read_text()
