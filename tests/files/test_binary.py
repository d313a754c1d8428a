"""Any files, byte for byte."""

import gzip
import hashlib
import random

import pytest

from tests.support.files import files, put, refusal, tree

SMALL = {
    "empty": b"",
    "bom.csv": b"\xef\xbb\xbfa,b\r\n1\r\n",
    "packed.gz": gzip.compress(b"stays packed"),
    ".hidden": b"1",
    "_SUCCESS": b"",
    "k=v/deep/er/all bytes": bytes(range(256)),
    '水 坝/it\'s "q".bin': b"2",
    "100%/a%2Fb": b"3",
    "a*b?[c]{d}": b"4",
    "take#1": b"5",
    "back\\slash+plus&": b"6",
    " spaces ": b"7",
}
SLOW = {"throttle": {"bytes_per_second": "16MiB"}, "checkpoint": {"interval": "50ms"}}


def large(seed=1, mebibytes=24):
    return random.Random(seed).randbytes((mebibytes << 20) + 17)


def digests(contents):
    return {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}


def job_of(weir, existing=None, **keys):
    return weir.job(source=files("in", format="binary"), sink=files("out", existing=existing), **keys)


def test_a_folder_is_copied_as_it_is(weir):
    contents = {**SMALL, "large": large(), "n" * 255: b"8"}
    put(weir.folder / "in", contents)
    weir.run(job_of(weir))
    assert digests(tree(weir.folder / "out")) == digests(contents)


def test_a_name_with_a_line_break_is_copied(weir):
    contents = {"Icon\r": b"", "two\nlines": b"1", "tab\there": b"2"}
    put(weir.folder / "in", contents)
    weir.run(job_of(weir))
    assert tree(weir.folder / "out") == contents


def test_a_name_that_is_not_unicode_is_copied_or_named(weir):
    contents = {"caf\udce9.txt": b"1", "other": b"2"}
    put(weir.folder / "in", contents)
    result = weir.run(job_of(weir), code=None)
    assert tree(weir.folder / "out") == contents if result.code == 0 else "caf" in refusal(result)


def test_one_file_and_a_glob_are_copied(weir):
    put(weir.folder / "in", {"a.jpg": b"1", "b.png": b"2", "sub/c.jpg": b"3"})
    for out, url in {"one": "in/b.png", "some": "in/**/*.jpg"}.items():
        weir.run(weir.job(f"{out}.toml", source=files(url, format="binary"), sink=files(out)))
    assert tree(weir.folder / "one") == {"b.png": b"2"}
    assert tree(weir.folder / "some") == {"a.jpg": b"1", "sub/c.jpg": b"3"}


def test_files_go_to_s3_and_back(weir, minio, bucket):
    contents = {**SMALL, "large": large(mebibytes=40)}
    put(weir.folder / "in", contents)
    remote = files(f"s3://{bucket}/copy", client=minio.client, format="binary")
    weir.run(weir.job("up.toml", source=files("in", format="binary"), sink=remote))
    uploaded = {key.removeprefix("copy/"): minio.read(bucket, key) for key in minio.keys(bucket)}
    assert digests(uploaded) == digests(contents)
    assert not minio.s3.list_multipart_uploads(Bucket=bucket).get("Uploads")
    weir.run(weir.job("down.toml", source=remote, sink=files("out")))
    assert digests(tree(weir.folder / "out")) == digests(contents)


def test_folder_markers_on_s3_are_no_files(weir, minio, bucket):
    for key, data in {"in/sub/": b"", "in/sub/a": b"1", "in/empty": b""}.items():
        minio.s3.put_object(Bucket=bucket, Key=key, Body=data)
    weir.run(weir.job(source=files(f"s3://{bucket}/in", client=minio.client, format="binary"), sink=files("out")))
    assert tree(weir.folder / "out") == {"sub/a": b"1", "empty": b""}


def test_a_rerun_copies_only_new_and_changed_files(weir):
    put(weir.folder / "in", {"same": b"1", "changed": b"long at first"})
    job = job_of(weir)
    weir.run(job)
    put(weir.folder / "in", {"changed": b"short", "new": b"3"})
    assert weir.run(job).summary["rows_read"] == 2
    assert tree(weir.folder / "out") == tree(weir.folder / "in")


def test_files_in_the_target_are_replaced_only_when_asked(weir):
    put(weir.folder, {"in/a": b"new", "out/a": b"old"})
    assert "existing" in refusal(weir.run(job_of(weir), code=2))
    assert tree(weir.folder / "out") == {"a": b"old"}
    weir.run(job_of(weir, "overwrite"))
    assert tree(weir.folder / "out") == {"a": b"new"}


@pytest.mark.parametrize("step", ["prepared:4", "decided:4", "committed:3"])
def test_a_file_that_spans_checkpoints_appears_whole_after_a_kill(weir, step):
    contents = {"large": large()}
    put(weir.folder / "in", contents)
    weir.run(job_of(weir, **SLOW), code=-9, env={"WEIR_FAILPOINT": step})
    assert not (weir.folder / "out/large").exists()
    summary = weir.run(job_of(weir, parallelism=3)).summary
    assert summary["rows_read"] < summary["total"]["rows_read"]
    assert digests(tree(weir.folder / "out")) == digests(contents)


@pytest.mark.slow
def test_a_file_that_spans_checkpoints_on_s3_appears_whole_after_a_kill(weir, minio, bucket):
    contents = {"large": large(mebibytes=40)}
    put(weir.folder / "in", contents)
    stages = {"source": files("in", format="binary"), "sink": files(f"s3://{bucket}", client=minio.client)}
    weir.run(weir.job(**stages, **SLOW), code=-9, env={"WEIR_FAILPOINT": "decided:4"})
    assert "large" not in minio.keys(bucket)
    weir.run(weir.job(**stages))
    assert digests({key: minio.read(bucket, key) for key in minio.keys(bucket)}) == digests(contents)


def test_a_file_replaced_while_half_copied_is_copied_anew(weir):
    put(weir.folder / "in", {"large": large()})
    weir.run(job_of(weir, **SLOW), code=-9, env={"WEIR_FAILPOINT": "decided:5"})
    contents = {"large": large(seed=2, mebibytes=20)}
    put(weir.folder / "in", contents)
    weir.run(job_of(weir))
    assert digests(tree(weir.folder / "out")) == digests(contents)


def test_a_fresh_run_clears_the_parts_of_an_abandoned_one(weir):
    contents = {"large": large()}
    put(weir.folder / "in", contents)
    weir.run(job_of(weir, **SLOW), code=-9, env={"WEIR_FAILPOINT": "decided:5"})
    weir.run(job_of(weir), "--fresh")
    assert digests(tree(weir.folder / "out")) == digests(contents)
