"""task-spooler: one tsp client for each task, output not stored."""
import os
import shutil
import subprocess

import measure

TSP = shutil.which("tsp")
ENV = dict(os.environ)


def tsp(*args):
    assert os.waitpid(os.posix_spawn(TSP, [TSP, *args], ENV), 0)[1] == 0


class Spooler:
    def __init__(self, slots):
        self.slots = max(slots, 1)
        tsp("-S", str(self.slots))

    def run(self, argv, n):
        for _ in range(n):
            tsp("-n", *argv)
        tsp("-nf", "-N", str(self.slots), *measure.TRUE)  # needs every slot: runs last
        rows = subprocess.check_output([TSP, "-l"], text=True).splitlines()[1:]
        assert all(r.split()[1] == "finished" and r.split()[3] == "0" for r in rows)

    def once(self):
        tsp("-nf", *measure.TRUE)

    def unfit(self):
        tsp("-n", "-N", str(self.slots + 1), *measure.TRUE)

    def enqueue(self, n):
        assert n <= 900, "tsp blocks at about 1,000 queued tasks"
        for _ in range(n):
            self.unfit()


if __name__ == "__main__":
    measure.main(Spooler)
