"""The measurements that every scheduler is put through. Each prints `name value` lines.

A peer is a class made with a slot count (0: no workers), ready when its constructor returns, with
these methods:
  run(argv, n)  run n copies of argv and return when all have succeeded
  once()        run one trivial task and return when its result is seen
  enqueue(n)    queue n tasks and return when the manager has them
  unfit()       queue one task that fits no worker
"""
import glob
import os
import statistics
import subprocess
import sys
import time

TRUE = ["/bin/true"]
PREFETCH = int(os.environ.get("PREFETCH", "0"))
EVERY_PROCESS = "[0-9]*"  # of this pid namespace


def task(argv):
    subprocess.run(argv, check=True)


def read_all(pattern):
    for path in glob.glob(pattern):
        try:
            with open(path) as file:
                yield file.read()
        except OSError:  # the process has just ended
            pass


def cpu_seconds(pid=EVERY_PROCESS):
    return sum(int(text.split()[0]) for text in read_all(f"/proc/{pid}/task/*/schedstat")) / 1e9


def wakeups():
    """How often the threads of every process but this one have been given a cpu."""
    def count(pid):
        return sum(int(text.split()[2]) for text in read_all(f"/proc/{pid}/task/*/schedstat"))
    return sum(count(pid) for pid in glob.glob(EVERY_PROCESS, root_dir="/proc")
               if int(pid) != os.getpid())


def memory_bytes(pid, file, key):
    return sum(1024 * int(line.split()[1]) for text in read_all(f"/proc/{pid}/{file}")
               for line in text.splitlines() if line.startswith(key + ":"))


def heap_bytes(pid=EVERY_PROCESS):
    return memory_bytes(pid, "smaps_rollup", "Pss_Anon")


def timed(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def warm(Peer, slots):
    peer = Peer(slots)
    peer.run(TRUE, 2 * slots)
    return peer


def throughput(Peer, n, slots):
    """Tasks a second."""
    return {"throughput": n / timed(warm(Peer, slots).run, TRUE, n)}


def utilisation(Peer, n, slots, seconds):
    """The ideal time of n sleeps over the real one."""
    took = timed(warm(Peer, slots).run, ["/bin/sleep", str(seconds)], n)
    return {"utilisation": n * seconds / slots / took}


def roundtrip(Peer, n):
    """Median milliseconds."""
    peer, ms = Peer(1), []
    for _ in range(10 + n):
        time.sleep(0.005)
        ms.append(1000 * timed(peer.once))
    ms = sorted(ms[10:])
    return {"roundtrip": statistics.median(ms), "p99_ms": ms[(99 * n + 99) // 100 - 1]}


def queued(Peer, n):
    """Bytes a queued task."""
    peer = Peer(0)
    before = heap_bytes()
    rate = n / timed(peer.enqueue, n)
    time.sleep(1)
    return {"queued": (heap_bytes() - before) / n, "submits_per_s": rate}


def idle(Peer, seconds):
    """Per cent of one core, for manager and workers."""
    peer = warm(Peer, 2)
    peer.unfit()
    time.sleep(seconds / 2)  # for what the warm-up left to be written
    woken, before = wakeups(), cpu_seconds()
    took = timed(time.sleep, seconds)
    return {"idle": 100 * (cpu_seconds() - before) / took, "wakeups": wakeups() - woken}


def main(Peer, *more):
    """Runs the measurement that the command line names: one of the above, or of more."""
    every = (throughput, utilisation, roundtrip, queued, idle, *more)
    known = {each.__name__: each for each in every}
    if len(sys.argv) < 2 or sys.argv[1] not in known:
        sys.exit(f"usage: {'|'.join(known)} NUMBER...")
    numbers = [float(word) if "." in word else int(word) for word in sys.argv[2:]]
    for name, value in known[sys.argv[1]](Peer, *numbers).items():
        print(name, value, flush=True)
    os._exit(0)  # the peer's processes end with the pid namespace
