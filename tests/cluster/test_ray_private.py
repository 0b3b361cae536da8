"""These fail when Ray is upgraded, until `cluster/ray_private.py` has been checked against it."""

import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

from textray.cluster import ray_private

ROOT = Path(__file__).parents[2]

# The names that it relies on and does not import, by the file of Ray's that has them.
NAMES = {
    "_private/ray_constants.py": ["ENABLE_RAY_CLUSTER", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"],
    "_private/worker.py": ['"_temp_dir"', "global_worker"],
    "_private/state.py": ["_connect_and_get_accessor", '"ActorClassName"'],
    "dashboard/modules/usage_stats/usage_stats_head.py": [ray_private.AUTOSCALER_FILE],
    "_common/usage/usage_constants.py": [ray_private.KUBERAY_VARIABLE],
    "data/dataset.py": ["def _create_executor", "def _build_bundle_iterator"],
    "train/v2/api/data_parallel_trainer.py": [
        "def _create_default_callbacks",
        "PlacementGroupCleanerCallback",
    ],
    "train/v2/_internal/constants.py": [
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER",
    ],
    "train/v2/_internal/execution/controller/controller.py": ["class TrainController:"],
    "tune/tune.py": ["RAY_AIR_NEW_OUTPUT"],
    "dashboard/modules/job/job_supervisor.py": [
        ray_private.JOB_COMMAND_FAILED,
        "Running entrypoint for job",
    ],
}


def test_the_package_allows_only_the_minor_version_that_was_checked():
    major, minor = map(int, ray_private.TESTED_VERSION.split("."))
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [ray] = (each for each in required if each.startswith("ray["))
    assert ray.endswith(f">={major}.{minor},<{major}.{minor + 1}")
    assert version("ray").startswith(f"{major}.{minor}.")


@pytest.mark.parametrize("file", NAMES)
def test_ray_still_has_each_name(file):
    source = (Path(ray_private.ray.__file__).parent / file).read_text()
    assert [name for name in NAMES[file] if name not in source] == []


def test_no_other_file_imports_a_private_part_of_ray():
    private = re.compile(r"\bray(\.\w+)*\.(_[a-z]\w*|v2|generated)\b")
    users = {
        file.name for file in ROOT.glob("platform/**/*.py") if private.search(file.read_text())
    }
    assert users == {"ray_private.py"}
