"""A resident Python that does nothing, beside Python's own pools and Dask, one item a call."""
import concurrent.futures
import multiprocessing
import os
import sys
from pathlib import Path

import measure
from measure import timed
from rows import CPUS, HERE, at_least, show

PROGRAM = """import os, sys
end = os.environ["PILOTFS_END"]
for item in sys.stdin:
    print(end, 0, flush=True)
"""


def nothing(item):
    return None


def rate(run, n):
    """Items a second, after a few that start the workers."""
    run(2 * CPUS)
    return {"rate": n / timed(run, n)}


def pilotfs(_, n):
    """From the job's file to its `wait`, with the start of its programs."""
    from own import Pilotfs  # which Dask's Python cannot import
    mount = Pilotfs(CPUS)
    program = mount.home / "nothing.py"
    program.write_text(PROGRAM)
    text = f"command = {sys.executable} {program}\nresident = yes\n"
    return rate(lambda count: mount.wait(mount.submit(f"{text}array = 1-{count}\n")), n)


def executor(_, n):
    pool = concurrent.futures.ProcessPoolExecutor(CPUS)
    return rate(lambda count: list(pool.map(nothing, range(count))), n)


def pool(_, n):
    workers = multiprocessing.Pool(CPUS)
    return rate(lambda count: workers.map(nothing, range(count), chunksize=1), n)


def dask(_, n):
    from peer_dask import Dask
    client = Dask(CPUS).client
    return rate(lambda count: client.gather(client.map(nothing, range(count), pure=False)), n)


def resident(bench):
    """200,000 tasks of a resident Python that does nothing, a slot a cpu, beside Python's pools"""
    own, by_executor, by_pool = (found["rate"] for found in bench.run(
        ("resident", "pilotfs", bench.size(200000)), ("resident", "executor", bench.size(20000)),
        ("resident", "pool", bench.size(100000))))
    show("pilotfs", own, "tasks/s")
    others = [("ProcessPoolExecutor", by_executor, 3), ("multiprocessing.Pool", by_pool, 2)]
    if "Dask" in bench.peers:
        bench.drivers["resident Dask"] = [Path(os.environ["PEERS"]) / "env/bin/python",
                                          HERE / "resident.py"]
        others.append(("Dask", bench.run_once("resident Dask", "dask", bench.tasks)["rate"], 20))
    for name, theirs, limit in others:
        show(name, theirs, "tasks/s")
        at_least(f"pilotfs / {name}", own / theirs, "times", limit)


ROWS = (resident,)

if __name__ == "__main__":
    measure.main(None, pilotfs, executor, pool, dask)
