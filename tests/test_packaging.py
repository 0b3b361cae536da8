"""What pip is told: a floor for each library, and only the Pythons that all of them support."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
GROUPS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
LINES = [line.replace("{root:uri}", ROOT.as_uri()) for group in GROUPS for line in group]
REQUIRED = {need.name: need.specifier for need in map(Requirement, LINES)}


def test_each_dependency_has_a_floor():
    floored = {
        name
        for name, specifier in REQUIRED.items()
        if any(clause.operator in (">=", "==") for clause in specifier)
    }
    assert REQUIRED.keys() - floored == {"textray", "gensim"}  # tools/gensim builds one release


def test_the_pinned_versions_are_within_the_ranges():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert [name for name in pins.keys() & REQUIRED if pins[name] not in REQUIRED[name]] == []


def test_boto3_is_held_to_the_releases_that_aiobotocore_works_with():
    """Otherwise pip takes the newest boto3, and then tries each older release of both."""
    needs = map(Requirement, metadata.requires("aiobotocore"))
    [botocore] = [need.specifier for need in needs if need.name == "botocore"]
    assert REQUIRED["boto3"] == botocore


def test_the_one_python_that_is_promised_is_the_one_that_is_tested():
    pythons = SpecifierSet(PROJECT["requires-python"])
    promised = list(pythons.filter(f"3.{minor}" for minor in range(30)))
    assert promised == [(ROOT / ".python-version").read_text().strip()]


def test_the_installed_gensim_has_its_compiled_routines():
    from gensim.models import word2vec

    assert word2vec.FAST_VERSION >= 0
