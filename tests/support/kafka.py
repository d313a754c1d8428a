"""Apache Kafka on loopback: one KRaft node."""

import base64
import json
import operator
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import confluent_kafka
from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewPartitions, NewTopic

from tests.support.certificates import Authority
from tests.support.services import Service, free_port, wait_until
from tests.support.tools import java, tool

JAVA_SOURCES = Path(__file__).parents[1] / "java"
# These trade peak speed for a short start and little memory.
QUICK_JVM = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
)
PATIENCE = 60


@dataclass(frozen=True)
class Record:
    """To produce one, leave out what the client or the broker should choose. `timestamp` is in milliseconds."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    partition: int = -1
    timestamp: int = 0
    offset: int = -1
    topic: str = ""


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def other_ports(count: int, taken: int) -> list[int]:
    ports: set[int] = set()
    while len(ports) < count:
        ports |= {free_port()} - {taken}
    return list(ports)


def write_properties(file: Path, settings: Mapping[str, object]) -> None:
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))


def from_base64(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)


class Kafka(Service):
    """`servers` has an address for each security protocol, and one under MUTUAL that demands a client certificate.

    USER logs in with PASSWORD by PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512. A benchmark should pass its own `jvm`.
    """

    USER = "weir"
    PASSWORD = "kafka-secret-Zq9"

    def __init__(
        self,
        folder: Path,
        settings: Mapping[str, object] | None = None,
        jvm: Sequence[str] = QUICK_JVM,
        route: Callable[[int], str] | None = None,
    ) -> None:
        """`route` gives the address by which plain clients are to reach a port."""
        super().__init__(folder)
        self._jvm = jvm
        self._admin: AdminClient | None = None
        protocols = {name: name for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")} | {"MUTUAL": "SSL"}
        controller, *ports = other_ports(len(protocols), self.port)
        self.servers = {name: f"127.0.0.1:{port}" for name, port in zip(protocols, [self.port, *ports], strict=True)}
        self.server = self.servers["PLAINTEXT"]

        authority = Authority(folder / "tls")
        self.ca_file = authority.ca_file
        self.client_identity = authority.issue("client")
        identity, keystore = authority.issue("server"), folder / "tls/keystore.pem"
        keystore.write_bytes(identity.key_file.read_bytes() + identity.cert_file.read_bytes())
        plain = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{self.USER}="{self.PASSWORD}";'
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        logins = {"PLAIN": plain, "SCRAM-SHA-256": scram, "SCRAM-SHA-512": scram}

        listeners = ",".join(f"{name}://{address}" for name, address in self.servers.items())
        self.server = route(self.port) if route else self.server
        defaults = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": folder / "data",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners.replace(self.servers["PLAINTEXT"], self.server),
            "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *map(":".join, protocols.items())]),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
            **{
                f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": login
                for listener in ("sasl_plaintext", "sasl_ssl")
                for mechanism, login in logins.items()
            },
            "auto.create.topics.enable": "false",
            # Records with old timestamps must stay.
            "log.retention.ms": -1,
            # Deleted records come back after a kill that precedes this checkpoint.
            "log.flush.start.offset.checkpoint.interval.ms": 200,
            "log.initial.task.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.index.size.max.bytes": 1 << 20,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "group.initial.rebalance.delay.ms": 0,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
            # After a kill, the broker can't register again until its old session has run out.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 200,
        }
        self._properties = folder / "server.properties"
        write_properties(self._properties, {**defaults, **(settings or {})})
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={self.USER},password={self.PASSWORD}]" for bits in (256, 512)]
        cluster = f"--cluster-id={uuid.uuid4().hex[:22]}"
        self._run("kafka.tools.StorageTool", "format", cluster, f"--config={self._properties}", *users)

    def _java(self, jvm: Sequence[str], *arguments: str) -> list[str]:
        # Native codecs unpack themselves into the temporary folder, and a killed process leaves them there.
        options = [f"-Djava.io.tmpdir={self.folder}", "-Djava.net.preferIPv4Stack=true"]
        logging = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
        return [java(), *jvm, *options, *logging, "-cp", str(tool("kafka") / "lib/*"), *arguments]

    def _run(self, *arguments: str, given: bytes = b"") -> list[bytes]:
        done = subprocess.run(self._java(QUICK_JVM, *arguments), input=given, capture_output=True, timeout=300)
        if done.returncode != 0:
            raise RuntimeError(f"{arguments[0]} failed:\n{done.stderr.decode()[-3000:]}")
        return done.stdout.splitlines()

    def command(self) -> list[str]:
        return self._java(self._jvm, "kafka.Kafka", str(self._properties))

    def answers(self) -> bool:
        if not listens(self.port):
            return False
        with suppress(KafkaException):
            cluster = self.admin().list_topics(timeout=1)
            leaders = [part.leader for topic in cluster.topics.values() for part in topic.partitions.values()]
            return bool(cluster.brokers) and -1 not in leaders
        return False

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        # A client that outlived the broker would back off from the next one.
        self._admin = None
        super().stop(how)

    def client_settings(self, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {"bootstrap.servers": self.server, "log_level": 0, "retry.backoff.ms": 20, **(settings or {})}

    def admin(self) -> Any:
        if self._admin is None:
            self._admin = AdminClient(self.client_settings())
        return self._admin

    def _ask(self, request: str, *arguments: object, **options: object) -> dict[Any, Any]:
        deadline = time.monotonic() + PATIENCE
        while True:
            futures = getattr(self.admin(), request)(*arguments, **options)
            try:
                return {subject: future.result(PATIENCE) for subject, future in futures.items()}
            except KafkaException as error:
                # A broker answers before it has taken its partitions back.
                if "LEADER" not in error.args[0].name() or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def topics(self) -> dict[str, int]:
        """Each topic's number of partitions, without Kafka's own topics."""
        topics = self.admin().list_topics(timeout=PATIENCE).topics
        return {name: len(topic.partitions) for name, topic in topics.items() if not name.startswith("__")}

    def create_topic(self, topic: str, partitions: int = 1, configs: Mapping[str, object] | None = None) -> None:
        config = {name: str(value) for name, value in (configs or {}).items()}
        self._ask("create_topics", [NewTopic(topic, partitions, config=config)])
        self._await_partitions(topic, partitions)

    def add_partitions(self, topic: str, total: int) -> None:
        self._ask("create_partitions", [NewPartitions(topic, total)])
        self._await_partitions(topic, total)

    def _await_partitions(self, topic: str, count: int) -> None:
        def served() -> bool:
            with suppress(KafkaException):
                return topic in self.topics() and len(self.end_offsets(topic)) == count
            return False

        wait_until(served, f"{topic} has {count} partitions")

    def delete_topic(self, topic: str) -> None:
        self._ask("delete_topics", [topic])
        wait_until(lambda: topic not in self.topics(), f"{topic} is gone")

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """A kill within a fraction of a second may undo it."""
        self._ask("delete_records", [TopicPartition(topic, partition, before)])

    def _partitions(self, topic: str, offset: int = confluent_kafka.OFFSET_INVALID) -> list[TopicPartition]:
        return [TopicPartition(topic, number, offset) for number in range(self.topics()[topic])]

    def end_offsets(self, topic: str, committed: bool = False) -> dict[int, int]:
        """By partition. With `committed`, a partition ends where its first open transaction starts."""
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        latest = dict.fromkeys(self._partitions(topic), OffsetSpec.latest())  # type: ignore[no-untyped-call]
        ends = self._ask("list_offsets", latest, isolation_level=level)
        return {place.partition: end.offset for place, end in ends.items()}

    def await_markers(self, *topics: str) -> None:
        """Returns once no transaction is open. A producer hears of its commit before the partitions do."""

        def are_closed() -> bool:
            return all(self.end_offsets(topic, committed=True) == self.end_offsets(topic) for topic in topics)

        wait_until(are_closed, "no transaction is open", 30)

    def stored_bytes(self, topic: str) -> int:
        return sum(file.stat().st_size for file in self.folder.glob(f"data/{topic}-[0-9]*/*.log"))

    def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        """By partition, for those that have one."""
        with closing(self._consumer({"group.id": group})) as consumer:
            places = consumer.committed(self._partitions(topic), PATIENCE)
        for place in places:
            if place.error:
                raise KafkaException(place.error)
        return {place.partition: place.offset for place in places if place.offset >= 0}

    def set_group_offsets(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        # The first use of any group creates the topic that holds offsets, and only a consumer waits for that.
        self.group_offsets(group, topic)
        places = [TopicPartition(topic, partition, offset) for partition, offset in offsets.items()]
        answer = self._ask("alter_consumer_group_offsets", [ConsumerGroupTopicPartitions(group, places)])
        for place in answer[group].topic_partitions:
            if place.error:
                raise KafkaException(place.error)

    def producer(self, settings: Mapping[str, Any] | None = None) -> Any:
        """It keeps order, places keys as Java does, and leaves it to the broker to refuse large records."""
        defaults = {"enable.idempotence": True, "partitioner": "murmur2_random", "message.max.bytes": 100 << 20}
        return confluent_kafka.Producer(self.client_settings({**defaults, **(settings or {})}))

    def produce(self, topic: str, records: Iterable[Record | bytes | None], compression: str = "none") -> None:
        """Returns once all are acknowledged. Bytes or None stand for a record with only that value."""
        _send(self.producer({"compression.type": compression}), topic, records)

    def begin(self, timeout_ms: int = 600_000, compression: str = "none") -> "Transaction":
        return Transaction(self, {"transaction.timeout.ms": timeout_ms, "compression.type": compression})

    def _consumer(self, settings: Mapping[str, Any]) -> Any:
        defaults = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        return confluent_kafka.Consumer(self.client_settings({**defaults, **settings}))

    def read(self, topic: str, committed: bool = True) -> list[Record]:
        """Every record, by partition and offset."""
        # A producer hears that its commit succeeded before the partitions do.
        if committed:
            with suppress(TimeoutError):
                ends = self.end_offsets(topic)
                wait_until(lambda: all(n >= ends[p] for p, n in self.end_offsets(topic, True).items()), "markers", 1)
        level = "read_committed" if committed else "read_uncommitted"
        partitions = self._partitions(topic, confluent_kafka.OFFSET_BEGINNING)
        unfinished = {place.partition for place in partitions}
        records = []
        with closing(self._consumer({"isolation.level": level, "enable.partition.eof": True})) as consumer:
            consumer.assign(partitions)
            while unfinished:
                message = consumer.poll(PATIENCE)
                if message is None:
                    raise TimeoutError(f"gave up reading {topic}")
                if message.error() is None:
                    content = message.value(), message.key(), tuple(message.headers() or ())
                    records.append(
                        Record(*content, message.partition(), message.timestamp()[1], message.offset(), topic)
                    )
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        return sorted(records, key=_place)

    def java_read(self, *topics: str) -> list[Record]:
        """What a read-committed Java consumer sees, by topic, partition and offset."""
        records = []
        for line in self._run(str(JAVA_SOURCES / "kafka/Judge.java"), "read", self.server, *topics):
            fields = json.loads(line)
            fields["key"], fields["value"] = from_base64(fields["key"]), from_base64(fields["value"])
            fields["headers"] = tuple((name, from_base64(value)) for name, value in fields["headers"])
            records.append(Record(**fields))
        return sorted(records, key=_place)

    def java_partitions(self, keys: Iterable[bytes], partitions: int) -> list[int]:
        """Where Java's default partitioner puts each key."""
        given = b"".join(base64.b64encode(key) + b"\n" for key in keys)
        lines = self._run(str(JAVA_SOURCES / "kafka/Judge.java"), "place", str(partitions), given=given)
        return [int(line) for line in lines]


class Transaction:
    """It stays open until it is committed, is aborted or times out."""

    def __init__(self, kafka: Kafka, settings: Mapping[str, Any]) -> None:
        self._kafka = kafka
        self._written: set[tuple[str, int]] = set()
        self._producer = kafka.producer({"transactional.id": uuid.uuid4().hex, **settings})
        self._producer.init_transactions(PATIENCE)
        self._producer.begin_transaction()

    def produce(self, topic: str, records: Iterable[Record | bytes | None]) -> "Transaction":
        self._written |= _send(self._producer, topic, records)
        return self

    def commit(self) -> None:
        self._end(self._producer.commit_transaction)

    def abort(self) -> None:
        self._end(self._producer.abort_transaction)

    def _end(self, decide: Callable[[float], None]) -> None:
        """Waits for the markers too, so that the offsets of later records are predictable."""

        def ends() -> list[int]:
            return [self._kafka.end_offsets(topic)[partition] for topic, partition in self._written]

        before = ends()
        decide(PATIENCE)
        wait_until(lambda: all(map(operator.gt, ends(), before)), "the transaction's markers are written")


def _place(record: Record) -> tuple[str, int, int]:
    return record.topic, record.partition, record.offset


def _send(producer: Any, topic: str, records: Iterable[Record | bytes | None]) -> set[tuple[str, int]]:
    """Returns the partitions that it wrote to."""
    errors, written = [], set()

    def delivered(error: KafkaError | None, message: Any) -> None:
        if error is not None:
            errors.append(error)
        written.add((topic, message.partition()))

    def flush() -> None:
        if producer.flush(PATIENCE):
            raise TimeoutError(f"gave up producing to {topic}")
        if errors:
            raise KafkaException(errors[0])

    # Left alone, the client may take a second to look a topic up.
    if error := producer.list_topics(topic, PATIENCE).topics[topic].error:
        raise KafkaException(error)
    for count, given in enumerate(records, 1):
        record = given if isinstance(given, Record) else Record(given)
        options = {"partition": record.partition, "timestamp": record.timestamp, "headers": list(record.headers)}
        producer.produce(topic, record.value, record.key, on_delivery=delivered, **options)
        if count % 50_000 == 0:
            flush()
    flush()
    return written
