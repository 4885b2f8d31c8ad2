"""What a task writes and reads: captured output, files in its place, and max_output."""
import os

from puppets import Gate, until_output


def test_output_is_live_and_each_stream_is_its_own(mount):
    gate = Gate(mount)
    job = mount.submit("j", f"printf 'no newline'; echo oops >&2; {gate.wait}; echo ' yet'")
    until_output(job, "no newline")
    assert job.state == "running"
    gate.open()
    assert (job.done().stdout, job.stderr) == ("no newline yet\n", "oops\n")


def test_floods_on_both_streams_arrive_byte_for_byte(mount):
    """Together they pass what the worker keeps in memory."""
    out, err = os.urandom(20 << 20), os.urandom(5 << 20)
    (mount.work / "out").write_bytes(out)
    (mount.work / "err").write_bytes(err)
    job = mount.run("j", "cat err >&2 & cat out; wait")
    assert (job / "stdout").read_bytes() == out
    assert (job / "stderr").read_bytes() == err


def test_output_by_other_routes_is_kept(mount):
    job = mount.run("j", "echo a; echo b >/dev/stdout; echo c > >(sleep 0.05; cat); exec >&-")
    assert job.stdout == "a\nb\nc\n"


def test_max_output_cuts_and_the_task_runs_on(mount):
    job = mount.run("j", "seq 100000; touch finished", max_output="10K")
    whole = "".join(f"{n}\n" for n in range(1, 100001))
    assert job.stdout == whole[:10240]
    assert (mount.work / "finished").exists()
    assert f"max_output = 10K, so the last {len(whole) - 10240} bytes were cut" in job.why
    exact = mount.run("exact", "head -c 10240 /dev/zero", max_output="10K")
    assert len(exact.stdout) == 10240 and "cut" not in exact.why


def test_a_flood_on_stdout_leaves_room_for_the_error_message(mount):
    job = mount.submit("j", "seq 100000; echo it broke >&2; exit 3", max_output="10K")
    assert (job.wait(), len(job.stdout), job.stderr) == ("failed", 10240, "it broke\n")
    assert "its stdout passed max_output" in job.why and "its stderr" not in job.why


def test_files_take_the_place_of_capture(mount):
    for index in (1, 2):
        (mount.work / f"dir{index}").mkdir()
        (mount.work / f"dir{index}/in.{index}").write_text(f"input {index}\n")
        (mount.work / f"dir{index}/j.{index}").write_text("of an earlier run, and longer\n")
    job = mount.run("j", "cat; echo err >&2", array="1-2", cwd="dir{index}", stdin="in.{index}",
                    stdout="{job}.{index}")
    assert (job.stdout, job.stderr) == ("", "err\nerr\n")
    for index in (1, 2):
        assert (mount.work / f"dir{index}/j.{index}").read_text() == f"input {index}\n"


def test_both_streams_in_one_file_keep_their_order(mount):
    command = "echo 1; echo 2 >&2; echo 3"
    for name in "log", "./log", "/dev/stdout":
        mount.run("j", command, stdout="log", stderr=name)
        assert (mount.work / "log").read_text() == "1\n2\n3\n"
    assert mount.run("j", command, stdout="/dev/stderr").stderr == "1\n2\n3\n"


def test_a_task_has_empty_input_and_no_other_descriptor(mount):
    assert mount.run("input", "cat").stdout == ""
    assert mount.run("descriptors", "ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
