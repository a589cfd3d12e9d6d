"""Forwarders on loopback that record or change the traffic between peers."""

import contextlib
import re
import socket
import threading


def endpoint(address):
    host, port = address.split(":")
    return host, int(port)


class Tap(contextlib.ExitStack):
    """Forwards a loopback port to `target`, and records each direction of each connection."""

    def __init__(self, target):
        super().__init__()
        self.target = endpoint(target)
        self.server = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self.server.getsockname()[1]}"
        self.records = []
        self.open_directions = set()
        self.callback(self.server.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.accept_all, daemon=True).start()

    def accept_all(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.server.accept()
                threading.Thread(target=self.serve, args=[near], daemon=True).start()

    def serve(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection(self.target) as far:
            back = threading.Thread(target=self.copy, args=(far, near))
            back.start()
            self.copy(near, far)
            back.join()

    def copy(self, source, sink):
        self.records.append(record := bytearray())
        self.open_directions.add(source)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                record += data
                sink.sendall(self.alter(data, len(record)))
        self.open_directions.remove(source)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def alter(self, data, bytes_so_far):
        return data

    def has_seen(self, data):
        return any(data in record for record in self.records)


class BitFlipper(Tap):
    """Changes one bit, in the middle of the first match of `pattern` that it does not spare.

    It spares the first `spared_bytes` of each direction, and then the first `spared_matches`.
    """

    def __init__(self, target, pattern, spared_bytes=0, spared_matches=0):
        self.pattern = re.compile(pattern, re.DOTALL)
        self.spared_bytes = spared_bytes
        self.spared_matches = spared_matches
        self.has_flipped = False
        super().__init__(target)

    def alter(self, data, bytes_so_far):
        if self.has_flipped or bytes_so_far < self.spared_bytes:
            return data
        if not (found := self.pattern.search(data)):
            return data
        self.spared_matches -= 1
        if self.spared_matches >= 0:
            return data
        self.has_flipped = True
        middle = (found.start() + found.end()) // 2
        return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
