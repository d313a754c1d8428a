import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

from tests.support.kafka import Kafka, Record
from tests.support.mysql_jobs import Databases, rejects

PRINT = {"connector": "print"}
EVOLVE = {"schema_changes": "evolve"}
TOLERANT = {"max_rows": 1000}


def encoded(content):
    """Bytes and None stay, text becomes UTF-8, and anything else JSON."""
    if content is None or isinstance(content, bytes):
        return content
    return (content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)).encode()


def keyed(key, value):
    return Record(encoded(value), encoded(key))


def parsed(text):
    """Fractions keep their digits."""
    return None if text is None else json.loads(text, parse_float=Decimal)


@dataclass
class Queue(Databases):
    """A test's own topic, which is read as the table `t`, with the databases that feed it and are fed from it."""

    kafka: Kafka

    @property
    def topic(self):
        return f"{self.src}.t"

    def stage(self, **options):
        return {"connector": "kafka", "url": f"kafka://{self.kafka.server}", **options}

    def send(self, *messages):
        if self.topic not in self.kafka.topics():
            self.kafka.create_topic(self.topic)
        self.kafka.produce(self.topic, [one if isinstance(one, Record) else encoded(one) for one in messages])

    def records(self):
        return self.kafka.read(self.topic)

    def read(self, sink=PRINT, *, code=0, errors=None, file="read.toml", **options):
        """Goes on where the last read of the same file ended."""
        job = self.job(self.stage(**{"topics": [self.topic], **options}), sink, file=file, errors=errors)
        return self.weir.run(job, "--until-caught-up", code=code)

    def load(self, **options):
        """Reads into the database `dst`."""
        return self.read(EVOLVE, **options)

    def write(self, source=None, *, code=0, errors=None, **options):
        """Sends what is new in the database `src`."""
        source = {"mode": "cdc", "consistency": "exact", **(source or {})}
        job = self.job(source, self.stage(**EVOLVE | options), file="write.toml", errors=errors)
        return self.weir.run(job, "--until-caught-up", code=code)

    def rows(self, table="t"):
        return self.target(f"SELECT * FROM {table} ORDER BY 1")

    def types(self, table="t"):
        return {row[0]: row[1] for row in self.target(f"SHOW COLUMNS FROM {table}")}

    def key(self, table="t"):
        return [row[4] for row in self.target(f"SHOW KEYS FROM {table} WHERE Key_name = 'PRIMARY'")]

    def rejected(self, result):
        """By offset."""
        place = f"topic {self.topic}, partition 0, offset "
        records = {int(record["position"].removeprefix(place)): record for record in rejects(result)}
        assert len(records) == result.summary["rows_rejected"]
        return dict(sorted(records.items()))


@pytest.fixture
def queue(weir, mysql, src, dst, kafka):
    return Queue(weir, mysql, src, dst, kafka)


@pytest.fixture
def avro(registry):
    """The options of a stage in that format."""
    return {"format": "avro", "endpoints": {"registry": {"url": registry.url}}}
