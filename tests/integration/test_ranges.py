"""memory and walltime as LOW..HIGH."""
import errno

import pytest

from harness import needs_root, refused, until
from puppets import Gate, HandWorker, hog
from workloads import column

UNTIL_KILLED = "trap 'exit 1' TERM; sleep 60 & wait"


def test_a_plain_job_outgrows_its_memory_and_then_its_walltime(mount):
    command = f"case $PILOTFS_ATTEMPT in 1) {hog(60)};; 2) touch out; {UNTIL_KILLED};; esac"
    job = mount.run("job", command, memory="40M..1G", walltime="2s..1h", creates="out")
    assert [job.status[key] for key in ("attempts", "memory", "walltime")] == [3, 80 << 20, 4]
    assert "grown memory=80M" in job.read("events")


def test_at_the_top_it_fails_and_a_wider_range_goes_on_from_there(mount):
    job = mount.submit("job", f"[ $PILOTFS_ATTEMPT = 4 ] || {{ {UNTIL_KILLED}; }}",
                       walltime="50ms..150ms")
    assert (job.wait(), job.status["attempts"]) == ("failed", 3)
    assert "has grown to 150ms, the top of its range" in job.why
    job.ctl("set walltime 20s..1h\nretry")
    assert job.done().status["walltime"] == 20


def test_what_tasks_have_grown_to_outlasts_a_crash(bare_mount):
    mount, gate, later = bare_mount, Gate(bare_mount), Gate(bare_mount, "later")
    mount.add_site("box", cpus_per_node=1)
    (mount.work / "t.csv").write_text("name,range\na,40M..1G\nb,20M..1G\nc,20M..50M\nd,1G\n")
    command = (f"case $name$PILOTFS_ATTEMPT in a1) {hog(60)};; a2) {gate.wait};; "
               f"*) {later.wait};; esac")
    job = mount.submit("job", command, each_row="t.csv", memory="{range}")

    def memories():
        return [job.task(index).status["memory"] >> 20 for index in (1, 2, 3, 4)]
    until(lambda: job.task(1).status["attempts"] == 2)
    mount.kill()
    mount.start()
    assert memories() == [80, 20, 20, 1024]
    gate.open()
    job.task(1).until("done")
    mount.kill()
    mount.start()
    assert memories() == [80, 80, 50, 1024]
    later.open()
    assert column(job.done(), "attempts") == list("2111")


def test_a_kill_by_the_kernel_in_the_blocks_cgroup_counts(bare_mount):
    needs_root("show a worker another cgroup")
    bare_mount.add_site("hand", "passive")
    events = "/sys/fs/cgroup/memory.events"
    worker = HandWorker(bare_mount, prefix=[
        "unshare", "-m", "sh", "-c", "mount -t tmpfs none /sys/fs/cgroup && "
        f'printf "oom 0\\noom_kill 7\\n" >{events} && exec "$@"', "sh"])
    command = f"[ $PILOTFS_ATTEMPT != 1 ] || {{ sed -i s/7/8/ {events}; kill -9 $$; }}; exit 3"
    job = bare_mount.submit("job", command, memory="100M..400M")
    assert job.wait() == "failed"
    assert [job.status[key] for key in ("attempts", "memory", "exit")] == [2, 200 << 20, 3]
    worker.process.terminate()
    worker.exit_status()


@pytest.mark.parametrize("key, value, cause", [
    ("memory", "8G..4G", "must go up"), ("memory", "0G..4G", "must go up"),
    ("memory", "4..32G", "a unit on each"), ("walltime", "1..2h", "a unit on each"),
    ("walltime", "1h..", "LOW..HIGH"), ("walltime", "1h..none", "to a limit"),
])
def test_a_bad_range_is_refused(bare_mount, key, value, cause):
    with refused(errno.EINVAL):
        bare_mount.submit("job", "true", **{key: value})
    assert cause in bare_mount.errors
