"""A reader's terminal, in an empty folder, with Weir on the PATH."""

import os
import pty
import re
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tests.manual.servers import Servers
from tests.support.build import HOST
from tests.support.services import wait_until
from tests.support.tools import CACHE, ROOT

# The pages show this in place of the test's folder.
SHOWN_FOLDER = "/tmp/tutorial"
PATIENCE = 300
# Each command has a shell of its own, which hands its variables and its folder on to the next.
RESTORE = 'source "$1"; set -a -o pipefail\n'
SAVE = """trap '{ export -p; printf "cd %q\\n" "$PWD"; } >"$1"' EXIT\n"""


class Command:
    """It writes to a pseudo-terminal, because Weir prints tables there and JSON elsewhere."""

    def __init__(self, script: str, state: Path, env: dict[str, str]) -> None:
        screen, device = pty.openpty()
        self._process = subprocess.Popen(
            ["bash", "-c", script, "bash", state],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=device,
            stderr=device,
            start_new_session=True,
        )
        os.close(device)
        self._bytes = b""
        self._reader = threading.Thread(target=self._read, args=[screen])
        self._reader.start()

    def _read(self, screen: int) -> None:
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                self._bytes += chunk
        os.close(screen)

    @property
    def output(self) -> str:
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        status = self._process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return status

    def send(self, how: signal.Signals) -> None:
        if self.is_running:
            os.killpg(self._process.pid, how)


class Terminal:
    def __init__(self, base: Path, servers: Servers) -> None:
        self.servers = servers
        self.folder = base / "work"
        self.folder.mkdir()
        self._programs = base / "bin"
        self._programs.mkdir()
        for name in ("host", "weir"):
            self.install(name, HOST)
        self._state = base / "state"
        self._state.write_text(f"cd '{self.folder}'\n")
        # Nothing else is inherited, so that no credential, proxy or client setting of the machine plays a part.
        self.environment = {
            "PATH": f"{self._programs}:{os.environ['PATH']}",
            "HOME": str(base),
            "WEIR_CACHE": str(CACHE),
            "TERM": "dumb",
            "NO_COLOR": "1",
            "TZ": "UTC",
        }
        self._unsaved = {f"examples/{path.name}": path.read_text() for path in ROOT.glob("examples/*.*")}
        self._started: list[Command] = []
        self._in_background: list[Command] = []

    def install(self, name: str, program: Path) -> None:
        (self._programs / name).symlink_to(program)

    def offer(self, name: str, text: str) -> None:
        """The file is saved when a command names it, so that one which is only shown starts no server."""
        self._unsaved[name] = text

    def _prepare(self, text: str) -> str:
        """Saves the files that the text names, and gives it the tests' addresses."""
        for name in [name for name in self._unsaved if re.search(rf"(?<![\w/-]){re.escape(name)}", text)]:
            if name in self._unsaved:
                path = self.folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(self._prepare(self._unsaved.pop(name)))
        return self.servers.to_local(text).replace(SHOWN_FOLDER, str(self.folder))

    def _start(self, prologue: str, command: str) -> Command:
        script = prologue + self._prepare(command)
        self._started.append(Command(script, self._state, self.environment | self.servers.environment))
        return self._started[-1]

    def _as_shown(self, output: str) -> str:
        return self.servers.to_shown(output).replace(str(self.folder), SHOWN_FOLDER)

    def run(self, command: str, status: int = 0) -> str:
        started = self._start(RESTORE + SAVE, command)
        ended = started.wait()
        assert ended == status, f"`{command}` ended with status {ended}, not {status}:\n{started.output}"
        return self._as_shown(started.output)

    def keep_running(self, command: str, sign_of_life: str) -> str:
        """Runs the command as in a further terminal, and returns once the other command succeeds."""
        started = self._start(RESTORE, command)
        self._in_background.append(started)

        def is_up() -> bool:
            assert started.is_running, f"`{command}` has ended:\n{started.output}"
            return self._start(RESTORE, sign_of_life).wait() == 0

        wait_until(is_up, f"`{sign_of_life}` succeeds")
        return self._as_shown(started.output)

    def press_ctrl_c(self) -> None:
        while self._in_background:
            command = self._in_background.pop()
            assert command.is_running, f"a command that should keep running has ended:\n{command.output}"
            command.send(signal.SIGINT)
            assert command.wait() == 0, command.output

    def await_background(self) -> None:
        """For a command that another has ended."""
        while self._in_background:
            command = self._in_background.pop()
            assert command.wait() == 0, command.output

    def close(self) -> None:
        for command in self._started:
            command.send(signal.SIGKILL)
            command.wait()
