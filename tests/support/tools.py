"""Servers and other programs, each installed into the cache when a test first needs it."""

import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("WEIR_CACHE") or Path.home() / ".cache/weir")


@cache
def tool(name: str) -> Path:
    """The folder of a tool that `scripts/install` knows."""
    subprocess.run([ROOT / "scripts/install", name], check=True, stdin=subprocess.DEVNULL)
    return CACHE / "tools" / name


def java(version: str = "java") -> str:
    return str(tool(version) / "bin/java")
