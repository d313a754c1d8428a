"""A real Prometheus and a real Pushgateway on loopback."""

import http.client
import json
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tests.support.services import Service, wait_until
from tests.support.tools import tool

INTERVAL = "250ms"


def program(name: str) -> str:
    return str(tool("prometheus") / "usr/bin" / name)


def promtool(*arguments: object, stdin: str = "") -> str:
    """What it printed. It must succeed."""
    command = [program("promtool"), *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, env={})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@dataclass
class Sample:
    labels: dict[str, str]
    value: float


class Server(Service):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def get(self, path: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def answers(self) -> bool:
        try:
            return self.get("/-/ready")[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def api(self, path: str, **parameters: str) -> Any:
        status, answer = self.get(f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, f"{path} {parameters}: {status} {answer}"
        return json.loads(answer)["data"]


class Pushgateway(Server):
    def command(self) -> list[str]:
        return [program("prometheus-pushgateway"), f"--web.listen-address={self.address}", "--persistence.file="]

    def metrics(self) -> str:
        """What a scrape gets, with the gateway's own metrics."""
        return self.get("/metrics")[1]

    def groups(self) -> list[dict[str, Any]]:
        """Each has its grouping key under `labels`, and a member for each metric that was pushed."""
        return list(self.api("metrics"))


class Prometheus(Server):
    """`targets` has each scrape job's addresses, as `host:port`. A Pushgateway's job keeps the pushed labels."""

    def __init__(
        self, folder: Path, targets: Mapping[str, Sequence[str] | Pushgateway], rule_files: Sequence[Path] = ()
    ) -> None:
        super().__init__(folder)

        def job(name: str, target: Sequence[str] | Pushgateway) -> dict[str, object]:
            addresses = [target.address] if isinstance(target, Pushgateway) else list(target)
            pushed = isinstance(target, Pushgateway)
            return {"job_name": name, "honor_labels": pushed, "static_configs": [{"targets": addresses}]}

        self._has_targets = any(targets.values())
        config = {
            "global": {"scrape_interval": INTERVAL, "evaluation_interval": INTERVAL},
            "rule_files": [str(file.resolve(strict=True)) for file in rule_files],
            "scrape_configs": [job(name, target) for name, target in targets.items()],
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))

    def command(self) -> list[str]:
        files = [f"--config.file={self.folder / 'prometheus.yml'}", f"--storage.tsdb.path={self.folder / 'data'}"]
        return [program("prometheus"), *files, f"--web.listen-address={self.address}"]

    def start(self) -> None:
        """Returns once it scrapes, which it starts to do some seconds after it answers."""
        super().start()
        if self._has_targets:
            wait_until(lambda: len(self.query("up")) >= len(self.targets()) > 0, "every target was tried")

    def query(self, promql: str) -> list[Sample]:
        """An instant query. A scalar is one sample without labels."""
        answer = self.api("query", query=promql)
        if answer["resultType"] == "scalar":
            return [Sample({}, float(answer["result"][1]))]
        return [Sample(series["metric"], float(series["value"][1])) for series in answer["result"]]

    def rules(self) -> list[dict[str, Any]]:
        """The rules of all groups. Each has `name`, `query` and `health`, and an alert has `state` and `alerts`."""
        return [rule for group in self.api("rules")["groups"] for rule in group["rules"]]

    def targets(self) -> list[dict[str, Any]]:
        """Each has `labels`, `health` and `lastError`."""
        return list(self.api("targets")["activeTargets"])
