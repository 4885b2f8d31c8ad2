"""What the tests of many-task jobs share."""
import csv
import errno

from harness import refused, spec, until


def copy_in(mount, name, command, **keys):
    """Submits by a cp of its own, so that no two jobs have the same writer."""
    (mount.work / f"{name}.job").write_text(spec(command, **keys))
    mount.command(["cp", f"{name}.job", mount.jobs])
    return mount.job(name)


def rows(job):
    """Its tasks.tsv, as a dictionary for each task."""
    lines = job.read("tasks.tsv").splitlines()
    return list(csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))


def column(job, name):
    return [row[name] for row in rows(job)]


def until_states(job, *states):
    until(lambda: column(job, "state") == list(states),
          lambda: f"{states}, not {column(job, 'state')}, of {job.describe()}")


def until_running(job, count):
    until(lambda: job.status["tasks_running"] == count,
          lambda: f"{count} running tasks of {job.describe()}")


def until_why(folder, *phrases):
    """Returns its `why`, once that has every phrase."""
    def said():
        why = folder.why
        return all(phrase in why for phrase in phrases) and why
    return until(said, lambda: f"{phrases} of {folder.describe()}")


def until_bottleneck(mount, *phrases):
    until(lambda: all(phrase in mount.status["bottleneck"] for phrase in phrases),
          lambda: f"{phrases} in {mount.status['bottleneck']!r}")


def verb_refused(mount, folder, line, cause, code=errno.EINVAL):
    """The verb fails with that errno, and the last line of `errors` names the cause."""
    with refused(code):
        folder.ctl(line)
    told = mount.errors.splitlines()[-1]
    assert cause in told, told
