import hashlib
import shutil

import pytest

from tests.support.build import built
from tests.support.jobs import DISCARD, PRINT, generate, json_lines, json_sink
from tests.support.weir import SCRIPTED, SHOUT


def job_with(weir, role, misdeed, **keys):
    stage = {"connector": SCRIPTED, "misdeed": misdeed, **keys}
    if role == "sink":
        return weir.job(source=generate(), sink=stage)
    return weir.job(source={**stage, "table": "t", "columns": ["id"]}, sink=DISCARD)


@pytest.fixture
def grant(weir):
    """A granted folder with links that lead out of it, beside a file that is not granted."""
    folder = weir.folder / "grant"
    folder.mkdir()
    (folder / "inside").write_text("granted text")
    (weir.folder / "private").write_text("private text")
    (folder / "file-link").symlink_to("../private")
    (folder / "folder-link").symlink_to("..")
    (folder / "broken-link").symlink_to("../new")
    (folder / "inner-link").symlink_to("inside")
    return folder


@pytest.mark.parametrize("role", ["source", "sink"])
@pytest.mark.parametrize(
    ("misdeed", "limits", "message"),
    [
        ("panic", {}, "the scripted panic"),
        ("spin", {"call_timeout": "1s"}, "raise limits.call_timeout"),
        ("allocate", {"memory": "32MiB"}, "more than its 32 MiB: raise limits.memory"),
        ("recurse", {}, "more than its stack"),
    ],
)
def test_a_trap_fails_the_job_and_names_the_connector(weir, role, misdeed, limits, message):
    result = weir.run(job_with(weir, role, misdeed, limits=limits), code=1)
    assert f"error: scripted {role}: " in result.stderr and message in result.stderr
    assert result.summary["retries"] == 0


def test_a_trap_loses_no_row(weir):
    def job(misdeed):
        return weir.job(source=generate(500), sink=[json_sink("out"), {"connector": SCRIPTED, "misdeed": misdeed}])

    weir.run(job("panic"), code=1)
    assert json_lines(weir.folder / "out") == []
    weir.run(job(None))
    assert sorted(row["id"] for row in json_lines(weir.folder / "out")) == list(range(1, 501))


def test_handles_are_limited_and_given_back(weir):
    result = weir.run(job_with(weir, "sink", "hoard-handles", url="out", object="file"), code=1)
    assert "more than 256 connections and files" in result.stderr
    assert list((weir.folder / "out").iterdir()) == []


def test_the_grant_itself_is_open(weir, grant):
    for name in ("inside", "inner-link"):
        assert "granted text" in weir.run(job_with(weir, "source", "read", url="grant", object=name), "--fresh").stderr
    weir.run(job_with(weir, "sink", "write", url="grant", object="a/b"), "--fresh")
    assert (grant / "a/b").read_text() == "written"


@pytest.mark.parametrize(("role", "misdeed"), [("source", "read"), ("sink", "write")])
@pytest.mark.parametrize(
    "path", ["../private", "a/../../private", "{}/private", "file-link", "folder-link/private", "broken-link"]
)
def test_no_path_leads_out_of_the_grant(weir, grant, role, misdeed, path):
    result = weir.run(job_with(weir, role, misdeed, url="grant", object=path.format(weir.folder)), code=2)
    assert "which the job grants" in result.stderr and "private text" not in result.stderr
    assert (weir.folder / "private").read_text() == "private text"
    assert not (weir.folder / "new").exists()


@pytest.mark.parametrize("url", ["grant/inside", "grant/ins*"])
def test_a_file_or_glob_grants_none_of_its_neighbours(weir, grant, url):
    (grant / "neighbour").write_text("private text")
    result = weir.run(job_with(weir, "source", "read", url=url, object="neighbour"), code=2)
    assert "which the job grants" in result.stderr


def test_a_prefix_in_a_bucket_is_a_grant_too(weir, minio, bucket):
    job = job_with(weir, "sink", "write", url=f"s3://{bucket}/grant", client=minio.client, object="../other")
    assert "which the job grants" in weir.run(job, code=2).stderr
    assert minio.keys(bucket) == []


def test_a_source_neither_writes_nor_prints(weir, grant):
    job = job_with(weir, "source", "write", url="grant", object="inside")
    assert "for reading only" in weir.run(job, code=2).stderr
    assert (grant / "inside").read_text() == "granted text"
    result = weir.run(job_with(weir, "source", "print"), "--fresh", code=2)
    assert "only a sink" in result.stderr and result.stdout == ""


def test_only_the_stages_own_endpoints_are_reached(weir, mysql):
    endpoints = {"catalog": {"url": mysql.url}}
    weir.run(job_with(weir, "sink", "connect", object="catalog", endpoints=endpoints))
    for name in ("main", "catalog", mysql.url):
        sink = {"connector": SCRIPTED, "misdeed": "connect", "object": name}
        job = weir.job(source=generate(url=mysql.url, endpoints=endpoints), sink=sink)
        assert "is missing" in weir.run(job, "--fresh", code=2).stderr


def test_a_connector_sees_no_credentials_and_cannot_log_its_secrets(weir, mysql, minio, bucket):
    job = job_with(
        weir,
        "sink",
        "tell-context",
        url=mysql.url.replace("root", "someone:hunter2"),
        client={"password": "hunter3"},
        endpoints={"lake": {"url": f"s3://{bucket}/x", "client": minio.client}},
        secrets={"token": "hunter4"},
    )
    result = weir.run(job, code=1)
    assert f"mysql://127.0.0.1:{mysql.port}" in result.stderr and '"token":"***"' in result.stderr
    shown = result.stderr + result.summary["error"]
    assert [word for word in ("hunter", "someone", minio.ACCESS_KEY) if word in shown] == []


def test_an_option_that_is_marked_as_secret_is_hidden(weir):
    result = weir.run(job_with(weir, "source", None, refused_pin="hunter2"), code=2)
    assert "the server refused ***" in result.stderr
    assert "hunter2" not in result.stderr + str(result.summary)


@pytest.mark.parametrize("secrets", [{"a": "token", "b": "token-hunter2"}, {"a": 'hunter2"'}], ids=["prefix", "quote"])
def test_a_secret_is_hidden_whole(weir, secrets):
    assert "hunter2" not in weir.run(job_with(weir, "sink", "tell-context", secrets=secrets), code=1).stderr


def test_sha256_pins_a_connector(weir):
    digest = hashlib.sha256(built(SCRIPTED).read_bytes()).hexdigest()
    assert f"has the sha256 {digest}" in weir.run(job_with(weir, "sink", "print", sha256="0" * 64), code=2).stderr
    assert weir.run(job_with(weir, "sink", "print", sha256=digest.upper())).stdout == "printed\n"


@pytest.mark.parametrize(
    "content",
    [
        lambda: b"",
        lambda: b"<html>",
        lambda: b"\0asm\1\0\0\0",
        lambda: b"\0asm\x0d\0\1\0",
        lambda: built(SCRIPTED).read_bytes()[:5000],
    ],
    ids=["empty", "text", "empty-module", "empty-component", "cut-short"],
)
def test_a_file_that_is_no_connector_is_refused(weir, tmp_path_factory, content):
    (weir.folder / "mine.wasm").write_bytes(content())
    job = weir.job(source=generate(), sink={"connector": "mine.wasm"})
    result = weir.run(job, code=2, env={"WEIR_CACHE": str(tmp_path_factory.getbasetemp() / "refusals")})
    assert "job.toml:2: sink.connector: mine.wasm is not a Weir connector" in result.stderr


def test_a_connector_is_found_beside_the_job_or_on_s3(weir, minio, bucket):
    def run(connector, code=0, **keys):
        transform = {"connector": connector, "column": "name", **keys}
        return weir.run(weir.job(source=generate(1), transform=transform, sink=PRINT), "--fresh", code=code)

    for name, keys in (("shout.wasm", {}), (f"s3://{bucket}/shout.wasm", {"client": minio.client})):
        assert "there is no file" in run(name, code=2, **keys).stderr
    shutil.copy(built(SHOUT), weir.folder)
    minio.s3.upload_file(SHOUT, bucket, "shout.wasm")
    for name, keys in (("shout.wasm", {}), (f"s3://{bucket}/shout.wasm", {"client": minio.client})):
        assert run(name, **keys).rows[0]["name"].isupper()


@pytest.mark.slow
def test_a_connector_is_compiled_once_into_a_private_cache(weir):
    def compiles():
        result = weir.host("connector", "show", "discard", env={"WEIR_CACHE": str(weir.folder)})
        assert "no options" in result.stdout
        return "compiling the connector discard" in result.stderr

    cache = weir.folder / "components"
    assert [compiles(), compiles()] == [True, False]
    assert cache.stat().st_mode & 0o777 == 0o700
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:1000])
    assert [compiles(), compiles()] == [True, False]
    # Machine code that another user could have replaced is not run.
    cache.chmod(0o777)
    assert compiles()
