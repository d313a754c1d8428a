import pytest

from tests.support.failures import script
from tests.support.jobs import PRINT


@pytest.fixture
def select(weir):
    """Runs a query on one batch of rows of the table shop.t, and returns the job's result."""

    def run(query, columns, rows, *later, code=0, errors=None, changes=False, source_key=(), **options):
        steps = [step if isinstance(step, dict) else {"rows": step} for step in (rows, *later)]
        source = script(steps, columns=columns, changes=changes, key=source_key)
        job = weir.job(
            source=source, transform={"connector": "sql", "query": query, **options}, sink=PRINT, errors=errors
        )
        return weir.run(job, "--fresh", code=code)

    return run


def update(before, after):
    return [{"_op": "update-before", **before}, {"_op": "update-after", **after}]


def change(operation, **row):
    return {"_op": operation, **row}


def shown(result):
    return [tuple(row.values()) for row in result.rows]
