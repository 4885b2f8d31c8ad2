"""Short tasks on a worker that is far from the mount."""
import subprocess

import measure
from delay import DelayedLink
from measure import TRUE, timed
from own import PASSIVE, Pilotfs
from rows import CPUS, at_least, show

ROUND_TRIP_SECONDS = 0.05


def distant(Peer, n, round_trip_seconds):
    mount = Peer(0, PASSIVE + f"cpus_per_node = {CPUS}\n")
    join = mount.join_copy()
    join.write_text(DelayedLink(join.read_text(), round_trip_seconds).join)
    subprocess.Popen(["pilotfs-worker", "--join", join], stderr=subprocess.DEVNULL)
    mount.run(TRUE, CPUS)
    return {"throughput": n / timed(mount.run, TRUE, n)}


def distance(bench):
    """An array of /bin/true through a proxy with a round trip of 50 ms, or with none"""
    far, near = bench.run(("distance", "distant", bench.tasks, ROUND_TRIP_SECONDS),
                          ("distance", "distant", bench.tasks, 0))
    show("50 ms", far["throughput"], "tasks/s")
    show("no delay", near["throughput"], "tasks/s")
    at_least("50 ms / no delay", far["throughput"] / near["throughput"], "times", 0.7)


ROWS = (distance,)

if __name__ == "__main__":
    measure.main(Pilotfs, distant)
