"""Apache Pulsar on loopback: a standalone broker with one bookie."""

import base64
import hmac
import http.client
import json
import secrets
import signal
import socket
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support.certificates import Authority
from tests.support.kafka import JAVA_SOURCES, QUICK_JVM, from_base64, other_ports, write_properties
from tests.support.services import Service, wait_until
from tests.support.tools import java, tool

NAMESPACE = "public/default"
OPENED_PACKAGES = ("java.io", "java.lang", "java.nio", "java.util.zip", "jdk.internal.misc", "sun.net", "sun.nio.ch")
LOGGING = {
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.target": "SYSTEM_ERR",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%d %p %c{1} %m%n",
    "rootLogger": "warn, out",
}


@dataclass(frozen=True)
class Message:
    """Pulsar carries a key of bytes as base64 with a flag. Times are in milliseconds, and 0 is none.

    Only a message that was read has the last three fields. `id` is ledger, entry, and index in the batch or -1.
    """

    value: bytes | None
    key: str | bytes | None = None
    properties: Mapping[str, str] = field(default_factory=dict)
    event_time: int = 0
    partition: int = -1
    publish_time: int = 0
    id: tuple[int, ...] = ()


class AdminError(Exception):
    pass


class Pulsar(Service):
    """With `tokens`, every client must show `token`. Topics are short names in the namespace public/default.

    Topics are not created on first use, and messages are kept though no subscription needs them. A stock broker
    differs in both: see `set_auto_creation` and `set_retention`.
    """

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, object] | None = None,
        tokens: bool = False,
        jvm: Sequence[str] = QUICK_JVM,
    ) -> None:
        super().__init__(folder)
        self._jvm = jvm
        self._client: subprocess.Popen[bytes] | None = None
        self._client_lock = threading.Lock()
        tls_port, self._web_port, self._bookie_port = other_ports(3, self.port)
        self.url = f"pulsar://127.0.0.1:{self.port}"
        self.tls_url = f"pulsar+ssl://127.0.0.1:{tls_port}"
        self.admin_url = f"http://127.0.0.1:{self._web_port}"
        authority = Authority(folder / "tls")
        self.ca_file = authority.ca_file
        identity = authority.issue("server")
        defaults = {
            "clusterName": "standalone",
            "bindAddress": "127.0.0.1",
            "advertisedAddress": "127.0.0.1",
            "brokerServicePort": self.port,
            "brokerServicePortTls": tls_port,
            "webServicePort": self._web_port,
            "tlsCertificateFilePath": identity.cert_file,
            "tlsKeyFilePath": identity.key_file,
            "tlsTrustCertsFilePath": self.ca_file,
            "allowAutoTopicCreation": "false",
            "brokerDeleteInactiveTopicsEnabled": "false",
            "defaultRetentionTimeInMinutes": -1,
            "defaultRetentionSizeInMB": -1,
            "defaultNumberOfNamespaceBundles": 1,
            "loadBalancerEnabled": "false",
            "loadManagerClassName": "org.apache.pulsar.broker.loadbalance.NoopLoadManager",
            "brokerShutdownTimeoutMs": 5000,
            "managedLedgerDefaultEnsembleSize": 1,
            "managedLedgerDefaultWriteQuorum": 1,
            "managedLedgerDefaultAckQuorum": 1,
            "managedLedgerCacheSizeMB": 32,
            # The bookie reads the same file. Without syncs it still survives a kill, though not a power cut.
            "allowLoopback": "true",
            "listeningInterface": socket.if_indextoname(1),
            "nettyMaxFrameSizeBytes": 6 << 20,
            "journalSyncData": "false",
            "journalMaxGroupWaitMSec": 1,
            "diskUsageThreshold": 0.999,
            "diskUsageWarnThreshold": 0.999,
            "ledgerStorageClass": "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage",
            "dbStorage_writeCacheMaxSizeMb": 32,
            "dbStorage_readAheadCacheMaxSizeMb": 16,
        }
        self.token: str | None = None
        if tokens:
            secret = secrets.token_bytes(32)
            self.token = signed_token(secret)
            defaults |= {
                "authenticationEnabled": "true",
                "authenticationProviders": "org.apache.pulsar.broker.authentication.AuthenticationProviderToken",
                "tokenSecretKey": f"data:;base64,{_base64(secret)}",
                "brokerClientAuthenticationPlugin": "org.apache.pulsar.client.impl.auth.AuthenticationToken",
                "brokerClientAuthenticationParameters": f"token:{self.token}",
            }
        write_properties(folder / "standalone.conf", {**defaults, **(settings or {})})
        write_properties(folder / "log4j2.properties", LOGGING)

    def _java(self, jvm: Sequence[str], *arguments: str) -> list[str]:
        opened = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED_PACKAGES]
        opened.append("--add-opens=java.management/sun.management=ALL-UNNAMED")
        # Native libraries unpack themselves into the temporary folder, and a killed process leaves them there.
        options = [f"-Djava.io.tmpdir={self.folder}", "-Djava.net.preferIPv4Stack=true"]
        logging = f"-Dlog4j2.configurationFile={self.folder / 'log4j2.properties'}"
        return [java(), *jvm, *opened, *options, logging, "-cp", str(tool("pulsar") / "lib/*"), *arguments]

    def command(self) -> list[str]:
        return self._java(
            self._jvm,
            "org.apache.pulsar.PulsarStandaloneStarter",
            f"--config={self.folder / 'standalone.conf'}",
            f"--metadata-dir={self.folder / 'metadata'}",
            f"--bookkeeper-dir={self.folder / 'bookie'}",
            f"--bookkeeper-port={self._bookie_port}",
            "--no-functions-worker",
            "--no-stream-storage",
        )

    def answers(self) -> bool:
        try:
            self.admin("GET", "brokers/ready")
            # This is the last namespace that a first start creates.
            return "pulsar/system" in self.admin("GET", "namespaces/pulsar") and bool(
                self.admin("GET", f"namespaces/{NAMESPACE}")
            )
        except (OSError, http.client.HTTPException, AdminError):
            return False

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        client, self._client = self._client, None
        if client is not None:
            with client:
                client.kill()
        super().stop(how)

    def admin(self, method: str, path: str, body: object = None) -> Any:
        """A request to the REST API, with a path below /admin/v2."""
        headers = {"Content-Type": "application/json"}
        if self.token is not None:
            headers["Authorization"] = f"Bearer {self.token}"
        with closing(http.client.HTTPConnection("127.0.0.1", self._web_port, timeout=60)) as connection:
            connection.request(method, f"/admin/v2/{path}", None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            raise AdminError(f"{method} {path}: {response.status} {text}")
        return json.loads(text) if text.startswith(("{", "[")) else text

    def _topic(self, method: str, path: str, body: object = None) -> Any:
        return self.admin(method, f"persistent/{NAMESPACE}/{path}", body)

    def topics(self) -> dict[str, int]:
        """Each topic's number of partitions, which is 0 if it is not partitioned."""
        paths = self.admin("GET", f"persistent/{NAMESPACE}") + self._topic("GET", "partitioned")
        names = {path.rpartition("/")[2].partition("-partition-")[0] for path in paths}
        return {name: self.partitions(name) for name in sorted(names) if not name.startswith("__")}

    def partitions(self, topic: str) -> int:
        return int(self._topic("GET", f"{topic}/partitions")["partitions"])

    def create_topic(self, topic: str, partitions: int = 0) -> None:
        """With 0, it is not partitioned."""
        if partitions:
            self._topic("PUT", f"{topic}/partitions", partitions)
        else:
            self._topic("PUT", topic)

    def add_partitions(self, topic: str, total: int) -> None:
        self._topic("POST", f"{topic}/partitions", total)

    def set_auto_creation(self, allowed: bool, partitions: int = 0) -> None:
        """For the whole namespace."""
        kind = {"topicType": "partitioned", "defaultNumPartitions": partitions}
        policy = {"allowAutoTopicCreation": allowed, **(kind if partitions else {"topicType": "non-partitioned"})}
        self.admin("POST", f"namespaces/{NAMESPACE}/autoTopicCreation", policy)

    def set_retention(self, topic: str, minutes: int, megabytes: int) -> None:
        """For messages that no subscription needs. -1 is no limit, and 0 for both keeps none."""
        policy = {"retentionTimeInMinutes": minutes, "retentionSizeInMB": megabytes}
        self._topic("POST", f"{topic}/retention", policy)
        wait_until(lambda: self._topic("GET", f"{topic}/retention") == policy, f"{topic} has its retention")

    def unload(self, topic: str) -> None:
        """Ends the topic's connections and closes its ledger."""
        self._topic("PUT", f"{topic}/unload")

    def skip(self, topic: str, subscription: str, entries: int) -> None:
        """Moves a subscription on, as expiry does."""
        self._topic("POST", f"{topic}/subscription/{subscription}/skip/{entries}")

    def trim(self, topic: str) -> None:
        """Drops now what retention would drop in time. Only closed ledgers go, so it closes the open ones first."""
        self.unload(topic)
        self._topic("POST", f"{topic}/trim")

    def subscribe(self, topic: str, subscription: str) -> None:
        """Creates a subscription at the start of the topic."""
        self._topic("PUT", f"{topic}/subscription/{subscription}", {"ledgerId": -1, "entryId": -1})

    def backlogs(self, topic: str) -> dict[str, int]:
        """Each subscription's unacknowledged entries. A batch is one entry."""
        kind = "partitioned-stats" if self.partitions(topic) else "stats"
        subscriptions = self._topic("GET", f"{topic}/{kind}?getPreciseBacklog=true")["subscriptions"]
        return {name: stats["msgBacklog"] for name, stats in subscriptions.items()}

    def stored_bytes(self, topic: str) -> int:
        return int(self._topic("GET", f"{topic}/stats")["storageSize"])

    def _ask(self, action: str, **request: object) -> list[Any]:
        with self._client_lock:
            if self._client is None:
                login = [self.url, *([self.token] if self.token else [])]
                command = self._java(QUICK_JVM, str(JAVA_SOURCES / "pulsar/Client.java"), *login)
                with (self.folder / "client-log").open("ab") as log:
                    self._client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
            requests, answers = self._client.stdin, self._client.stdout
            assert requests is not None and answers is not None
            requests.write(json.dumps({"action": action, **request}).encode() + b"\n")
            requests.flush()
            line = answers.readline()
        if not line:
            raise RuntimeError(f"the Java client ended:\n{(self.folder / 'client-log').read_text()[-3000:]}")
        answer = json.loads(line)
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return list(answer["results"])

    def produce(
        self,
        topic: str,
        messages: Iterable[Message | bytes | None],
        partition: int | None = None,
        batch: int = 0,
        compression: str = "none",
        chunking: bool = False,
    ) -> None:
        """Sends with Java's client, in batches of at most `batch`, or with 0 unbatched, and waits for the broker.

        Bytes or None stand for a message with only that value. The codecs are lz4, zlib, zstd and snappy.
        """
        whole = [given if isinstance(given, Message) else Message(given) for given in messages]
        fields = [
            {"value": _base64(m.value), **_key(m.key), "properties": dict(m.properties), "event_time": m.event_time}
            for m in whole
        ]
        name = topic if partition is None else f"{topic}-partition-{partition}"
        options = {"batch": batch, "compression": compression.upper(), "chunking": chunking}
        self._ask("produce", topic=name, messages=fields, **options)

    def read(self, topic: str) -> list[Message]:
        """What Java's reader sees, partition after partition."""
        messages = []
        for fields in self._ask("read", topic=topic):
            if "key_bytes" in fields:
                fields["key"] = from_base64(fields.pop("key_bytes"))
            messages.append(Message(**fields | {"value": from_base64(fields["value"]), "id": tuple(fields["id"])}))
        return messages

    def java_partitions(self, keys: Iterable[str | bytes], partitions: int) -> list[int]:
        """Where Java's default router puts each key."""
        return self._ask("place", keys=[_key(key) for key in keys], partitions=partitions)


def signed_token(secret: bytes, subject: str = "weir") -> str:
    """A JSON web token."""

    def encode(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = encode(b'{"alg":"HS256"}') + b"." + encode(json.dumps({"sub": subject}).encode())
    return (claims + b"." + encode(hmac.digest(secret, claims, "sha256"))).decode()


def _base64(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _key(key: str | bytes | None) -> dict[str, str | None]:
    return {"key_bytes": _base64(key)} if isinstance(key, bytes) else {"key": key}
