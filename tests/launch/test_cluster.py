"""Cluster events: signals, time limits, full disks, lost ranks and concurrent starts."""

import errno
import json
import os
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import SANITIZED, Job, make_faulty_disk_environment

UNBOUNDED_RUN = ["curriculum.steps=1M", "curriculum.validate_every=1M", "checkpoint.every=1h"]
EXIT_INTERRUPTED, EXIT_RANK_LOST = 75, 76


def list_saved_steps(job):
    return sorted(int(path.stem[5:]) for path in job.run_directory.glob("checkpoints/step-*.h5"))


@pytest.mark.parametrize("stop_method", ["launcher", "last rank", "file"])
def test_all_ranks_save_at_one_step_and_stop(baton, stop_method):
    with baton.start(stop_method, *UNBOUNDED_RUN, "dist.shard_optimizer=true", ranks=2) as job:
        job.wait_for_step(3)
        if stop_method == "file":
            (job.run_directory / "STOP").touch()
        else:
            job.send_signal(
                signal.SIGUSR1, *([job.list_rank_pids()[-1]] if stop_method == "last rank" else [])
            )
        job.wait(EXIT_INTERRUPTED)
    assert list_saved_steps(job) == [job.read_step()]
    assert not [*job.run_directory.glob("STOP"), *job.run_directory.glob(".claim*")]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_defers_a_long_validation_to_the_resume(baton, signal_number):
    settings = ["curriculum.validate_samples=1M", "curriculum.segments=1,2", "curriculum.steps=3"]
    with baton.start(signal_number.name, *settings) as job:
        job.wait_for_step(3)
        job.send_signal(signal_number)
        assert "validation of step 3 is left" in job.wait(EXIT_INTERRUPTED)
    assert (
        list_saved_steps(job) == [2, 3]
        and not (job.run_directory / "checkpoints/stage-1.h5").exists()
    )
    assert baton.run_json("status", job.run_directory)[0]["state"] == "not running"


def test_a_stop_signal_interrupts_tokenization(baton):
    book = baton.directory / "library/book.txt"
    book.parent.mkdir()
    book.write_text("It was a long, long book. " * 2_000_000)
    with baton.start("reading", "data.noise=library", ranks=2) as job:
        assert job.wait_until(lambda: any(baton.directory.glob("cache/shards/*/*.shard.*.tmp")))
        job.send_signal(signal.SIGUSR1)
        assert "before any step" in job.wait(EXIT_INTERRUPTED)
    assert not job.run_directory.exists()
    suffixes = [file.suffix for file in baton.directory.glob("cache/shards/*/*")]
    assert ".tmp" not in suffixes and ".claim" not in suffixes
    assert suffixes.count(".shard") < 12  # The training split has 12 parts.


@pytest.mark.parametrize("launcher", [[], ["nohup"]])
def test_sighup_stops_a_run_except_under_nohup(baton, launcher):
    run = baton.directory / f"hangup{len(launcher)}"
    command = baton.build_command("train", "tiny.yaml", *UNBOUNDED_RUN, "--out", run)
    with Job(["env", "--default-signal=HUP", *launcher, *command], run, baton.env) as job:
        job.wait_for_step(1)
        status = (Path("/proc") / str(job.process.pid) / "status").read_text()
        ignored_mask = int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16)
        assert bool(ignored_mask >> (signal.SIGHUP - 1) & 1) == bool(launcher)
        job.send_signal(signal.SIGHUP)
        if launcher:
            job.send_signal(signal.SIGUSR1)
        assert ("SIGUSR1" if launcher else "SIGHUP") in job.wait(EXIT_INTERRUPTED)


def test_a_file_size_limit_is_an_error_in_any_command(baton):
    baton.train("limited", "curriculum={segments: 1, steps: 1}")
    for arguments in [["export", "limited", "--out", "exported"], ["report", "limited"]]:
        result = subprocess.run(
            baton.build_command(*arguments),
            cwd=baton.directory,
            env=baton.env,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
            check=False,
        )
        assert result.returncode == 2 and os.strerror(errno.EFBIG) in result.stderr, result.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("binding", ["hwthread", "none"])
def test_a_rank_bound_to_one_cpu_of_many_gets_a_warning(baton, binding):
    launcher = [os.environ["BATON_MPIRUN"], "-np", "1", "--bind-to", binding]
    result = subprocess.run(
        [*launcher, *baton.build_command("plan", "tiny.yaml", "dist.profile=cpu")],
        cwd=baton.directory,
        env=baton.env,
        capture_output=True,
        text=True,
        check=True,
    )
    assert ("--bind-to none" in result.stderr) == (binding != "none")


def test_max_time(baton):
    assert (
        "--max-time"
        in baton.train("timed", *UNBOUNDED_RUN, "--max-time", "1s", code=EXIT_INTERRUPTED).stderr
    )
    assert "such as 30s" in baton.train("timed", "--max-time", "4:00", code=2).stderr


def test_a_checkpoint_is_written_after_stderr_closes(baton):
    command = baton.build_command("train", "tiny.yaml", *UNBOUNDED_RUN, "--out", "piped")
    with subprocess.Popen(
        command, cwd=baton.directory, env=baton.env, stderr=subprocess.PIPE
    ) as process:
        assert any(b"stage 1" in line for line in process.stderr)
        process.stderr.close()
        process.send_signal(signal.SIGINT)
    assert process.returncode == EXIT_INTERRUPTED and baton.read_files("piped")


def test_a_second_job_is_refused_and_status_follows_the_first(baton):
    with baton.start("held", "curriculum.steps=1M") as job:
        job.wait_for_step(9)
        job.send_signal(signal.SIGSTOP)
        assert f"in use by process {job.process.pid}" in baton.train("held", code=2).stderr
        [status] = baton.run_json("status", "held")
        assert (status["state"], status["step"], status["stage"]) == ("running", job.read_step(), 1)
        assert status["exact_match"] == baton.read_metrics("held", "validation")[-1]["exact_match"]
        assert "below 98%" in status["promotion"] and status["seconds_left"] > 100
    assert "not running" in baton("status", "held").stdout
    baton.train("held", "curriculum.steps=2")
    assert baton.run_json("status", "held")[0]["state"] == "finished"


def test_a_remote_lock_expires_without_heartbeats(baton):
    lock_file = baton.directory / "remote/.claim-0000abcd"
    lock_file.parent.mkdir()
    lock_file.write_text("process 7 on far\nanother boot\n7\n1\n")
    with baton.start("remote") as job:
        job.wait_until(lock_file.touch)
        assert "in use by process 7 on far" in job.wait(2)
    os.utime(lock_file, (time.time() - 29,) * 2)
    baton.train("remote")
    assert not lock_file.exists()


def test_a_job_that_loses_its_lock_during_startup_writes_nothing(baton):
    with baton.start("late", "curriculum.steps=9") as job:
        assert job.wait_until(lambda: any(job.run_directory.glob(".claim-????????")))
        job.send_signal(signal.SIGSTOP)
        for lock_file in job.run_directory.glob(".claim-*"):
            lock_file.unlink()
        baton.train("late")
        before = baton.read_files("late", "[!t]*.*")
        job.send_signal(signal.SIGCONT)
        assert "no longer this job's" in job.wait(2)
    assert baton.read_files("late", "[!t]*.*") == before


def test_a_job_without_its_lock_writes_no_checkpoint(baton):
    with baton.start("ousted", *UNBOUNDED_RUN) as job:
        job.wait_for_step(2)
        next(job.run_directory.glob(".claim-*")).unlink()
        assert "no longer this job's" in job.wait(2)
    assert list_saved_steps(job) == []


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EIO])
def test_a_failed_write_keeps_every_checkpoint(baton, error):
    run = f"disk{error}"
    baton.train(run, "curriculum.segments=1,2")
    before = baton.read_files(run)
    with baton.start(
        run, env=make_faulty_disk_environment(20, 1 << 30 if error == errno.ENOSPC else 1, error)
    ) as job:
        log = job.wait(2)
    assert os.strerror(error) in log and "Every earlier checkpoint is kept" in log
    assert baton.read_files(run) == before
    assert os.strerror(error) in (job.run_directory / "train.log").read_text()


def test_a_read_error_does_not_quarantine_a_checkpoint(baton):
    baton.train("unread", "curriculum.segments=1,2")
    before = baton.read_files("unread")
    with baton.start(
        "unread", env=make_faulty_disk_environment(40, 1, errno.EIO) | {"FAULTY_READS": "1"}
    ) as job:
        assert "cannot read" in job.wait(2)
    assert baton.read_files("unread") == before


@pytest.mark.parametrize("rank", [0, 1])
def test_the_log_of_a_killed_rank_has_the_step(baton, rank):
    with baton.start(f"killed{rank}", *UNBOUNDED_RUN, ranks=2) as job:
        job.wait_for_step(3)
        job.send_signal(signal.SIGKILL, job.list_rank_pids()[rank])
        assert f"rank {rank}" in job.wait(128 + signal.SIGKILL)
    assert ", waiting for " in (job.run_directory / "train.log").read_text().splitlines()[-1]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_stalled_rank_aborts_the_job(baton, rank):
    with baton.start(
        f"frozen{rank}", *UNBOUNDED_RUN, f"dist.timeout={20 if SANITIZED else 4}s", ranks=2
    ) as job:
        job.wait_for_step(60)
        job.send_signal(signal.SIGSTOP, job.list_rank_pids()[rank])
        log = job.wait(EXIT_RANK_LOST)
    host = os.uname().nodename
    assert f"baton: rank {rank} on {host} (in step " in log
    assert f"holds up rank {1 - rank} on {host} (in step " in log


def test_doctor(baton):
    findings = baton.run_json("doctor", ranks=3)
    checks = [finding["check"] for finding in findings]
    assert checks == ["versions", *["ranks"] * 3, *["links"] * 3, "files", "gradient"]
    assert all(finding["ok"] for finding in findings)
    assert not list(baton.directory.glob("baton-doctor*"))
    result = baton("doctor", "--folder", "tiny.yaml", code=2)
    assert "FAILED files" in result.stdout and "ok     gradient" in result.stdout


def test_doctor_prints_json_for_a_directory_name_that_is_not_utf8(baton):
    directory = baton.directory / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    output = baton("doctor", "--folder", directory, "--json").stdout
    [finding] = [line for line in map(json.loads, output.splitlines()) if line["check"] == "files"]
    assert finding["ok"] and "caf\ufffd" in finding["finding"]
