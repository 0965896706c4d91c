"""Each rank's glog file in RUN/logs, its severities, and the --v option."""

import re
import signal

import pytest
from conftest import SANITIZED, TIMEOUT_SECONDS

SHORT_RUN = ("device=cpu", "curriculum.steps=2")
UNBOUNDED_RUN = ("device=cpu", "curriculum.steps=1000000", "curriculum.promote_at=never")
DIVERGING_RUN = ("train.lr=10", "train.weight_decay=10", "train.warmup=0", "curriculum.steps=99")
SWEEP = """
extends: tiny.yaml
curriculum: {segments: [1], steps: 1}
sweep:
  seeds: [1, 2]
  evaluate: {lengths: 0k, samples: 2}
"""


def read_rank_log(baton, run, rank=0):
    return (baton.directory / run / f"logs/rank-{rank}.log").read_text()


def get_messages(log, severity):
    """Returns the first line of each message with glog's `severity` letter."""
    return re.findall(rf"^{severity}\d+ [^\]]+\] (.*)$", log, re.M)


def test_each_rank_has_a_log_and_rank_0_repeats_train_log(baton):
    baton.train("two", *SHORT_RUN, ranks=2)
    logs = [read_rank_log(baton, "two", rank) for rank in range(2)]
    for rank, log in enumerate(logs):
        assert get_messages(log, "I")[0].startswith(f"rank {rank} of 2 ")
        assert "training from step" not in log
    messages = get_messages(logs[0], "[IW]")
    user_lines = (baton.directory / "two/train.log").read_text().splitlines()
    assert [line.split(" ", 2)[2] for line in user_lines] == messages[1:]


def test_verbose_lines_go_to_the_rank_log_only(baton):
    stderr = baton.train("verbose", *SHORT_RUN, "--v", 1).stderr
    assert "training from step 0" in read_rank_log(baton, "verbose")
    assert "training from step" not in stderr + (baton.directory / "verbose/train.log").read_text()
    assert stderr.count("finished after") == 1


def test_a_resume_appends_to_the_log(baton):
    baton.train("resumed", *SHORT_RUN)
    first_log = read_rank_log(baton, "resumed")
    baton.train("resumed", *SHORT_RUN)
    assert read_rank_log(baton, "resumed").startswith(first_log + "I")


def test_skipped_steps_are_warnings_and_the_failure_is_an_error(baton):
    baton.train("overflow", *DIVERGING_RUN, code=2)
    log = read_rank_log(baton, "overflow")
    assert any("was skipped" in message for message in get_messages(log, "W"))
    assert any("no finite gradient" in message for message in get_messages(log, "E"))


def test_a_refused_run_creates_no_logs(baton):
    directory = baton.directory / "occupied"
    directory.mkdir()
    (directory / "config.yaml").write_text("the user's own file\n")
    assert "would overwrite" in baton.train("occupied", *SHORT_RUN, ranks=2, code=2).stderr
    assert not (directory / "logs").exists()


def test_a_new_run_accepts_a_directory_with_only_logs(baton):
    (baton.directory / "restarted/logs").mkdir(parents=True)
    (baton.directory / "restarted/logs/rank-0.log").write_text("killed at startup\n")
    baton.train("restarted", *SHORT_RUN)
    assert read_rank_log(baton, "restarted").startswith("killed at startup\nI")


@pytest.mark.skipif(SANITIZED, reason="sanitizers install their own crash handlers")
def test_a_crash_writes_a_stack_trace(baton):
    with baton.start("crashed", *UNBOUNDED_RUN) as job:
        job.wait_for_step(2)
        job.send_signal(signal.SIGSEGV)
        # If the signal interrupts malloc, the handler's timeout ends the process.
        assert job.process.wait(TIMEOUT_SECONDS) in (-signal.SIGSEGV, -signal.SIGALRM)
    # Bytes, since glog can write invalid UTF-8 for a frame with a very long symbol name.
    log = (job.run_directory / "logs/rank-0.log").read_bytes()
    assert re.search(rb"SIGSEGV.*stack trace", log)


def test_each_sweep_trial_has_its_own_log(baton):
    (baton.directory / "sweep.yaml").write_text(SWEEP)
    baton("sweep", "sweep.yaml", "--out", "sweep")
    logs = [read_rank_log(baton, trial) for trial in (baton.directory / "sweep/trials").iterdir()]
    assert len(logs) == 2
    for log in logs:
        assert log.count("finished after 1 steps") == 1
        assert "starts on rank" not in log


def test_every_command_has_the_verbosity_option(baton):
    commands = re.findall(r"^  (\w+)  ", baton("--help").stdout.split("SUBCOMMANDS")[1], re.M)
    assert "train" in commands
    for command in [*commands, "data show", "data export"]:
        assert "--v " in baton(*command.split(), "--help").stdout
    assert baton("config", "--v", 2).stdout == baton("config").stdout
    assert "--v" in baton("config", "--v", "loud", code=2).stderr
