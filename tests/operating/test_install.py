"""The archive, and what shells and editors are given."""

import json
import os
import re
import subprocess
import tarfile
import tomllib

import jsonschema
import pytest

from tests.support.tools import ROOT

JOB = '[source]\nconnector = "generate"\nrows = 2\n\n[sink]\nconnector = "print"\n'


@pytest.mark.slow
def test_the_archive_runs_a_job_from_an_empty_folder(tmp_path):
    subprocess.run(["make", "build"], cwd=ROOT, check=True)
    made = subprocess.run([ROOT / "scripts/dist", tmp_path], check=True, capture_output=True, text=True)
    with tarfile.open(made.stdout.strip()) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    [home], empty = (tmp_path / "unpacked").iterdir(), tmp_path / "empty"
    empty.mkdir()
    (empty / "job.toml").write_text(JOB)

    def run(*words):
        env = {"PATH": str(home / "bin"), "HOME": str(empty)}
        return subprocess.run(words, cwd=empty, env=env, check=True, capture_output=True, text=True)

    first = run("weir", "run", "job.toml")
    assert len(first.stdout.splitlines()) == 2 and "compiling" in first.stderr
    # As in the image, whose cache can't be written.
    for path in [*(empty / ".cache").rglob("*")]:
        path.chmod(0o500)
    assert "compiling" not in run("host", "run", "job.toml", "--fresh").stderr
    assert re.fullmatch(r"host \d+\.\d+\.\d+\n", run("weir", "--version").stdout)
    libraries = subprocess.run(["ldd", home / "bin/host"], check=True, capture_output=True, text=True).stdout
    assert set(re.findall(r"(lib[\w+]+)\.so\S* =>", libraries)) <= {"libc", "libm", "libgcc_s"}

    complete = "COMP_WORDS=(weir ver); COMP_CWORD=1; _weir weir ver weir; echo ${COMPREPLY[*]}"
    script = f"source {home}/share/completions/weir.bash; {complete}"
    assert subprocess.check_output(["bash", "-c", script], text=True, env={"PATH": os.environ["PATH"]}) == "verify\n"


@pytest.fixture
def validator(weir):
    schema = json.loads(weir.host("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_takes_the_examples(validator):
    files = list((ROOT / "examples").glob("*.toml"))
    assert len(files) > 3
    for text in [*(file.read_text() for file in files), 'parallelism = "${N}"\n' + JOB]:
        validator.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("rows = 2", "rowz = 2"), ("rows = 2", 'rows = "two"'), ('"print"', '"pirnt"'), ("[sink]", "[sinks]")],
)
def test_the_schema_refuses_what_the_host_does(weir, validator, right, wrong):
    (weir.folder / "job.toml").write_text(JOB.replace(right, wrong))
    weir.host("check", weir.folder / "job.toml", code=2)
    assert not validator.is_valid(tomllib.loads(JOB.replace(right, wrong)))
