"""kill -9 at random moments loses no acknowledged job and runs no task twice."""
import collections
import contextlib
import os
import random
import threading
import time

from harness import spec, until

KILLS = int(os.environ.get("PILOTFS_KILLS", 20))
SEED = int(os.environ.get("PILOTFS_SEED", 1))
SIZES = [1] * 20 + [10, 30, 40]  # the jobs of one round: 100 tasks for each kill


class Campaign:
    """Jobs whose every task appends its own line to one file."""

    def __init__(self, mount):
        self.mount = mount
        self.random = random.Random(SEED)
        self.lines = mount.work / "lines"
        self.lines.touch()
        self.unsent = collections.deque()
        self.accepted = {}

    def add_round(self, number):
        for position, size in enumerate(self.random.sample(SIZES, len(SIZES))):
            self.unsent.append((f"r{number}-{position}", size, self.random.random() < 0.3))

    def send(self, name, size, by_rename):
        text = spec('echo "$PILOTFS_JOB $PILOTFS_INDEX" >> lines', cwd=self.mount.work,
                    **({"array": f"1-{size}"} if size > 1 else {}))
        path = self.mount.jobs / f"{name}.job"
        if by_rename:
            draft = self.mount.jobs / f".{name}"
            draft.write_text(text)
            draft.rename(path)
        else:
            path.write_text(text)

    def accept_first(self):
        name, size, _ = self.unsent.popleft()
        self.accepted[name] = size

    def send_all(self):
        while self.unsent:
            self.send(*self.unsent[0])
            self.accept_first()

    def send_until_refused(self):
        with contextlib.suppress(OSError):
            self.send_all()

    def count_lines(self):
        return self.lines.read_bytes().count(b"\n")

    def await_random_moment(self):
        """It goes by progress, so that kills fall amid the work on a machine of any speed."""
        if self.random.random() < 0.5:
            left = self.random.randrange(len(SIZES))
            until(lambda: len(self.unsent) <= left, "submissions")
        else:
            goal = self.count_lines() + self.random.randint(1, sum(SIZES) - max(SIZES))
            until(lambda: self.count_lines() >= goal, self.mount.describe)
        time.sleep(self.random.uniform(0, 0.003))

    def recover(self):
        """What a user does after a crash."""
        self.mount.start()
        missing = self.accepted.keys() - set(os.listdir(self.mount.jobs))
        assert not missing, "acknowledged jobs were lost"
        if self.unsent and self.mount.job(self.unsent[0][0]).path.exists():
            self.accept_first()
        for name in os.listdir(self.mount / "by-state/held"):
            assert "may be incomplete" in self.mount.job(name).why
            self.mount.job(name).ctl("release")


def test_kills_lose_no_job_and_repeat_no_task(bare_mount):
    mount = bare_mount
    mount.add_site("here", cpus_per_node=8)
    campaign = Campaign(mount)
    for number in range(KILLS):
        campaign.add_round(number)
        writer = threading.Thread(target=campaign.send_until_refused)
        writer.start()
        campaign.await_random_moment()
        mount.kill()
        writer.join()
        campaign.recover()
    campaign.send_all()

    mount.done(timeout=60 + KILLS * 3)
    assert mount.status["jobs"]["done"] == KILLS * len(SIZES)
    assert sorted(campaign.lines.read_text().splitlines()) == sorted(
        f"{name} {index + 1}" for name, size in campaign.accepted.items() for index in range(size))
    for name, size in campaign.accepted.items():
        assert mount.job(name).status["attempts"] == size
