"""The everyday build has what a job needs, and says how to get what it lacks."""

import os
import shutil
import subprocess

import pytest

from tests.support.build import build
from tests.support.jobs import PRINT, generate
from tests.support.tools import ROOT
from tests.support.weir import SHOUT


@pytest.mark.parametrize(
    ("example", "parts"),
    [("first.toml", ["generate", "iceberg"]), ("mysql-to-parquet.toml", ["files", "mysql"])],
)
def test_a_job_needs_only_its_own_parts(weir, example, parts):
    variables = ["--set", "SOURCE=mysql://127.0.0.1", "--set", "DATABASE=shop"]
    assert weir.host("--needs", "run", ROOT / "examples" / example, *variables).stdout.split() == parts


def test_asking_leaves_a_piped_secret_to_the_job(weir):
    os.mkfifo(weir.folder / "secret")
    job = weir.job(source={"connector": "mysql", "url": "mysql://sync:${file:secret}@127.0.0.1"}, sink=PRINT)
    assert weir.start("--needs", "check", job).finish(seconds=30).stdout == "all\n"


def test_make_run_builds_and_runs_a_job(weir):
    job = weir.job(source=generate(3), transform={"connector": SHOUT, "column": "name"}, sink=PRINT)
    env = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "ARGS")}
    done = subprocess.run(["make", "--silent", "run", f"JOB={job}"], cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count('{"id":')) == (0, 3), done.stderr


def test_a_binary_without_a_connector_says_how_to_get_it(weir):
    build()
    alone = shutil.copy(ROOT / "target/debug/host", weir.folder)
    done = subprocess.run([alone, "run", weir.job(source=generate(3), sink=PRINT)], capture_output=True, text=True)
    assert done.returncode == 2 and "the connector generate" in done.stderr and "make build" in done.stderr
