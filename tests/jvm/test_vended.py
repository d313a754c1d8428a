"""A proxy before the real REST catalog adds keys that MinIO limits to the table's folder."""

import json
import time
from contextlib import closing

import boto3

from tests.lakes.conftest import Lake, checkpoints, delete, put, refusal
from tests.support.failures import crash
from tests.support.proxy import Proxy


def keys_for(minio, location):
    bucket, folder = location.removeprefix("s3://").split("/", 1)
    listing = {"Action": "s3:ListBucket", "Resource": f"arn:aws:s3:::{bucket}"}
    statements = [
        {"Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket}/{folder}/*"},
        {**listing, "Condition": {"StringLike": {"s3:prefix": f"{folder}/*"}}},
    ]
    policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **one} for one in statements]}
    login = {"aws_access_key_id": minio.ACCESS_KEY, "aws_secret_access_key": minio.SECRET_KEY}
    sts = boto3.client("sts", endpoint_url=minio.endpoint, region_name="us-east-1", **login)
    role = {"RoleArn": "arn:aws:iam::1:role/table", "RoleSessionName": "table"}
    keys = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
    return {
        "s3.access-key-id": keys["AccessKeyId"],
        "s3.secret-access-key": keys["SecretAccessKey"],
        "s3.session-token": keys["SessionToken"],
        "s3.session-token-expires-at-ms": str(int(time.time() * 1000) + 100),
    }


def test_a_table_is_written_and_read_with_its_own_keys(weir, minio, catalog, spark, dst):
    secrets, vends = [], True

    def answer(request):
        status, headers, body = request.forward(catalog.port)
        if status == 200 and vends and "x-iceberg-access-delegation" in request.headers:
            table = json.loads(body)
            keys = keys_for(minio, table["metadata"]["location"])
            secrets.append(keys["s3.secret-access-key"])
            body = json.dumps({**table, "storage-credentials": [{"prefix": "s3", "config": keys}]}).encode()
        return status, headers, body

    lake, name = Lake("iceberg", weir, "s3://warehouse", minio), f"{dst}.t"
    with closing(Proxy(answer)) as proxy:
        client = {"endpoint": minio.endpoint, "vended_credentials": True}
        own = {"client": client, "endpoints": {"catalog": {"url": proxy.url}}}
        source = checkpoints([put(1, "a"), put(2, "b")], [delete(1, "a"), put(3, "c")])
        job = weir.job(source=source, route=[{"from": "shop.t", "to": name}], sink=lake.sink(**own))
        crash(weir, job, "prepared:1")
        result = weir.run(job)
        rows = lake.printed(tables=[name], **own).rows
        assert sorted(row["id"] for row in rows) == [2, 3]
        assert not any(secret in result.stderr for secret in secrets)
        vends = False
        assert "gave no keys" in refusal(lake.printed(None, tables=[name], **own))
    assert spark.sql(f"SELECT id FROM rest.{name} ORDER BY id") == [{"id": 2}, {"id": 3}]
    assert not any("/_weir/" in key for key in minio.keys("warehouse", dst))
