"""Which cases are everyday ones, and which only `make test-all` runs."""

from collections import defaultdict

import pytest

# A test that uses one of these is slow without saying so.
SLOW_FIXTURES = {"browser", "guarded_pulsar", "kubernetes", "prometheus", "pulsar", "pushgateway"}


def is_slow(case: pytest.Function) -> bool:
    return bool(case.get_closest_marker("slow") or SLOW_FIXTURES.intersection(case.fixturenames))


def covering(cases: list[set[str]]) -> set[int]:
    """The indexes of a few cases that together have every value that any case has."""
    chosen: set[int] = set()
    lacking = set().union(*cases)
    while lacking:
        gains = [len(values & lacking) for values in cases]
        best = gains.index(max(gains))
        chosen.add(best)
        lacking -= cases[best]
    return chosen


def thin_matrices(cases: list[pytest.Function]) -> None:
    """Marks a matrix's cases as slow, except for a few that have each value of each parameter."""
    matrices = defaultdict(list)
    for case in cases:
        if case.get_closest_marker("matrix") and hasattr(case, "callspec") and not is_slow(case):
            matrices[case.path, case.originalname].append(case)
    for matrix in matrices.values():
        kept = covering([{repr(parameter) for parameter in case.callspec.params.items()} for case in matrix])
        for index, case in enumerate(matrix):
            if index not in kept:
                case.add_marker(pytest.mark.slow)
