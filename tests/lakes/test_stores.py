"""Stores that speak S3 with a difference, and catalogs that want a login, each on a mock."""

import json
import re
from contextlib import closing
from urllib.parse import parse_qs

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.lakes.conftest import checkpoints, only, put, refusal
from tests.support.files import PRINT, files
from tests.support.proxy import Proxy

pytestmark = only("iceberg")


@pytest.fixture
def open_minio(minio, bucket):
    """Its bucket takes requests without keys, so that a mock may change them."""
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": f"arn:aws:s3:::{bucket}*"}
    minio.s3.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}))
    return minio


def client(proxy):
    return {"endpoint": proxy.url, "anonymous": True}


@pytest.mark.parametrize("vendor", ["oss", "cos", None])
def test_a_store_must_have_some_conditional_write(weir, s3_lake, open_minio, vendor):
    def answer(request):
        if request.headers.pop("if-none-match", None) and vendor == "oss":
            return 501, {}, b"<Error><Code>NotImplemented</Code></Error>"
        if request.method == "PUT" and request.headers.get(f"x-{vendor}-forbid-overwrite") == "true":
            request.headers["if-none-match"] = "*"
        status, headers, body = request.forward(open_minio.port)
        return 409 if status == 412 and request.method == "PUT" else status, headers, body

    with closing(Proxy(answer)) as proxy:
        result = s3_lake.load(checkpoints([put(1, "a")], [put(2, "b")]), code=None, client=client(proxy))
    if vendor:
        assert result.code == 0 and s3_lake.values() == [(1, "a"), (2, "b")], result.stderr
    else:
        assert "ignores conditional writes" in refusal(result)


def test_a_listing_without_a_token_goes_on(weir, kind, open_minio, bucket):
    for number in range(105):
        open_minio.s3.put_object(Bucket=bucket, Key=f"in/{number:03}.csv", Body=f"id\n{number}\n".encode())

    def answer(request):
        request.path += "&max-keys=100" if "list-type" in request.path else ""
        status, headers, body = request.forward(open_minio.port)
        return status, headers, re.sub(rb"<NextContinuationToken>.*</NextContinuationToken>", b"", body)

    with closing(Proxy(answer)) as proxy:
        assert len(weir.run(weir.job(source=files(f"s3://{bucket}/in/", client=client(proxy)), sink=PRINT)).rows) == 105


def catalog_of(lake):
    """Answers as a REST catalog whose one table is in the namespace a.b."""
    lake.load(checkpoints([put(1, "a")]))
    answers = {
        "/v1/config": {},
        "/v1/namespaces": {"namespaces": [["a"]]},
        "/v1/namespaces?parent=a": {"namespaces": [["a", "b"]]},
        "/v1/namespaces/a%1Fb/tables": {"identifiers": [{"name": "t"}]},
        "/v1/namespaces/a%1Fb/tables/t": {"metadata": json.loads(lake.open().metadata.model_dump_json())},
    }
    return lambda request: (200, {}, json.dumps(answers.get(request.path, {})).encode())


def test_oauth_tokens_are_renewed_and_nested_namespaces_read(lake):
    catalog, uses = catalog_of(lake), []

    def answer(request):
        if request.path == "/v1/oauth/tokens":
            if parse_qs(request.body.decode())["client_secret"] != ["s&cret"]:
                return 401, {}, b"{}"
            uses.append(0)
            return 200, {}, json.dumps({"access_token": f"token{len(uses)}", "expires_in": 3600}).encode()
        uses[-1] += 1
        is_valid = request.headers["authorization"] == f"Bearer token{len(uses)}" and uses[-1] < 3
        return catalog(request) if is_valid else (419, {}, b"{}")

    with closing(Proxy(answer)) as proxy:

        def read(secret, code):
            login = {"oauth": {"client_id": "weir", "client_secret": secret}}
            return lake.printed(code, tables=["a.b.*"], endpoints={"catalog": {"url": proxy.url, "client": login}})

        assert read("s&cret", 0).rows == [{"id": 1, "v": "a"}] and len(uses) > 2
        message = refusal(read("hunter2", None))
        assert "client.oauth" in message and "hunter2" not in message


def test_requests_are_signed_as_botocore_signs_them(lake):
    catalog, keys = catalog_of(lake), {"access_key_id": "AKID", "secret_access_key": "secret"}

    def answer(request):
        signed = re.search(r"SignedHeaders=(.*), Signature=(.*)", request.headers["authorization"])
        headers = {name: request.headers[name] for name in signed[1].split(";")}
        own = AWSRequest(request.method, proxy.url + request.path, headers, request.body)
        own.context["timestamp"] = headers["x-amz-date"]
        judge = SigV4Auth(Credentials(*keys.values()), "glue", "eu-west-1")
        signature = judge.signature(judge.string_to_sign(own, judge.canonical_request(own)), own)
        return catalog(request) if signature == signed[2] else (403, {}, b"{}")

    with closing(Proxy(answer)) as proxy:
        login = {"sigv4": {"region": "eu-west-1", "service": "glue", **keys}}
        assert len(lake.printed(endpoints={"catalog": {"url": proxy.url, "client": login}}).rows) == 1
