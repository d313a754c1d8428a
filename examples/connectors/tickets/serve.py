"""A help desk's API to try the connector on: `python3 serve.py PORT`. Its token is "secret"."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TICKETS = [
    {"id": 3 * n, "title": f"Ticket {n}", "closed_at": "2024-05-01T12:00:00Z" if n % 2 else None, "labels": ["bug"]}
    for n in range(1, 251)
]


class Api(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.headers["Authorization"] != "Bearer secret":
            return self.send_error(401)
        query = parse_qs(urlsplit(self.path).query)
        after, limit = int(query["after"][0]), int(query["limit"][0])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(TICKETS[after // 3 :][:limit]).encode())

    def log_message(self, format: str, *arguments: object) -> None:
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Api).serve_forever()
