"""Jobs over the `files` connector, and independent readers of what it writes."""

import csv
import gzip
import io
import json
import os
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.weir import Result, Weir

PRINT = {"connector": "print"}
SNAPPY_START = b"\xff\x06\x00\x00sNaPpY"


def files(url: object, **options: object) -> dict[str, object]:
    return {"connector": "files", "url": url, **options}


def put(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # A watching job must not find half a file.
        unfinished = folder / ".unfinished"
        unfinished.write_bytes(content.encode() if isinstance(content, str) else content)
        unfinished.rename(folder / name)


def read(
    weir: Weir, name: str, content: str | bytes, code: int | None = 0, errors: object = None, **options: object
) -> Result:
    """Saves one file and prints it."""
    put(weir.folder, {name: content})
    job = weir.job(source=files(name, **options), sink=PRINT, errors=errors, parallelism=1)
    return weir.run(job, "--fresh", code=code)


def exact(result: Result) -> list[dict[str, Any]]:
    """The printed rows, with no number passing through a float."""
    return [json.loads(line, parse_float=Decimal) for line in result.stdout.split("\n") if line]


def refusal(result: Result) -> str:
    """The message of a job that stopped before any row moved."""
    assert result.code in (1, 2) and result.stdout == "", result
    assert "panicked" not in result.stderr and "wasm backtrace" not in result.stderr, result.stderr
    return result.stderr


def rejects(result: Result) -> list[dict[str, Any]]:
    folder = result.summary["rejects"]
    paths = sorted(Path(folder).rglob("*.jsonl")) if folder else []
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def all_files(folder: Path) -> list[Path]:
    """Unlike `rglob`, it does not fail when a running job removes a folder meanwhile."""
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def data_files(folder: Path) -> list[Path]:
    """What a reader of a lake takes for data."""
    found = all_files(folder)
    return [path for path in found if not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)]


def tree(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def masked_crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def compress(data: bytes, codec: str) -> bytes:
    packed = bytes(pa.compress(data, codec, asbytes=True))
    if codec != "snappy":
        return packed
    # pyarrow has Snappy's blocks, but not the framing that files use.
    chunk = masked_crc32c(data) + packed
    return SNAPPY_START + b"\0" + len(chunk).to_bytes(3, "little") + chunk


def unframe_snappy(data: bytes) -> bytes:
    assert data.startswith(SNAPPY_START)
    text, at = b"", len(SNAPPY_START)
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at + 1 : at + 4], "little")
        block = data[at + 8 : end]
        if data[at] == 0:
            digits = next(index for index, byte in enumerate(block) if byte < 128) + 1
            size = sum((byte & 127) << 7 * index for index, byte in enumerate(block[:digits]))
            block = pa.decompress(block, size, "snappy", asbytes=True)
        text, at = text + block, end
    return text


def parse(name: str, data: bytes) -> list[dict[str, Any]]:
    """The rows of one written file, by its name's extensions."""
    if name.endswith(".parquet"):
        return list(pq.ParquetFile(pa.BufferReader(data)).read().to_pylist())
    if name.endswith(".gz"):
        data = gzip.decompress(data)
    elif name.endswith(".zst"):
        data = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
    elif name.endswith(".sz"):
        data = unframe_snappy(data)
    if ".csv" in name:
        return list(csv.DictReader(io.StringIO(data.decode(), newline=""), strict=True))
    return [json.loads(line) for line in data.splitlines()]


def stored(folder: Path) -> list[dict[str, Any]]:
    return [row for path in data_files(folder) for row in parse(path.name, path.read_bytes())]


def ids(rows: list[dict[str, Any]]) -> list[int]:
    return sorted(int(row["id"]) for row in rows)
