"""A loopback proxy that makes the link between a mount and its workers a distant one."""
import contextlib
import queue
import re
import socket
import threading
import time


def in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


class DelayedLink:
    """Forwards to the port of a join file's text. `join` is the text that leads through here."""

    def __init__(self, join, round_trip_seconds):
        self.port = int(re.findall(r"(?m)^address = .*:(\d+)$", join)[-1])
        self.seconds_each_way = round_trip_seconds / 2
        self.server = socket.create_server(("127.0.0.1", 0))
        self.join = (re.sub(r"(?m)^(address|original) = .*\n", "", join) +
                     f"address = 127.0.0.1:{self.server.getsockname()[1]}\n")
        in_background(self._serve)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                in_background(self._connect, self.server.accept()[0])

    def _connect(self, caller):
        with contextlib.suppress(ConnectionRefusedError), caller:
            with socket.create_connection(("127.0.0.1", self.port)) as mount:
                down = threading.Thread(target=self._carry, args=(mount, caller), daemon=True)
                down.start()
                self._carry(caller, mount)
                down.join()

    def _carry(self, source, sink):
        """What is under way does not hold up what follows it, so there is no limit of bandwidth."""
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        under_way = queue.SimpleQueue()
        in_background(self._receive, source, under_way)
        with contextlib.suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _receive(self, source, under_way):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                under_way.put((time.monotonic() + self.seconds_each_way, data))
        under_way.put(None)
