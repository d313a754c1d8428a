"""What each page takes for granted, and the commands that can't run here. A command is named by its beginning."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tests.manual.terminal import Terminal
from tests.support.clickhouse import library_path
from tests.support.tools import tool

Step = Callable[[Terminal], object]

# Every other command of every `sh` block runs. Each entry gives its reason.
NOT_RUN = {
    "README.md": {
        "make run": "it builds in the checkout. tests/test_building.py runs it",
        "make test": "it would run the tests inside the tests",
    },
    "docs/guides/writing-connectors.md": dict.fromkeys(
        ["host ", "cd ", "cargo ", "componentize-py "], "it needs Rust's tools. tests/sdk/test_guide.py runs it"
    ),
}


def is_listed(page: str, command: str) -> bool:
    return command.startswith(tuple(NOT_RUN.get(page, ())))


@dataclass
class Plan:
    # What the page tells the reader to have.
    needs: Sequence[Step] = ()
    # What the page tells the reader to do before a command, in words.
    before: Mapping[str, Step] = field(default_factory=dict)
    # A command that does not end by itself, with another that succeeds once the reader may go on.
    keeps_running: Mapping[str, str] = field(default_factory=dict)
    # The exit status of each use of a command, in the page's order. Any other must end with 0.
    statuses: Mapping[str, Sequence[int]] = field(default_factory=dict)
    _uses: Counter[str] = field(default_factory=Counter)

    @property
    def named_commands(self) -> list[str]:
        return [*self.before, *self.keeps_running, *self.statuses]

    def prepare(self, terminal: Terminal) -> None:
        self._uses.clear()
        for step in self.needs:
            step(terminal)

    def carry_out(self, command: str, terminal: Terminal) -> str:
        for start in filter(command.startswith, self.before):
            self.before[start](terminal)
        for start in filter(command.startswith, self.keeps_running):
            return terminal.keep_running(command, self.keeps_running[start])
        for start in filter(command.startswith, self.statuses):
            self._uses[start] += 1
            return terminal.run(command, self.statuses[start][self._uses[start] - 1])
        return terminal.run(command)


def mysql_client(terminal: Terminal) -> None:
    terminal.install("mysql", tool("mysql") / "bin/mysql")


def kcat(terminal: Terminal) -> None:
    terminal.install("kcat", tool("kcat") / "usr/bin/kcat")
    terminal.environment["LD_LIBRARY_PATH"] = library_path(tool("kcat"))


def shop(terminal: Terminal) -> None:
    """The database and the account that most pages speak of."""
    mysql = terminal.servers.mysql
    mysql.sql("CREATE DATABASE shop; CREATE USER sync IDENTIFIED BY 'secret'; GRANT ALL ON *.* TO sync")
    mysql.fill_orders("shop.orders", 1000)


def answers(url: str) -> str:
    return f"python -c \"import urllib.request; urllib.request.urlopen('{url}')\""


PLANS = {
    "README.md": Plan([shop]),
    "docs/tutorials/first-job.md": Plan(statuses={"host run ": [0, 0, 1, 0]}),
    "docs/tutorials/mysql-to-iceberg.md": Plan(
        [mysql_client],
        keeps_running={"host run lake.toml --listen": answers("http://127.0.0.1:9464/readyz")},
        before={"host clean": Terminal.press_ctrl_c},
    ),
    "docs/tutorials/mysql-to-kafka.md": Plan([mysql_client, kcat]),
    "docs/tutorials/migration.md": Plan(
        [mysql_client],
        keeps_running={"host run": "host status migration.toml | grep -c 'behind\\| copied ' | grep -x 4"},
        before={"host clean": Terminal.await_background},
    ),
    "docs/tutorials/daily-job.md": Plan(
        [mysql_client],
        statuses={"host run ": [0, 1, 0]},
        keeps_running={"host ui": answers("http://127.0.0.1:8780/healthz")},
    ),
}
