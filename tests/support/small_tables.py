"""Many small tables, and what a job stores for them."""

from collections.abc import Sequence
from contextlib import suppress

from tests.support.failures import checkpoint, rows_in, while_running
from tests.support.mysql_jobs import Databases, numbers
from tests.support.weir import Process, Weir

SMALL_ROWS = 10
# Of a checkpoint, for each table.
MOST_BYTES = 500


def create_small_tables(db: Databases, count: int) -> list[str]:
    """No two have the same columns, so no definition stands for another."""
    names = [f"small_{number:04}" for number in range(count)]
    statements = (
        f"CREATE TABLE {name} (id BIGINT PRIMARY KEY, name VARCHAR(64), age INT, {name}_note VARCHAR(255), "
        f"amount DECIMAL(12,2), update_time DATETIME); "
        f"INSERT INTO {name} SELECT i, CONCAT('user_', i), 0, LEFT(SHA2(i, 256), 32), i, '2025-01-31' "
        f"FROM {numbers(SMALL_ROWS)}"
        for name in names
    )
    db.source("; ".join(statements))
    return names


def stored_sizes(weir: Weir) -> dict[str, int]:
    """The checkpoints and pieces of job.toml, without unfinished ones. The job may be running."""
    sizes = {}
    for kind in ("checkpoints", "pieces"):
        for path in (weir.folder / ".weir/job" / kind).glob("*"):
            with suppress(FileNotFoundError):
                if "." not in path.name:
                    sizes[f"{kind}/{path.name}"] = path.stat().st_size
    return sizes


def written_bytes(before: dict[str, int], after: dict[str, int]) -> int:
    """The largest new checkpoint, and all new pieces."""
    new = {name: size for name, size in after.items() if name not in before}
    largest = max(size for name, size in new.items() if name.startswith("checkpoints/"))
    return largest + sum(size for name, size in new.items() if name.startswith("pieces/"))


def checkpoint_bytes(db: Databases, process: Process, changed: Sequence[str]) -> int:
    """What a running job writes to checkpoint one update in each of these small tables."""
    # An update is read as two rows.
    expected = rows_in(checkpoint(db.weir)) + 2 * len(changed)
    before, seen = stored_sizes(db.weir), dict[str, int]()

    def is_checkpointed() -> bool:
        seen.update(stored_sizes(db.weir))
        return rows_in(checkpoint(db.weir)) >= expected

    db.source("; ".join(["BEGIN", *(f"UPDATE {name} SET age = age + 1 WHERE id = 1" for name in changed), "COMMIT"]))
    while_running(process, is_checkpointed, "the updates are checkpointed")
    return written_bytes(before, seen | stored_sizes(db.weir))
