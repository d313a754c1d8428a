"""Stands in for an HTTP server that differs from a real one on loopback in a few answers."""

import http.client
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Answer = tuple[int, dict[str, str], bytes]


@dataclass
class Request:
    method: str
    path: str
    # Their names are in lower case.
    headers: dict[str, str]
    body: bytes

    def forward(self, port: int) -> Answer:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(self.method, self.path, self.body, self.headers)
            response = connection.getresponse()
            return response.status, {name.lower(): value for name, value in response.getheaders()}, response.read()


class Proxy(ThreadingHTTPServer):
    def __init__(self, answer: Callable[[Request], Answer]) -> None:
        class Handler(BaseHTTPRequestHandler):
            def serve(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers.get("content-length", 0)))
                status, headers, body = answer(Request(self.command, self.path, headers, body))
                headers.pop("transfer-encoding", None)
                if self.command != "HEAD":
                    headers["content-length"] = str(len(body))
                self.send_response_only(status)
                for name, value in {**headers, "connection": "close"}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_PUT = do_POST = do_DELETE = do_HEAD = serve

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
