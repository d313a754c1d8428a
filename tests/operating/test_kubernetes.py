"""`host k8s`, on a real API server and controller manager."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.build import HOST, build, built
from tests.support.failures import Copy
from tests.support.jobs import DISCARD, generate
from tests.support.kubelet import Image
from tests.support.tools import CACHE, ROOT
from tests.support.weir import SHOUT

IMAGE = "weir:test"
STATE = {"url": "s3://bucket/state"}


@pytest.fixture
def s3(minio):
    return {**minio.client, "secret_access_key": "${S3_SECRET}"}


@pytest.fixture
def deploy(weir, namespace, kubelet, minio):
    # The pods run their jobs past the harness, which would build what each needs.
    build("all")
    kubelet.images[IMAGE] = Image(HOST, {"WEIR_CACHE": str(CACHE)})
    secret = [f"--from-literal=S3_SECRET={minio.SECRET_KEY}", "--from-literal=word.txt=from a file"]
    namespace.kubectl("create", "secret", "generic", "job", *secret)

    def apply(job, *flags):
        manifests = weir.host("k8s", job, "--image", IMAGE, *flags).stdout
        assert minio.SECRET_KEY not in manifests
        namespace.apply(manifests)

    return apply


def test_three_workers_copy_each_row_once_though_one_is_killed(
    weir, mysql, src, dst, minio, bucket, s3, deploy, kubelet
):
    copy = Copy("s3", weir, mysql, src, dst)
    copy.to_s3(minio, bucket)
    copy.sink["client"] = copy.checkpoint["client"] = s3
    deploy(copy.job(1, rate=600), "--workers", 3)
    kubelet.wait(lambda: sum(pod.ready for pod in kubelet.pods()) == 3 and copy.copied(), "all three are at work")
    kubelet.kill(kubelet.pods({"batch.kubernetes.io/job-completion-index": "1"})[0])
    assert kubelet.finish("job") == "Complete"
    copy.assert_exact()
    assert sorted(code for pod in kubelet.pods() for code in pod.exit_codes) == [0, 0, 0, 137]

    pod = kubelet.pods()[-1]
    line = json.loads(pod.stderr.splitlines()[-1])
    assert (line["pod"], line["node"], line["worker"]) == (pod.name, "stand-in", 1)
    [container] = pod.manifest["spec"]["containers"]
    assert container["resources"]["limits"] == {"cpu": "1", "memory": "2Gi"}
    assert container["securityContext"]["readOnlyRootFilesystem"]


def test_an_endless_job_is_a_stateful_set_that_can_be_scaled(weir, db, bucket, s3, deploy, kubelet, namespace):
    db.source("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a")
    job = db.cdc(checkpoint={"url": f"s3://{bucket}/state", "client": s3, "interval": "200ms"})
    for turn, workers in enumerate((2, 1), 1):
        deploy(job, "--workers", workers)

        def is_rolled_out(workers=workers):
            running = [pod for pod in kubelet.pods() if pod.running]
            return len(running) == workers and all(pod.ready and f"/{workers}" in str(pod.command) for pod in running)

        kubelet.wait(is_rolled_out, "the pods are ready")
        db.source(f"INSERT INTO a VALUES ({turn}); INSERT INTO b VALUES ({turn})")
        kubelet.wait(
            lambda turn=turn: len(db.target("SELECT * FROM a UNION ALL SELECT * FROM b")) == 2 * turn, "they arrive"
        )
    db.assert_copied()
    assert {code for pod in kubelet.pods() for code in pod.exit_codes} == {0}


def test_each_scheduled_run_has_its_id_and_date(weir, minio, bucket, s3, deploy, kubelet, namespace):
    minio.s3.put_object(Bucket=bucket, Key="shout.wasm", Body=built(SHOUT).read_bytes())
    shout = {"connector": f"s3://{bucket}/shout.wasm", "connector_client": s3, "column": "v"}
    shout["sha256"] = hashlib.sha256(built(SHOUT).read_bytes()).hexdigest()
    query = (
        "SELECT '${RUN_DATE}' AS today, '${PREVIOUS_DATE}' AS previous, '${file:words/word.txt} ${X}' AS v FROM input"
    )
    transforms = [{"connector": "sql", "query": query}, shout]
    checkpoint = {"url": f"s3://{bucket}/state", "client": s3}
    job = weir.job(source=generate(1), transform=transforms, sink={"connector": "print"}, checkpoint=checkpoint)
    deploy(job, "--schedule", "0 0 * * *", "--set", "X=$(pod_name) $(POD_NAME)")

    # As if the controller had missed today's run, so that the test waits for no clock.
    today = datetime.now(UTC).date()
    missed = {"status": {"lastScheduleTime": f"{today - timedelta(1)}T00:00:00Z"}}
    namespace.request("PATCH", "cronjobs/job/status", missed)
    namespace.kubectl("create", "job", "again-2025-03-01", "--from=cronjob/job")
    kubelet.wait(lambda: [pod.exit_codes for pod in kubelet.pods()] == [[0], [0]], "both have run")
    rows = sorted(tuple(json.loads(pod.stdout).values()) for pod in kubelet.pods())
    text = "FROM A FILE $(POD_NAME) $(POD_NAME)"
    assert rows == [("2025-03-01", "2025-02-28", text), (str(today), str(today - timedelta(1)), text)]
    runs = {key.split("/")[3] for key in minio.keys(bucket, "state/job/runs/")}
    assert runs == {one["metadata"]["name"] for one in namespace.items("jobs")}


def test_the_example_is_accepted_and_names_its_secrets(weir, namespace):
    result = weir.host("k8s", ROOT / "examples/on-kubernetes.toml", "--workers", 3)
    assert "statefulset.apps/shop-to-lake created" in namespace.apply(result.stdout)
    assert "generic shop-to-lake --from-literal=MYSQL_PASSWORD=... --from-literal=S3_ENDPOINT" in result.stderr


def test_neither_a_comment_nor_an_unused_value_reaches_the_manifests(weir):
    job = weir.job(source=generate(), sink=DISCARD, checkpoint=STATE)
    job.write_text(job.read_text() + '# url = "mysql://u:hunter2@db"\n')
    assert "hunter2" not in weir.host("k8s", job, "--set", "UNUSED=hunter2").stdout


def test_an_invalid_job_is_not_tried_again(weir, bucket, s3, deploy, kubelet):
    deploy(weir.job(source=generate(rowz=1), sink=DISCARD, checkpoint={"url": f"s3://{bucket}/state", "client": s3}))
    assert kubelet.finish("job") == "PodFailurePolicy"


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({"checkpoint": None}, [], "checkpoint.url: a pod keeps no files"),
        ({"sink": {"connector": "files", "url": "/data/out"}}, [], "sink.url: a pod keeps no files"),
        ({"sink": {"connector": "mysql", "url": "mysql://u:hunter2@db"}}, [], "sink.url has a secret"),
        ({"sink": {"connector": "mysql", "url": "mysql://u:${P}@db"}}, ["--set", "P=hunter2"], "sink.url has a secret"),
        ({"checkpoint": {**STATE, "client": {"secret_access_key": "hunter2"}}}, [], "secret_access_key has a secret"),
        ({"checkpoint": {**STATE, "client": {"secret_access_key": "${S:-hunter2}"}}}, [], "has a secret"),
        ({"transform": {"connector": "mask", "secrets": {"key": "hunter2"}}}, [], "secrets.key has a secret"),
        ({"transform": {"connector": "mine.wasm"}}, [], "is not in the image"),
        ({"source": {"connector": "s3://b/mine.wasm", "sha256": "00"}}, [], "give a --kind"),
        ({"source": {"connector": "mysql", "mode": "${MODE}"}}, ["--schedule", "@daily"], "give --runs"),
        ({"name": "订单"}, [], "give a --name"),
        ({}, ["--kind", "stateful-set"], "comes to an end"),
        ({}, ["--schedule", "daily"], "five fields"),
    ],
)
def test_what_would_leak_or_be_lost_is_refused(weir, keys, flags, message):
    job = weir.job(**{"source": generate(), "sink": DISCARD, "checkpoint": STATE, **keys})
    result = weir.host("k8s", job, *flags, code=2)
    assert message in result.stderr and "hunter2" not in result.stderr and result.stdout == ""
