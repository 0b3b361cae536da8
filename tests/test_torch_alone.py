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


def test_the_gpu_tests_and_the_benchmark_need_no_more(make):
    quick = 'SPEED=--model "charcnn width=0.02" --rounds 1'
    printed = make("gpu", quick, PYTEST_ADDOPTS="--collect-only -q")
    assert "test_the_host_never_waits_in_a_step" in printed
    assert "made-up rows" in printed
    assert printed.count("plain PyTorch") == 3
