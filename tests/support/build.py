"""The binary and the connectors under test, each built when a test first needs it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.tools import ROOT

# With WEIR_HOST, the caller has built that binary and all the connectors.
IS_BUILT = "WEIR_HOST" in os.environ
HOST = ROOT / os.environ.get("WEIR_HOST", "target/debug/host")
COMPONENTS = ROOT / "target/test-connectors"

_built: set[str] = set()


def build(*parts: str) -> None:
    """Builds the host and these parts, as `scripts/build` names them."""
    missing = {"host", *parts} - _built
    if missing and not IS_BUILT:
        subprocess.run([ROOT / "scripts/build", "--if-known", *sorted(missing)], check=True, stdin=subprocess.DEVNULL)
        _built.update(missing)


def build_for(arguments: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> None:
    """Builds what `host` needs in order to run with these arguments."""
    if IS_BUILT:
        return
    build()
    # A command that is at fault prints nothing, and says so itself when it runs.
    asked = subprocess.run([HOST, "--needs", *arguments], env=env, cwd=cwd, capture_output=True, text=True)
    build(*asked.stdout.splitlines())


def built(component: str) -> Path:
    """For a test that reads a test connector's file itself."""
    build(component)
    return Path(component)
