"""Schedulers with no mount of their own: one only served, and one with a mount attached."""
import os
import signal

from harness import PILOTFS, Mount, is_alive, is_mounted, kill, until


class Served(Mount):
    """`pilotfs serve` on HOME/state, which is $Q. Its files are reached by the commands."""

    @property
    def env(self):
        return {**super().env, "Q": str(self.state_dir)}

    def start(self, *options, prefix=()):
        self.options = options or self.options
        self.command([*prefix, PILOTFS, "serve", "--listen", "127.0.0.1", *self.options,
                      self.state_dir])
        self.pid = int(self.cat("status").split()[2])
        return self

    def kill(self, number=signal.SIGKILL):
        kill(self.pid, number)
        until(lambda: not is_alive(self.pid), "the scheduler to end")

    def unmount(self, *options):
        self.pilotfs("unmount", self.state_dir, *options)

    def cat(self, path):
        return self.pilotfs("cat", self.state_dir / path).stdout

    def ls(self, path):
        return self.pilotfs("ls", self.state_dir / path).stdout.splitlines()

    def send(self, path, text):
        self.pilotfs("write", self.state_dir / path, input=text)

    def until_shows(self, path, text):
        def shows():
            return text in self.pilotfs("cat", self.state_dir / path, check=False).stdout
        until(shows, f"{text!r} in {path}")

    def open_gate(self, name="gate"):
        (self.work / name).touch()


class Attached(Served):
    """The same with a mount attached at HOME/q, which is $Q. It outlasts the scheduler."""

    env = Mount.env

    def start(self, *options, prefix=()):
        super().start(*options, prefix=prefix)
        self.pilotfs("mount", "--if-absent", "--attach", self.state_dir, self.path)
        return self

    def stop(self):
        """The scheduler alone."""
        super().unmount()

    def detach(self):
        if is_mounted(self.path):
            self.pilotfs("unmount", self.path)
            assert not os.listdir(self.path)

    def unmount(self, *options):
        self.detach()
        super().unmount(*options)

    def close(self):
        try:
            self.detach()
        finally:
            self.start = super().start
            super().close()
