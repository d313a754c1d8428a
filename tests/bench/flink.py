"""The first copy and a backlog, beside Flink CDC."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

from tests.bench.following import (
    ROWS,
    TRANSACTION_ROWS,
    Follower,
    Pipe,
    WeirFollower,
    backlog_rate,
    snapshot_rate,
    write_backlog,
)
from tests.bench.measure import SERVER_SETTINGS, Bench, note
from tests.support.services import MySQL
from tests.support.tools import ROOT, java, tool


class FlinkFollower(Follower):
    """It is stopped only when it has caught up, so it resumes from what was then the log's end."""

    def __init__(self, bench: Bench, pipe: Pipe) -> None:
        super().__init__(bench, pipe)
        self._folder, self._stdout, self._place = bench.weir.folder / "flink", pipe.writer, list[str]()
        source = ROOT / "tests/java/flink-cdc/PrintChanges.java"
        self._jars = tool("flink-cdc") / "lib/*"
        javac = tool("java") / "bin/javac"
        command: list[str | Path] = [javac, "-proc:none", "-cp", self._jars, "-d", self._folder, source]
        subprocess.run(command, check=True, capture_output=True)

    def start(self) -> subprocess.Popen[bytes]:
        jvm = [java(), "--add-opens=java.base/java.util=ALL-UNNAMED", f"-Djava.io.tmpdir={self._folder}"]
        program = [
            "-cp",
            f"{self._folder}:{self._jars}",
            "PrintChanges",
            str(self.bench.mysql.port),
            self.bench.table(ROWS),
        ]
        with (self._folder / "log").open("wb") as log:
            return subprocess.Popen([*jvm, *program, *self._place], stdout=self._stdout, stderr=log, env={})

    def stop(self) -> None:
        self._place = [str(part) for part in self.bench.mysql.log_status()[:2]]

    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")


def flink(bench: Bench) -> None:
    """On a MySQL 8.0 of its own: this Flink CDC sends SHOW MASTER STATUS, which 8.4 no longer has."""
    server = MySQL(bench.weir.folder / "mysql-8.0", SERVER_SETTINGS, "mysql-8.0").in_zone("UTC")
    try:
        server.start()
        compare(Bench(server, bench.weir, bench.rounds))
    finally:
        server.stop()
        shutil.rmtree(server.folder)


def compare(bench: Bench) -> None:
    with closing(Pipe()) as pipe:
        sink = {"connector": "print", "format": "debezium-json"}
        both = WeirFollower(bench, pipe, "beside-flink", "cdc", sink, pipe.writer), FlinkFollower(bench, pipe)
        rates = {"Rows of the first copy": [snapshot_rate(one) for one in both]}
        write_backlog(bench, ROWS // TRANSACTION_ROWS)
        rates["Changes from a backlog"] = [backlog_rate(one) for one in both]
    for what, (own, theirs) in rates.items():
        note(f"{what}, beside Flink CDC", f"{own:,.0f}, {theirs:,.0f} a second: {own / theirs:.1f} ×")
    own, theirs = (one.peak_mebibytes for one in both)
    note("Peak memory of those runs, beside Flink CDC", f"{own:.0f} MiB, {theirs:.0f} MiB: 1/{theirs / own:.1f}")
