"""Finds a text column in Arrow's IPC messages. pyarrow would do that, but does not build for WebAssembly."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

# A message is a marker, the length of its header, the header as a flatbuffer, and the body.
HEADER = 8
# The codes of Schema.fbs, and the buffers of the types that have other than two.
NULL, BINARY, TEXT, STRUCT = 1, 4, 5, 13
BUFFERS = {NULL: 0, STRUCT: 1, BINARY: 3, TEXT: 3}


def number(data: bytes, kind: str, at: int) -> int:
    return int(struct.unpack_from("<" + kind, data, at)[0])


@dataclass
class Table:
    """A flatbuffer's table, whose fields go by their number in the .fbs file."""

    data: bytes
    at: int

    def field(self, index: int) -> int | None:
        layout = self.at - number(self.data, "i", self.at)
        is_listed = 4 + 2 * index < number(self.data, "H", layout)
        offset = number(self.data, "H", layout + 4 + 2 * index) if is_listed else 0
        return self.at + offset if offset else None

    def follow(self, at: int) -> "Table":
        return Table(self.data, at + number(self.data, "I", at))

    def items(self, index: int, size: int) -> range:
        at = self.field(index)
        if at is None:
            return range(0)
        start = self.follow(at).at + 4
        return range(start, start + size * number(self.data, "I", start - 4), size)

    def tables(self, index: int) -> list["Table"]:
        return [self.follow(at) for at in self.items(index, 4)]

    def text(self, index: int) -> str:
        return bytes(self.data[at] for at in self.items(index, 1)).decode()


@dataclass
class Place:
    """How many nodes and buffers come before a column's."""

    node: int = 0
    buffer: int = 0

    def skip(self, column: Table) -> None:
        self.node, self.buffer = self.node + 1, self.buffer + BUFFERS.get(type_code(column), 2)
        for child in column.tables(5):
            self.skip(child)


def content(message: bytes) -> Table:
    root = Table(message, HEADER).follow(HEADER)
    return root.follow(root.field(2) or 0)


def type_code(column: Table) -> int:
    return column.data[column.field(2) or 0]


def metadata(schema: bytes) -> dict[str, str]:
    return {pair.text(0): pair.text(1) for pair in content(schema).tables(2)}


def find_text_column(schema: bytes, name: str) -> Place | None:
    place = Place()
    for column in content(schema).tables(1):
        if column.text(0) == name:
            # JSON is text with an extension's name.
            is_plain = all(pair.text(0) != "ARROW:extension:name" for pair in column.tables(6))
            return place if type_code(column) == TEXT and is_plain else None
        place.skip(column)
    return None


def text_spans(batch: bytes, place: Place) -> Iterator[tuple[int, int]]:
    """Where each value of the column begins and ends in the message."""
    header, body = content(batch), HEADER + number(batch, "I", 4)
    count, buffers = number(batch, "q", header.items(1, 16)[place.node]), header.items(2, 16)
    offsets, values = (body + number(batch, "q", buffers[place.buffer + which]) for which in (1, 2))
    return pairwise(values + offset for offset in struct.unpack_from(f"<{count + 1}i", batch, offsets))
