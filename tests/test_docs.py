"""What the manual says of the tests is true."""

import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_each_promise_about_failures_names_a_test_that_exists():
    page = (TESTS.parent / "docs/failures.md").read_text()
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", page)
    missing = [test for file, test in named if f"def {test}(" not in (TESTS / file).read_text()]
    assert (len(named) > 10, missing) == (True, [])
