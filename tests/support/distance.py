"""A link to a server on loopback that behaves as one to another cloud: slow to answer, and able to go silent."""

import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

FAR = 0.02


@dataclass
class _Connection:
    ends: tuple[socket.socket, socket.socket]
    is_silent: bool = False
    is_answered: bool = True
    closed: threading.Event = field(default_factory=threading.Event)


class Link:
    """Delays each way by `delay` seconds, without limiting how much is on its way."""

    def __init__(self, port: int, delay: float = FAR) -> None:
        self.delay = delay
        # How often a client has sent something after an answer.
        self.round_trips = 0
        self._port = port
        self._silences_new = False
        self._connections: list[_Connection] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, direct: str) -> str:
        """The server's URL, by way of this link."""
        return direct.replace(f"127.0.0.1:{self._port}", self.address)

    def go_silent(self, also_new: bool) -> None:
        """The connections stay open, and never pass another byte."""
        self._silences_new = also_new
        for connection in self._connections:
            connection.is_silent = True

    def admit_new(self) -> None:
        self._silences_new = False

    def _accept(self) -> None:
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    client.close()
                    continue
                self._serve(_Connection((client, server), self._silences_new))

    def _serve(self, connection: _Connection) -> None:
        self._connections.append(connection)
        for side, end in enumerate(connection.ends):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            packets: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
            for work in (self._receive, self._deliver):
                threading.Thread(target=work, args=[connection, side, packets], daemon=True).start()

    def _receive(self, connection: _Connection, side: int, packets: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := connection.ends[side].recv(1 << 20):
                if side == 0 and connection.is_answered:
                    connection.is_answered = False
                    self.round_trips += 1
                packets.put((time.monotonic() + self.delay, data))
        packets.put((time.monotonic() + self.delay, b""))

    def _deliver(self, connection: _Connection, side: int, packets: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        destination = connection.ends[1 - side]
        with suppress(OSError):
            while True:
                due, data = packets.get()
                time.sleep(max(0, due - time.monotonic()))
                if connection.is_silent:
                    connection.closed.wait()
                if not data:
                    break
                connection.is_answered |= side == 1
                destination.sendall(data)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for connection in self._connections:
            connection.closed.set()
            for end in connection.ends:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
                end.close()
