"""Hadoop's mini cluster on loopback: one name node and one data node, without Kerberos."""

import getpass
import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from tests.support.kafka import PATIENCE, other_ports
from tests.support.lakes import java_server
from tests.support.services import Service


class Hdfs(Service):
    """Whoever runs the tests is its superuser. Paths start with a slash, and the methods go through WebHDFS."""

    def __init__(self, folder: Path, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(folder)
        self.url = f"hdfs://127.0.0.1:{self.port}"
        [self._http_port] = other_ports(1, self.port)
        self._ready = folder / "ready"
        self._settings = {"dfs.replication": 1, "hadoop.tmp.dir": folder, **(settings or {})}

    def command(self) -> list[str]:
        arguments = [self.folder / "data", self.port, self._http_port, self._ready]
        return java_server("hdfs/Cluster.java", self.folder, arguments, self._settings)

    def start(self) -> None:
        self._ready.unlink(missing_ok=True)
        super().start()

    def answers(self) -> bool:
        return self._ready.exists()

    def _get(self, path: str, operation: str) -> bytes:
        query = urllib.parse.urlencode({"op": operation, "user.name": getpass.getuser()})
        url = f"http://127.0.0.1:{self._http_port}/webhdfs/v1{urllib.parse.quote(path)}?{query}"
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE) as answer:
                return bytes(answer.read())
        except urllib.error.HTTPError as error:
            with error:
                raise (FileNotFoundError if error.code == 404 else OSError)(error.read().decode()) from None

    def files(self, folder: str = "/") -> list[str]:
        """The paths of all the files in and below a folder, which need not exist."""
        try:
            entries = json.loads(self._get(folder, "LISTSTATUS"))["FileStatuses"]["FileStatus"]
        except FileNotFoundError:
            return []
        paths = []
        for entry in entries:
            path = f"{folder.rstrip('/')}/{entry['pathSuffix']}".rstrip("/")
            paths += self.files(path) if entry["type"] == "DIRECTORY" else [path]
        return sorted(paths)

    def permission(self, path: str) -> str:
        return str(json.loads(self._get(path, "GETFILESTATUS"))["FileStatus"]["permission"])

    def read(self, path: str) -> bytes:
        return self._get(path, "OPEN")

    def download(self, folder: str, target: Path) -> Path:
        """Copies a folder for readers that lack HDFS. An Iceberg table's copy would still refer to the original."""
        for path in self.files(folder):
            copy = target / Path(path).relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(self.read(path))
        return target
