"""A job that runs with `--listen`."""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tests.support.failures import while_running
from tests.support.services import free_port
from tests.support.weir import Weir

TOKEN = "open-sesame"


def is_ready(address: str) -> bool:
    with suppress(OSError, http.client.HTTPException), closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
    return False


class Watched:
    def __init__(self, weir: Weir, job: Path, *flags: object, port: int | None = None, token: str = TOKEN) -> None:
        port = port or free_port()
        self.address = f"127.0.0.1:{port}"
        self.process = weir.start("run", job, "--listen", port, *flags, env={"WEIR_TOKEN": token})
        while_running(self.process, self.is_ready, "the job is ready")

    def request(
        self, method: str, path: str, body: object = None, token: str = "", headers: Mapping[str, str] | None = None
    ) -> tuple[int, str]:
        login = {"Authorization": f"Bearer {token}"} if token else {}
        with closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), {**login, **(headers or {})})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def is_ready(self) -> bool:
        return is_ready(self.address)

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self.request("GET", "/api/status")[1]))

    def rows_read(self) -> int:
        return sum(table["rows_read"] for table in self.status()["tables"])
