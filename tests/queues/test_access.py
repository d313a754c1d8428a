"""TLS, logins and the settings of the clients."""

import socket

import pytest

from tests.conftest import serve
from tests.queues.conftest import PulsarQueue, ids, on_kafka, on_pulsar
from tests.support.certificates import Authority
from tests.support.jobs import DISCARD, contents, generate
from tests.support.pulsar import Pulsar, signed_token

WRONG = "wrong-secret-Xk3"


@pytest.fixture(scope="module")
def guarded_pulsar(tmp_path_factory):
    yield from serve(Pulsar(tmp_path_factory.mktemp("guarded"), tokens=True))


def assert_hidden(queue, secret, *results):
    stored = [data for path, data in contents(queue.weir.folder).items() if data and path.suffix != ".toml"]
    assert not any(secret.encode() in data for data in stored)
    for result in results:
        assert secret not in f"{result.stdout} {result.stderr} {result.summary}"


def round_trip(queue, access, **sink):
    job = queue.weir.job("out.toml", source=generate(), sink=queue.sink(**access, **sink), parallelism=1)
    results = [queue.weir.run(job, "-v"), queue.weir.run(queue.reading(**access), "--until-caught-up", "-v")]
    assert ids(results[1]) == [1, 2, 3]
    return results


def refusal(queue, **access):
    job = queue.weir.job("refused.toml", source=queue.source(**access), sink=DISCARD)
    result = queue.weir.host("check", job, "-v", code=None)
    assert result.code in (1, 2), result.stderr
    return result


def said(result):
    """Without the lines that only `-v` shows."""
    return "\n".join(line for line in (result.stdout + result.stderr).splitlines() if "DEBUG" not in line)


def at(queue, listener, **client):
    return {"url": f"kafka://{queue.broker.servers[listener]}", "client": client}


@on_kafka
def test_kafka_over_tls(queue):
    round_trip(queue, at(queue, "SSL", ca_file=queue.broker.ca_file))


@on_kafka
def test_kafka_trusts_the_systems_authorities_and_no_others(queue):
    job = queue.weir.job(source=generate(), sink=queue.sink(**at(queue, "SSL", tls=True)))
    assert "certificate" in queue.weir.host("check", job, code=None).stderr
    queue.weir.run(job, env={"SSL_CERT_FILE": str(queue.broker.ca_file)})
    assert len(queue.read()) == 3


@on_kafka
def test_kafka_with_a_client_certificate(queue):
    identity = queue.broker.client_identity
    round_trip(queue, at(queue, "MUTUAL", ca_file=queue.broker.ca_file, **vars(identity)))


@on_kafka
@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [("SASL_PLAINTEXT", None), ("SASL_PLAINTEXT", "scram-sha-256"), ("SASL_SSL", "scram-sha-512")],
)
def test_kafka_with_a_login(queue, listener, mechanism):
    kafka = queue.broker
    client = {"user": kafka.USER, "password": kafka.PASSWORD, "mechanism": mechanism}
    access = at(queue, listener, ca_file=kafka.ca_file if listener == "SASL_SSL" else None, **client)
    assert_hidden(queue, kafka.PASSWORD, *round_trip(queue, access, delivery="exactly-once"))


@on_kafka
@pytest.mark.parametrize("mechanism", ["plain", "scram-sha-512"])
def test_a_wrong_password_is_not_retried(queue, mechanism):
    access = at(queue, "SASL_PLAINTEXT", user=queue.broker.USER, password=WRONG, mechanism=mechanism)
    result = queue.weir.run(queue.reading(**access), "-v", code=2)
    assert "refused the login" in said(result)
    assert_hidden(queue, WRONG, result)


def test_a_broker_of_another_authority_is_not_trusted(queue, tmp_path):
    url = at(queue, "SSL")["url"] if queue.name == "kafka" else queue.broker.tls_url
    result = refusal(queue, url=url, client={"ca_file": Authority(tmp_path / "other").ca_file})
    assert result.code == 2
    assert "client.ca_file" in said(result)


@on_kafka
@pytest.mark.parametrize(
    ("listener", "has_tls", "advice"),
    [("SSL", False, "client.tls"), ("SASL_PLAINTEXT", False, "login"), ("MUTUAL", True, "cert_file")],
)
def test_a_listener_that_needs_more_says_what(queue, listener, has_tls, advice):
    assert advice in said(refusal(queue, **at(queue, listener, ca_file=queue.broker.ca_file if has_tls else None)))


def test_a_dead_server_is_named_and_the_next_one_is_tried(queue):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in said(refusal(queue, url=f"{queue.name}://{address}"))
        round_trip(queue, {"url": queue.url.replace("://", f"://{address},")})


@on_kafka
@pytest.mark.parametrize(
    ("client", "message"),
    [
        ({"acks": 0}, "client.acks can't be set"),
        ({"topic.request.required.acks": 0}, "can't be set"),
        ({"enable": {"idempotence": False}}, "client.enable.idempotence can't be set"),
        ({"isolation.level": "read_uncommitted"}, "can't be set"),
        ({"auto.offset.reset": "earliest"}, "can't be set"),
        ({"plugin.library.paths": "./absent"}, "can't be set"),
        ({"pasword": WRONG}, "client.pasword is none of librdkafka's properties"),
        ({"linger.ms": WRONG}, "client.linger.ms has a value"),
        ({"user": "weir"}, "needs client.password"),
        ({"password": WRONG}, "needs client.user"),
        ({"ca_file": "absent.pem"}, "can't read absent.pem"),
    ],
)
def test_wrong_client_settings_are_refused(queue, client, message):
    queue.create()
    result = refusal(queue, client=client)
    assert result.code == 2
    assert message in said(result)
    assert_hidden(queue, WRONG, result)


def test_a_login_in_the_url_is_refused(queue):
    result = refusal(queue, url=queue.url.replace("://", f"://weir:{WRONG}@"))
    assert "`client`" in said(result)
    assert_hidden(queue, WRONG, result)


@on_pulsar
def test_pulsar_over_tls(queue):
    client = {"ca_file": queue.broker.ca_file}
    round_trip(queue, {"url": queue.broker.tls_url, "client": client})
    assert "must begin with pulsar+ssl://" in said(refusal(queue, client=client))
    assert "pulsar+ssl://" in said(refusal(queue, url=queue.broker.tls_url.replace("+ssl", "")))


@on_pulsar
def test_a_stage_keeps_to_its_namespace(queue):
    space = f"public/{queue.topic}"
    queue.broker.admin("PUT", f"namespaces/{space}", {})
    round_trip(queue, {"url": f"{queue.url}/{space}"})
    assert queue.topic not in queue.broker.topics()
    name = f"persistent://{space}/{queue.topic}"
    assert ids(queue.catch_up({"name": "full"}, url=f"{queue.url}/{space}", topics=[name])) == [1, 2, 3]
    assert "outside the namespace" in said(refusal(queue, topics=[name]))


@on_pulsar
def test_a_namespace_that_does_not_exist_is_named(queue):
    result = refusal(queue, url=f"{queue.url}/public/absent")
    assert result.code == 2
    assert "public/absent" in said(result)


def test_pulsar_with_a_token(weir, guarded_pulsar):
    queue, token = PulsarQueue(weir, guarded_pulsar), guarded_pulsar.token
    endpoints = {"admin": {"url": guarded_pulsar.admin_url, "client": {"token": token}}}
    access = {"url": guarded_pulsar.tls_url, "client": {"token": token + "\n", "ca_file": guarded_pulsar.ca_file}}
    assert_hidden(queue, token, *round_trip(queue, access, endpoints=endpoints))
    unsigned = queue.write(generate(), {"name": "admin"}, topic=f"{queue.topic}2", code=2, **access)
    assert "401" in unsigned.stderr


@pytest.mark.parametrize("token", [None, WRONG, signed_token(bytes(32))], ids=["none", "malformed", "foreign"])
def test_a_wrong_token_is_not_retried(weir, guarded_pulsar, token):
    queue = PulsarQueue(weir, guarded_pulsar)
    result = weir.run(queue.reading(client={"token": token}), "-v", code=2)
    assert "check client.token" in said(result)
    assert_hidden(queue, token or WRONG, result)
