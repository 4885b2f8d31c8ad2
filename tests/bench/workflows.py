"""Workflows for the planner's benchmark: recorded ones from a folder, and generated ones."""
import csv
import math
import random
from typing import NamedTuple


class Task(NamedTuple):
    kind: str  # the program that it runs
    seconds: float
    cpus: int
    parents: list  # their positions in the workflow, which is a list of tasks


def recorded(folder):
    """Each NAME.tsv has the columns task, kind, seconds, cpus and parents, the last with commas."""
    workflows = {}
    for path in sorted(folder.glob("*.tsv")):
        with path.open() as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        position = {row["task"]: number for number, row in enumerate(rows)}
        workflows[path.stem] = [
            Task(row["kind"], float(row["seconds"]), int(row["cpus"]),
                 [position[name] for name in row["parents"].split(",") if name]) for row in rows]
    return workflows


class Builder:
    def __init__(self, seed):
        self.tasks, self.random = [], random.Random(seed)

    def add(self, kind, median, parents=(), sigma=0.3, cpus=1):
        """A task of log-normal length, cut at eight times the median. Gives its position."""
        seconds = median * min(math.exp(self.random.gauss(0, sigma)), 8)
        self.tasks.append(Task(kind, round(seconds, 3), cpus, list(parents)))
        return len(self.tasks) - 1


def scatter(build):
    """One wide stage between two short tasks."""
    split = build.add("split", 5)
    build.add("gather", 20, [build.add("search", 1200, [split], 0.15) for _ in range(150)])


def samples(build):
    """A chain for each sample, with steps of several widths, and a report on all."""
    ends = []
    for _ in range(40):
        last = build.add("trim", 120)
        for kind, median, cpus in (("align", 900, 8), ("sort", 180, 2), ("count", 60, 1)):
            last = build.add(kind, median, [last], cpus=cpus)
        ends.append(last)
    build.add("report", 200, ends)


def mosaic(build):
    """Long tasks, then many tiny ones on pairs of those, a narrow waist, and a wide stage again."""
    tiles = [build.add("project", 500) for _ in range(60)]
    fits = [build.add("compare", 1, build.random.sample(tiles, 2), 0.8) for _ in range(600)]
    model = build.add("model", 10, fits)
    build.add("join", 30, [build.add("correct", 40, [tile, model]) for tile in tiles])


def tail(build):
    """Wide and short, but for one task that takes hours."""
    prepared = [build.add("prepare", 200) for _ in range(20)]
    calls = [build.add("call", 100, [each]) for each in prepared for _ in range(15)]
    build.add("publish", 60, [build.add("merge", 6 * 3600, calls),
                              *(build.add("genotype", 600, calls[n::10]) for n in range(10))])


def rounds(build):
    """An iteration: each round waits for the slowest task of the last."""
    last = build.add("start", 10)
    for _ in range(8):
        last = build.add("update", 15, [build.add("evaluate", 240, [last]) for _ in range(30)])


def tangle(build):
    """Layers of any width and length, whose tasks each follow a few of the layer before."""
    layer = []
    for depth in range(10):
        median = build.random.choice((10, 30, 100, 300))
        layer = [build.add(f"step{depth}", median,
                           build.random.sample(layer, min(len(layer), 2)), 0.6)
                 for _ in range(build.random.choice((4, 15, 50)))]


def generated(seed=1):
    workflows = {}
    for shape in (scatter, samples, mosaic, tail, rounds, tangle):
        build = Builder(seed)
        shape(build)
        workflows[shape.__name__] = build.tasks
    return workflows
