"""One way to drive both brokers."""

import json

import pytest

from tests.conftest import NUMBERS
from tests.support.failures import OFTEN, while_running
from tests.support.jobs import PRINT
from tests.support.kafka import Record
from tests.support.pulsar import Message

PULSAR = pytest.param("pulsar", marks=pytest.mark.slow)
on_kafka = pytest.mark.parametrize("queue", ["kafka"], indirect=True)
on_pulsar = pytest.mark.parametrize("queue", [PULSAR], indirect=True)


def numbered(*ids):
    return [json.dumps({"id": id_}).encode() for id_ in ids]


def ids(result):
    return [row["id"] for row in result.rows]


def printed(process):
    """The rows that a running job has printed whole."""
    return [json.loads(line) for line in process.stdout.split("\n")[:-1]]


def await_ids(process, *wanted):
    while_running(process, lambda: {row["id"] for row in printed(process)} >= set(wanted), f"{wanted} are printed")


class Queue:
    """A broker with a name for this test's topic, which also serves as a prefix for more."""

    def __init__(self, weir, broker):
        self.weir, self.broker, self.topic = weir, broker, f"topic{next(NUMBERS)}x"

    def source(self, **options):
        return {"connector": self.name, "url": self.url, "topics": [self.topic], **options}

    def sink(self, **options):
        return {"connector": self.name, "url": self.url, "topic": self.topic, **options}

    def reading(self, keys=None, **options):
        """A job that prints the topic. `keys` are the job's own."""
        defaults = {"source": self.source(**options), "sink": PRINT, "parallelism": 2, "checkpoint": OFTEN}
        return self.weir.job(**defaults | (keys or {}))

    def catch_up(self, keys=None, code=0, **options):
        return self.weir.run(self.reading(keys, **options), "--until-caught-up", code=code)

    def write(self, source, keys=None, code=0, **options):
        job = self.weir.job(**{"source": source, "sink": self.sink(**options), "parallelism": 1} | (keys or {}))
        return self.weir.run(job, code=code)

    def values(self, topic=None):
        return [record.value and json.loads(record.value) for record in self.read(topic)]


class KafkaQueue(Queue):
    name = "kafka"

    @property
    def url(self):
        return f"kafka://{self.broker.server}"

    def create(self, partitions=1, topic=None):
        self.broker.create_topic(topic or self.topic, partitions)

    def put(self, messages, partition=0, topic=None, compression="none"):
        """Each message is a Record, or only a value."""
        records = [given if isinstance(given, Record) else Record(given) for given in messages]
        placed = [Record(record.value, record.key, record.headers, partition) for record in records]
        self.broker.produce(topic or self.topic, placed, compression)

    def read(self, topic=None):
        return self.broker.read(topic or self.topic)

    def offsets(self):
        """As the column `_offset` has them."""
        return [record.offset for record in self.read()]

    def is_told(self, group="weir-job"):
        """Whether the group has no lag."""
        ends = {partition: end for partition, end in self.broker.end_offsets(self.topic).items() if end}
        return ends.items() <= self.broker.group_offsets(group, self.topic).items()


class PulsarQueue(Queue):
    name = "pulsar"

    @property
    def url(self):
        return self.broker.url

    def sink(self, **options):
        return super().sink(**{"endpoints": {"admin": {"url": self.broker.admin_url}}, **options})

    def create(self, partitions=0, topic=None):
        self.broker.create_topic(topic or self.topic, partitions)

    def put(self, messages, partition=0, topic=None, compression="none"):
        topic, records = topic or self.topic, [m if isinstance(m, Record) else Record(m) for m in messages]
        messages = [
            Message(r.value, r.key and r.key.decode(), {name: value.decode() for name, value in r.headers})
            for r in records
        ]
        partition = partition if self.broker.partitions(topic) else None
        self.broker.produce(topic, messages, partition, 100, compression.replace("gzip", "zlib"))

    def read(self, topic=None):
        def record(message):
            key = message.key.encode() if isinstance(message.key, str) else message.key
            headers = tuple((name, value.encode()) for name, value in message.properties.items())
            return Record(message.value, key, headers, max(message.partition, 0), message.publish_time)

        return [record(message) for message in self.broker.read(topic or self.topic)]

    def offsets(self):
        places = (message.id for message in self.broker.read(self.topic))
        return [f"{ledger}:{entry}:{max(index, 0)}" for ledger, entry, index in places]

    def is_told(self, group="weir-job"):
        return self.broker.backlogs(self.topic).get(group) == 0


@pytest.fixture(params=["kafka", PULSAR])
def queue(request, weir):
    return {"kafka": KafkaQueue, "pulsar": PulsarQueue}[request.param](weir, request.getfixturevalue(request.param))
