"""A schema registry on loopback: Apicurio, through its Confluent-compatible API."""

import base64
import http.client
import io
import json
import shutil
import signal
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

import fastavro

from tests.support.kafka import QUICK_JVM, other_ports
from tests.support.services import Service, made_once
from tests.support.tools import java, tool

API = "/apis/ccompat/v6"
MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"


class RegistryError(Exception):
    pass


class Registry(Service):
    """`url` is open to all. `guarded_url` is the same registry behind basic authentication as USER with PASSWORD.

    Unlike Confluent's, it checks no compatibility until `set_compatibility` asks for it.
    """

    USER = "weir"
    PASSWORD = "registry-secret-Zq9"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        [self._guard_port] = other_ports(1, self.port)
        self._guard: ThreadingHTTPServer | None = None
        self.url = f"http://127.0.0.1:{self.port}{API}"
        self.guarded_url = f"http://127.0.0.1:{self._guard_port}"
        [archive] = (tool("kafka") / "lib").glob("apicurio-registry-app-*.tar.gz")
        unpacked = made_once(tool("kafka") / "registry", lambda place: shutil.unpack_archive(archive, place))
        [self._jar] = unpacked.glob("*-runner.jar")

    def command(self) -> list[str]:
        settings = {
            "java.io.tmpdir": self.folder,
            "java.net.preferIPv4Stack": "true",
            "quarkus.http.host": "127.0.0.1",
            "quarkus.http.port": self.port,
            "quarkus.datasource.jdbc.url": f"jdbc:h2:file:{self.folder / 'data'};WRITE_DELAY=0",
            "quarkus.datasource.jdbc.initial-size": 1,
            "quarkus.datasource.jdbc.min-size": 1,
        }
        return [java(), *QUICK_JVM, *(f"-D{name}={value}" for name, value in settings.items()), "-jar", str(self._jar)]

    def answers(self) -> bool:
        try:
            self.subjects()
        except (OSError, http.client.HTTPException, RegistryError):
            return False
        return True

    def start(self) -> None:
        super().start()
        self._guard = ThreadingHTTPServer(("127.0.0.1", self._guard_port), _guard_of(self))
        threading.Thread(target=self._guard.serve_forever, args=[0.02], daemon=True).start()

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self._guard is not None:
            self._guard.shutdown()
            self._guard.server_close()
            self._guard = None
        super().stop(how)

    def exchange(self, method: str, path: str, body: bytes | None, media_type: str = MEDIA_TYPE) -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, API + path, body, {"Content-Type": media_type})
            response = connection.getresponse()
            return response.status, response.read()

    def request(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self.exchange(method, path, None if body is None else json.dumps(body).encode())
        if status >= 300:
            raise RegistryError(f"{method} {path}: {status} {answer.decode()}")
        return json.loads(answer)

    def register(self, subject: str, schema: object) -> int:
        """Returns the id of an Avro schema, which is given as parsed JSON."""
        path = f"/subjects/{quote(subject, safe='')}/versions"
        return int(self.request("POST", path, {"schema": json.dumps(schema)})["id"])

    def schema(self, schema_id: int) -> Any:
        return json.loads(self.request("GET", f"/schemas/ids/{schema_id}")["schema"])

    def subjects(self) -> list[str]:
        return sorted(self.request("GET", "/subjects"))

    def versions(self, subject: str) -> list[Any]:
        """The subject's schemas, oldest first."""
        path = f"/subjects/{quote(subject, safe='')}/versions"
        return [json.loads(self.request("GET", f"{path}/{n}")["schema"]) for n in sorted(self.request("GET", path))]

    def set_compatibility(self, subject: str, level: str) -> None:
        """For a subject that exists. The level is BACKWARD, FORWARD, FULL or NONE."""
        self.request("PUT", f"/config/{quote(subject, safe='')}", {"compatibility": level})

    def encode(self, schema_id: int, datum: object) -> bytes:
        """In Confluent's framing: a zero byte, the id, and the datum in Avro."""
        encoded = io.BytesIO()
        fastavro.schemaless_writer(encoded, self.schema(schema_id), datum)
        return b"\0" + schema_id.to_bytes(4) + encoded.getvalue()

    def decode(self, message: bytes) -> Any:
        assert message[0] == 0, "not in Confluent's framing"
        encoded = io.BytesIO(message[5:])
        datum = fastavro.schemaless_reader(encoded, self.schema(int.from_bytes(message[1:5])), None)
        assert not encoded.read(), "bytes follow the datum"
        return datum


def _guard_of(registry: Registry) -> type[BaseHTTPRequestHandler]:
    """Apicurio's own authentication needs an OpenID server, so a proxy checks the password."""
    expected = "Basic " + base64.b64encode(f"{registry.USER}:{registry.PASSWORD}".encode()).decode()

    class Guard(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Authorization") == expected:
                media_type = self.headers.get("Content-Type", MEDIA_TYPE)
                status, answer = registry.exchange(self.command, self.path, body or None, media_type)
            else:
                status, answer = 401, b'{"error_code":401,"message":"Unauthorized"}'
            self.send_response(status)
            self.send_header("Content-Type", MEDIA_TYPE)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_PUT = do_DELETE = relay

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Guard
