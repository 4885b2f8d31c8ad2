"""Dask distributed: scheduler in this process, one worker with a thread a slot."""
import logging
import time

from distributed import Client, LocalCluster

import measure


class Dask:
    def __init__(self, slots):
        self.cluster = LocalCluster(
            n_workers=min(slots, 1), threads_per_worker=max(slots, 1), processes=True,
            host="127.0.0.1", dashboard_address=None, silence_logs=logging.ERROR,
            scheduler_kwargs={"dashboard": False})
        self.client = Client(self.cluster)
        if slots:
            self.client.wait_for_workers(1)

    def submit(self, argv, n, **options):
        self.futures = self.client.map(measure.task, [tuple(argv)] * n, pure=False, **options)
        return self.futures

    def run(self, argv, n):
        self.client.gather(self.submit(argv, n))

    def once(self):
        self.client.submit(measure.task, measure.TRUE, pure=False).result()

    def unfit(self):
        self.submit(measure.TRUE, 1, resources={"absent": 1})

    def enqueue(self, n):
        self.submit(measure.TRUE, n)
        state = self.cluster.scheduler
        while len(state.queued) + len(state.unrunnable) < n:
            time.sleep(0.01)


if __name__ == "__main__":
    measure.main(Dask)
