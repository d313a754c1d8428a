"""Commands as the author of a connector types them, outside this repository."""

import os
import subprocess
from pathlib import Path

from tests.support.build import HOST, build
from tests.support.tools import CACHE

# One build folder serves all projects, so that Arrow is built once.
BUILT = CACHE / "target/outside"


def shell(commands: str, folder: Path, code: int = 0, **env: str) -> subprocess.CompletedProcess[str]:
    """With `host` and Rust, and no C compiler for WebAssembly."""
    build("files", "generate", "print")
    inherited = {name: value for name, value in os.environ.items() if "wasm32" not in name}
    env = {**inherited, "PATH": f"{HOST.parent}:{os.environ['PATH']}", "CARGO_TARGET_DIR": str(BUILT), **env}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", commands], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def component(name: str) -> Path:
    return BUILT / f"wasm32-unknown-unknown/debug/{name}.wasm"
