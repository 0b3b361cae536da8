"""cluster.yaml is only read here. No test launches it."""

import copy
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import ValidationError

from textray.cluster.resources import Workers, fit_workers, launchable_machines
from textray.jobs import Hardware

ROOT = Path(__file__).parents[2]
CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
HEAD, GPU = CONFIG["available_node_types"].values()


def test_ray_accepts_it_and_would_not_accept_a_misspelt_key():
    from ray.autoscaler._private.util import prepare_config, validate_config

    with_defaults = prepare_config(copy.deepcopy(CONFIG))
    validate_config(with_defaults)
    with pytest.raises(ValidationError):
        validate_config(with_defaults | {"max_worker": 4})


def test_the_head_is_on_demand_and_the_gpus_are_spot_and_scale_to_zero():
    assert "InstanceMarketOptions" not in HEAD["node_config"]
    assert GPU["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert GPU["min_workers"] == 0
    full_size = [HEAD["resources"], *launchable_machines(CONFIG)]
    assert fit_workers(Hardware(), full_size, None) == Workers(4, 4, "gpu")


def test_it_needs_a_token_opens_no_port_and_installs_the_pinned_versions():
    assert CONFIG["auth_mode"] == "token"
    assert "security_group" not in CONFIG["provider"]
    assert "0.0.0.0" not in str(CONFIG)
    assert "--constraint constraints.txt" in CONFIG["setup_commands"][-1]
    assert all((ROOT / path).exists() for path in CONFIG["file_mounts"].values())


def test_the_nodes_get_the_projects_python_and_each_folder_that_pip_reads():
    python = (ROOT / ".python-version").read_text().strip()
    assert any(f"uv venv --python {python} " in command for command in CONFIG["setup_commands"])
    folders = re.findall(r"\{root:uri\}/(\w+)", (ROOT / "pyproject.toml").read_text())
    for folder in ["platform", *folders]:
        assert CONFIG["file_mounts"][f"~/textray/{folder}"] == folder
