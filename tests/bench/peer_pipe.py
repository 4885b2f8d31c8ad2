"""xargs and GNU parallel: one task for each line of standard input."""
import os
import subprocess
import sys

import measure

COMMAND = {"xargs": ["xargs", "-n1", "-P"],
           "parallel": ["parallel", "--plain", "--ungroup", "-j"]}[sys.argv.pop(1)]
os.environ["PARALLEL_SHELL"] = "/bin/sh"


class Pipe:
    def __init__(self, slots):
        self.command = COMMAND + [str(slots)]
        self.echo = None

    def run(self, argv, n):
        line = (argv[1] if argv[1:] else "x") + "\n"
        subprocess.run(self.command + argv[:1], input=line.encode() * n, check=True)

    def once(self):
        # Neither tool reports a single result, so the task is /bin/echo and
        # the result is its output.
        self.echo = self.echo or subprocess.Popen(
            self.command + ["/bin/echo"], bufsize=0,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.echo.stdin.write(b"x\n")
        assert self.echo.stdout.read(2) == b"x\n"


if __name__ == "__main__":
    measure.main(Pipe)
