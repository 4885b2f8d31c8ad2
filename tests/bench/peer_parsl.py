"""Parsl HighThroughputExecutor: one pool, a worker process for each slot."""
import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider

import measure


class Parsl:
    def __init__(self, slots):
        blocks = min(slots, 1)
        self.executor = HighThroughputExecutor(
            address="127.0.0.1", encrypted=False,
            max_workers_per_node=max(slots, 1), cores_per_worker=0.001,
            prefetch_capacity=measure.PREFETCH * slots,
            provider=LocalProvider(init_blocks=blocks, min_blocks=blocks, max_blocks=blocks))
        parsl.load(parsl.Config(executors=[self.executor], usage_tracking=0,
                                strategy="none", initialize_logging=False))
        self.app = parsl.python_app(measure.task)
        while self.executor.connected_workers() < slots:
            time.sleep(0.1)
        # The pool registers before its workers have started: wait until all
        # of them can run a task at the same time.
        while slots and measure.timed(self.run, ["/bin/sleep", "0.5"], slots) > 0.95:
            pass

    def run(self, argv, n):
        for future in [self.app(argv) for _ in range(n)]:
            future.result()

    def once(self):
        self.app(measure.TRUE).result()

    def unfit(self):
        pass  # this executor's tasks have no resource requests

    def enqueue(self, n):
        self.futures = [self.app(measure.TRUE) for _ in range(n)]
        while self.executor.outstanding() < n:
            time.sleep(0.01)


if __name__ == "__main__":
    measure.main(Parsl)
