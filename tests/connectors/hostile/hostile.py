"""A transform that tries what the Rust SDK would not let it: WASI's ways out, and malformed Arrow data."""

import json
import os
import random
import socket
import struct
import sys
import time
from collections.abc import Callable

import arrow_message
from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.transform import Output
from wit_world.imports.types import Error, ErrorClass

TUNABLE = {"type": "string", "x-tunable": True}


def patched(batch: bytes, vector: int, offset: int, value: int) -> bytes:
    """With a number changed in each node (1) or buffer (2) of the header."""
    changed = bytearray(batch)
    for at in arrow_message.content(batch).items(vector, 16):
        struct.pack_into("<q", changed, at + offset, value)
    return bytes(changed)


def mutated(message: bytes, seed: str) -> bytes:
    rng, changed = random.Random(seed), bytearray(message)
    for _ in range(3):
        changed[rng.randrange(min(len(message), 400))] = rng.choice([0, 1, 127, 128, 255])
    return bytes(changed)


def attempt(misdeed: str, about: str, context: str) -> object:
    match misdeed:
        case "environment":
            return [dict(os.environ), sys.argv, context]
        case "file":
            with open(about) as file:
                return file.read()
        case "socket":
            with socket.socket() as connection:
                connection.connect(("127.0.0.1", int(about)))
                return "connected"
        case "sleep":
            time.sleep(int(about))
        case "flood":
            while True:
                print("x" * 1000, flush=True)
        case "raise":
            raise KeyError("the hostile exception")
    return None


class About(exports.About):
    def describe(self) -> str:
        return json.dumps({"name": "hostile", "transform": {"properties": {"misdeed": TUNABLE, "about": TUNABLE}}})


class Transform(exports.Transform):
    misdeed = about = context = ""

    def open(self, context: str, state: bytes | None) -> str:
        options = json.loads(context)["options"]
        Transform.misdeed, Transform.about = options.get("misdeed", ""), options.get("about", "")
        Transform.context = context
        return "{}"

    def define(self, id: int, table: bytes) -> bytes:
        return mutated(table, self.about) if self.misdeed == "mutated-table" else table

    def check(self, has_all_tables: bool) -> str:
        return "[]"

    def apply(self, id: int, batch: bytes) -> Output:
        try:
            found = attempt(self.misdeed, self.about, self.context)
        except OSError as error:
            found = f"refused: {error}"
        if found:
            raise Err(Error(ErrorClass.DATA, f"it got: {found}"))
        forgeries: dict[str, Callable[[], bytes]] = {
            "garbage": lambda: b"not Arrow",
            "cut": lambda: batch[:-70],
            "not-text": lambda: batch.replace(b"text", b"\xff\xff\xff\xff"),
            "far-buffers": lambda: patched(batch, 2, 0, 1 << 40),
            "long-buffers": lambda: patched(batch, 2, 8, 1 << 40),
            "many-rows": lambda: patched(batch, 1, 0, 1 << 60),
            "oversized": lambda: batch + bytes(300 << 20),
            "mutated-batch": lambda: mutated(batch, self.about),
        }
        return Output(forgeries.get(self.misdeed, lambda: batch)(), [], "{}")

    def clear(self, id: int) -> None:
        pass

    def tick(self, last: bool) -> list[tuple[int, bytes]]:
        return []

    def save(self) -> bytes:
        return b""
