"""usage.tsv, and what `why` says of a job that reserves far more than it uses."""
import csv

import pytest

from puppets import hog

MIB = 1 << 20


@pytest.fixture
def box(bare_mount):
    bare_mount.add_site("box", cpus_per_node=16, memory_per_node="64G", gpus_per_node=2)
    return bare_mount


def usage(mount):
    with open(mount / "usage.tsv", newline="") as file:
        return {row["job"]: row for row in csv.DictReader(file, delimiter="\t")}


def seconds(row, column):
    return float(row[column]) * 3600


def test_a_row_tells_what_a_job_reserved_and_used(box):
    jobs = [box.submit("greedy", hog(30, "time.sleep(0.3)"), cpus=8, memory="8G", gpus=1),
            box.submit("shared", "sleep 0.3", gpus="1/4", array="1-2"),
            box.submit("snug", hog(30, "pass"), memory="200M", site="box")]
    box.submit("=cmd|held", "true", hold="yes")
    greedy, shared, snug = (job.done() for job in jobs)
    rows = usage(box)
    assert list(rows) == ["greedy", "shared", "snug", "'=cmd|held"]
    assert list(rows["'=cmd|held"].values())[1:] == ["held", "1", "0", "0", "0", "0", "", ""]

    row, status = rows["greedy"], greedy.status
    assert 8 * 0.3 <= seconds(row, "cpu_hours_reserved") <= 8 * status["elapsed"] + 0.01
    assert seconds(row, "cpu_hours_used") == pytest.approx(status["cpu_time"], abs=0.004)
    assert seconds(row, "gpu_hours_reserved") == \
        pytest.approx(seconds(row, "cpu_hours_reserved") / 8, abs=0.004)
    assert int(row["memory_asked_bytes"]) == 8192 * MIB
    assert int(row["memory_needed_bytes"]) == status["max_rss"] > 30 * MIB
    assert seconds(rows["shared"], "gpu_hours_reserved") == \
        pytest.approx(seconds(rows["shared"], "cpu_hours_reserved") / 4, abs=0.005)

    assert "It reserves 8G of memory, and has needed " in greedy.why
    assert "It reserves 8 cpus, and has used 0." in greedy.why
    assert "reserves" not in shared.why + snug.why
    assert usage(box.restart()) == rows


def test_the_use_of_gpus_is_sampled(new_mount):
    mount = new_mount()
    (mount.work / "nvidia-smi").write_text(
        "#!/bin/sh\necho '0, GPU-aa11, 90'; echo '1, GPU-bb22, 10'; echo '2, GPU-cc33, [N/A]'\n")
    (mount.work / "nvidia-smi").chmod(0o755)
    mount.extra_env = {"PATH": f"{mount.work}:{mount.env['PATH']}",
                       "CUDA_VISIBLE_DEVICES": "GPU-bb,0,2"}
    mount.start("--no-local").add_site("box", cpus_per_node=3, gpus_per_node=3)
    jobs = [mount.submit(name, "echo $CUDA_VISIBLE_DEVICES; sleep 4", gpus=1) for name in "abc"]
    by_gpu = {job.done().stdout.strip(): job for job in jobs}
    rows = {gpu: usage(mount)[job.name] for gpu, job in by_gpu.items()}
    assert [seconds(rows[gpu], "gpu_hours_used") / seconds(rows[gpu], "gpu_hours_reserved")
            for gpu in ("0", "GPU-bb")] == pytest.approx([0.9, 0.1], abs=0.01)
    assert rows["2"]["gpu_hours_used"] == ""
    assert [gpu for gpu, job in by_gpu.items() if "% of the GPU time" in job.why] == ["GPU-bb"]


def test_a_job_that_failed_early_is_not_called_greedy(box):
    job = box.submit("job", "false", cpus=16, memory="8G", site="box")
    assert job.wait() == "failed" and "reserves" not in job.why


@pytest.mark.heavy
def test_many_jobs_each_have_one_row(bare_mount):
    for number in range(4200):
        bare_mount.write(f"jobs/j{number}.job", "command = true\n")
    assert list(usage(bare_mount)) == [f"j{number}" for number in range(4200)]
