"""Debezium's embedded engine, as a peer to compare output and speed with. It needs `scripts/install debezium`."""

import json
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self

from tests.support.services import TOOLS, MySQL, wait_until
from tests.support.weir import ROOT

JAVA = TOOLS / "java/bin"
JARS = TOOLS / "debezium/lib/*"
# Properties of a run that only follows the log.
NO_SNAPSHOT = {"snapshot.mode": "no_data"}


class Debezium:
    """One connector, which keeps its offsets and schema history in `folder` and so resumes when started again.

    It prints a line for each change. That is the value, or with `records` an object of topic, key, value and headers,
    in which case tombstones are printed too. `schemas` wraps the JSON in Kafka Connect's schema envelope.
    `tables` are regular expressions, and `properties` override any of Debezium's settings.
    """

    def __init__(
        self,
        folder: Path,
        mysql: MySQL,
        tables: Sequence[str],
        *,
        records: bool = False,
        schemas: bool = False,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.popen: subprocess.Popen[bytes] | None = None
        self._out, self._log, file = folder / "out", folder / "log", folder / "properties"
        settings = {
            "name": "peer",
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": "127.0.0.1",
            "database.port": mysql.port,
            "database.user": "root",
            "database.password": "",
            "database.server.id": 5400,
            "topic.prefix": "server",
            "table.include.list": ",".join(tables),
            "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
            "offset.storage.file.filename": folder / "offsets",
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": folder / "history",
            "converter.schemas.enable": schemas,
            **(properties or {}),
        }
        file.write_text("".join(f"{key}={property_value(value)}\n" for key, value in settings.items()))
        # Java's source-file mode would count the compiler in the peer's memory.
        source = ROOT / "tests/java/debezium/PrintChanges.java"
        subprocess.run([JAVA / "javac", "-proc:none", "-cp", JARS, "-d", folder, source], check=True)
        mode = "records" if records else "values"
        self._command = [str(JAVA / "java"), "-cp", f"{folder}:{JARS}", "PrintChanges", mode, str(file)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)

    def start(self, stdout: int | IO[bytes] | None = None) -> subprocess.Popen[bytes]:
        """Unless `stdout` is given, the output is added to a file that `lines` reads."""
        with self._out.open("ab") as out, self._log.open("wb") as log:
            # An empty environment keeps the machine's Java options out.
            self.popen = subprocess.Popen(self._command, stdout=out if stdout is None else stdout, stderr=log, env={})
        return self.popen

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.popen is not None:
            self.popen.send_signal(how)
            self.popen.wait(120)
            self.popen = None

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def lines(self) -> list[str]:
        """The complete lines so far."""
        return [line.decode() for line in self._out.read_bytes().split(b"\n")[:-1]]

    @property
    def changes(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.lines]

    def is_running(self) -> bool:
        """Raises with the end of the log if not, so that a wait does not outlast a failure."""
        if self.popen is None or self.popen.poll() is not None:
            raise RuntimeError(f"Debezium is not running:\n{self.log[-5000:]}")
        return True

    def await_following(self) -> None:
        """Returns once any snapshot has been read, and the binary log is open."""
        wait_until(lambda: self.is_running() and "Connected to binlog" in self.log, "Debezium follows the log")

    def await_text(self, text: str) -> None:
        wait_until(lambda: self.is_running() and any(text in line for line in self.lines), f"Debezium prints {text}")


def property_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).replace("\\", "\\\\")
