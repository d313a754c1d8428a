"""A transform in Python, which puts stars over all that a pattern finds in a text column."""

import json
import re
from typing import ClassVar

import arrow_message
from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.transform import Output
from wit_world.imports.types import Error, ErrorClass

OPTIONS = {
    "type": "object",
    "required": ["column", "pattern"],
    "properties": {
        "column": {"type": "string", "description": "The text column to redact."},
        "pattern": {"type": "string", "description": "A regular expression. Each byte that it finds becomes a star."},
    },
}


def refusal(message: str) -> Err[Error]:
    return Err(Error(ErrorClass.CONFIG, message))


class About(exports.About):
    def describe(self) -> str:
        return json.dumps({"name": "redact", "version": "0.1.0", "summary": "Stars out text", "transform": OPTIONS})


class Transform(exports.Transform):
    # Each call gets a new object, so what must last is kept on the class.
    column: str
    pattern: re.Pattern[str]
    places: ClassVar[dict[int, arrow_message.Place]] = {}

    def open(self, context: str, state: bytes | None) -> str:
        # The host has checked the options against their schema.
        options = json.loads(context)["options"]
        Transform.column = options["column"]
        try:
            Transform.pattern = re.compile(options["pattern"])
        except re.error as error:
            raise refusal(f"`pattern` is no regular expression: {error}") from None
        return json.dumps({"stateful": False})

    def define(self, id: int, table: bytes) -> bytes:
        place = arrow_message.find_text_column(table, self.column)
        if place is None:
            raise refusal(f"the table has no text column {self.column}")
        if self.column in json.loads(arrow_message.metadata(table)["weir.table"])["key"]:
            raise refusal(f"{self.column} is part of the key, and redacted keys would meet")
        self.places[id] = place
        return table

    def check(self, has_all_tables: bool) -> str:
        return "[]"

    def apply(self, id: int, batch: bytes) -> Output:
        # Each value keeps its length, so the batch can be changed where it lies.
        changed = bytearray(batch)
        for start, end in arrow_message.text_spans(batch, self.places[id]):
            text = self.pattern.sub(lambda found: "*" * len(found[0].encode()), batch[start:end].decode())
            changed[start:end] = text.encode()
        return Output(bytes(changed), [], "{}")

    def clear(self, id: int) -> None:
        pass

    def tick(self, last: bool) -> list[tuple[int, bytes]]:
        return []

    def save(self) -> bytes:
        return b""
