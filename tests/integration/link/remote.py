"""Workers that are started by hand, as on another host, and a tap between them and a mount."""
import contextlib
import re
import socket
import threading

from harness import DEADLINE, REPOSITORY, needs_root, until
from puppets import HandWorker

# Its pilots are processes of this machine, and they join over TCP.
BATCH_SITE = REPOSITORY / "examples/sites/command.site"

# A new mount namespace starts with a copy of every test's mount, which would keep those alive.
HIDE = '''
    umount --all --lazy --no-canonicalize --types fuse.pilotfs 2>/dev/null
    mount -t tmpfs tmpfs "$1" && mount -t tmpfs tmpfs "$2" && shift 2 && exec "$@"'''


class JoinFile:
    """The text of sites/NAME/join, as a user would edit it."""

    def __init__(self, text):
        self.text = text

    @classmethod
    def of(cls, site):
        return cls(until(lambda: re.fullmatch(r"(?s).*\naddress = .*", site.read("join")),
                         "the join file")[0])

    def values(self, key):
        return re.findall(f"(?m)^{key} = (.*)$", self.text)

    def replace(self, key, *values):
        kept = re.sub(f"(?m)^{key} = .*\n", "", self.text)
        return JoinFile(kept + "".join(f"{key} = {value}\n" for value in values))

    def only_at(self, *addresses):
        """A copy that knows no other way to the mount."""
        return self.replace("original").replace("address", *addresses)

    @property
    def key(self):
        return bytes.fromhex(self.values("key")[0])

    @property
    def port(self):
        return int(self.values("address")[-1].rpartition(":")[2])


class Node(HandWorker):
    """A worker with a home of its own. If is_apart, it sees neither the jobs nor the state."""

    def __init__(self, mount, join, name, prefix=(), is_apart=False):
        self.home = mount.home / name
        self.home.mkdir()
        (self.home / "join").write_text(join.text)
        if is_apart:
            needs_root("hide folders from a worker")
            prefix = ["unshare", "--mount", "sh", "-c", HIDE, "sh", mount.work, mount.state_dir]
        super().__init__(mount, "--host", name, env={"HOME": str(self.home)},
                         join=self.home / "join", prefix=prefix)

    def says(self, words):
        until(lambda: words in self.log, lambda: f"{words!r} in {self.log!r}")

    def close(self):
        self.process.terminate()
        try:
            self.exit_status()
        finally:
            self.process.kill()


def listener():
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(DEADLINE)
    return server


def address_of(server):
    return f"127.0.0.1:{server.getsockname()[1]}"


def dial(port):
    return socket.create_connection(("127.0.0.1", port), DEADLINE)


class Tap:
    """Forwards a port and counts what passes. It can also record, hold up or spoil the traffic."""

    def __init__(self, port, records=False):
        self.port, self.records = port, records
        self.server = listener()
        self.server.settimeout(None)
        self.address = address_of(self.server)
        self.passed = {"up": 0, "down": 0}
        self.tape = {"up": bytearray(), "down": bytearray()}
        self.limit = {"up": None, "down": None}  # no byte is passed on once this many have been
        self.spoils = set()  # the directions whose next bytes are altered
        self.lifted = threading.Event()
        self.sockets = []
        threading.Thread(target=self._serve, daemon=True).start()

    def hold_after(self, direction, more_bytes):
        self.lifted.clear()
        self.limit[direction] = self.passed[direction] + more_bytes

    def is_holding(self, direction):
        return self.limit[direction] is not None and self.passed[direction] >= self.limit[direction]

    def lift(self):
        self.limit = {"up": None, "down": None}
        self.lifted.set()

    def cut(self):
        """Ends the connections, and with them whatever is held up."""
        sockets, self.sockets = self.sockets, []
        self._shut(*sockets)
        self.lift()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._shut(self.server)
        self.server.close()
        self.cut()

    @staticmethod
    def _shut(*sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                self._connect(self.server.accept()[0])

    def _connect(self, caller):
        try:
            mount = dial(self.port)
        except ConnectionRefusedError:
            caller.close()
            return
        self.sockets += [caller, mount]
        for route in (("up", caller, mount), ("down", mount, caller)):
            threading.Thread(target=self._pump, args=route, daemon=True).start()

    def _pump(self, direction, source, sink):
        with contextlib.suppress(OSError):
            while data := bytearray(source.recv(1 << 18)):
                if self.is_holding(direction):
                    self.lifted.wait()
                if direction in self.spoils:
                    self.spoils.remove(direction)
                    data[-1] ^= 1
                if self.records:
                    self.tape[direction] += data
                self.passed[direction] += len(data)
                sink.sendall(data)
        self._shut(source, sink)
