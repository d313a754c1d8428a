"""What was written for a release, or stored by one, keeps working."""

import fcntl
import json
import lzma
import zipfile

import pytest

from tests.fleet.ui import aws_variables
from tests.support.failures import crash, script, state_files, step
from tests.support.jobs import PRINT, contents_but_history, generate
from tests.support.weir import Weir
from tests.trust.releasing import CASES, HOST, RELEASED, pair_of, restore
from tests.trust.servers import Servers

VERSIONS = ["0.1.0", "0.2.0"]


@pytest.fixture
def released_address(tmp_path_factory):
    """The checkpoints all name one address, so test processes take turns at it."""
    with (tmp_path_factory.getbasetemp().parent / "released.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield HOST


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "cases",
    [
        pytest.param([case for case in CASES if "pulsar" not in case], id="everyday"),
        pytest.param([case for case in CASES if "pulsar" in case], id="pulsar", marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_checkpoint_resumes(tmp_path, released_address, version, cases):
    with Servers(tmp_path, released_address) as servers:
        for case in cases:
            name = case.replace(":", "-to-")
            pair = pair_of(case, servers, Weir(tmp_path / name))
            with zipfile.ZipFile(RELEASED / version / f"{name}.zip") as archive:
                sent = restore(pair, archive)
            if version != "0.1.0":
                shown = pair.weir.host("jobs", f"s3://{pair.name}/state", "--json", env=aws_variables(servers.minio))
                history = json.loads(shown.stdout)
                assert [job["state"] for job in history["jobs"]] == ["lost"] and not history["problems"]
            summary = pair.finish().summary
            pair.check(sent)
            assert 0 < summary["rows_read"] < pair.size, f"{case} did not go on from its checkpoint"


@pytest.mark.parametrize("version", VERSIONS)
def test_a_component_loads_in_each_role(weir, version):
    component = weir.folder / "old.wasm"
    component.write_bytes(lzma.decompress((RELEASED / version / "scripted.wasm.xz").read_bytes()))
    source, old = {**script([step("insert", (1, "a"))]), "connector": component}, {"connector": component}
    result = weir.run(weir.job(source=source, transform=old, sink=[PRINT, old]))
    assert result.rows == [{"value": 1}] and result.summary["rows_written"] == 2


@pytest.mark.parametrize("file", sorted((RELEASED / "jobs").iterdir()), ids=lambda file: file.name)
def test_a_job_file_is_still_understood(weir, file):
    """`resync` loads each connector and checks its options, and then finds no checkpoint, without any server."""
    copy = weir.folder / file.name
    copy.write_bytes(file.read_bytes())
    assert "has not begun a table yet" in weir.host("resync", copy, "--table", "*", code=2).stderr


def test_a_checkpoint_from_a_newer_version_is_refused_untouched(weir):
    job = weir.job(source=generate(), sink={"connector": "files", "url": "out"})
    crash(weir, job, "decided:2")
    [file] = state_files(weir, "checkpoints")
    file.write_bytes(file.read_bytes().replace(b"weir-checkpoint 2", b"weir-checkpoint 3", 1))
    before = contents_but_history(weir.folder)
    for command in (["run"], ["verify"], ["rejects", "replay"], ["status"]):
        assert "stored by a newer Weir" in weir.host(*command, job, code=1).stderr
    assert contents_but_history(weir.folder) == before
