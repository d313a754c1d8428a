"""A slice of `make fuzz`."""

import pytest

from tests.trust.fuzz import TARGETS, fuzz

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_crashes_no_parser(servers, tmp_path, name):
    runs = 5 if name == "messages" else 60
    inputs, crashes = fuzz(name, servers, tmp_path, 1, lambda run: run < runs)
    assert inputs >= runs and crashes == []
