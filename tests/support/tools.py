"""Servers and other programs, each installed into the cache when a test first needs it."""

import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("WEIR_CACHE") or Path.home() / ".cache/weir")
# All that `make test` may install. Each further tool would cost every newcomer its download and its start.
EVERYDAY = {"duckdb-iceberg", "faketime", "java", "kafka", "minio", "mysql", "postgres"}

# The running test, if it belongs to the everyday set.
everyday_test: str | None = None


@cache
def _install(name: str) -> None:
    subprocess.run([ROOT / "scripts/install", name], check=True, stdin=subprocess.DEVNULL)


def tool(name: str) -> Path:
    """The folder of a tool that `scripts/install` knows."""
    assert everyday_test is None or name in EVERYDAY, f"{everyday_test} needs {name}, so it must be marked slow"
    _install(name)
    return CACHE / "tools" / name


def java(version: str = "java") -> str:
    return str(tool(version) / "bin/java")
