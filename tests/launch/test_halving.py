"""Successive halving in `baton sweep`."""

import shutil
import signal

import pytest
from conftest import Job

# On text, a higher learning rate up to 1e-2 has the lower validation loss. The first two stages
# are shared between the values of `last`.
SWEEP = """
extends: tiny.yaml
data: {tasks: text}
curriculum: {segments: [1, 2, 3, 4], steps: 3}
sweep:
  vary:
    train.lr: [1e-5, 1e-2, 1e-4, 1e-3]
    curriculum.steps: [[3, 3, 3, 1], [3, 3, 2, 1]]
  seeds: [1, 2]
  evaluate: {lengths: 64, samples: 2}
"""


def run_sweep(baton, out, halving="true", **options):
    (baton.directory / "halving.yaml").write_text(f"{SWEEP}  halving: {halving}\n")
    return baton.run_json("sweep", "halving.yaml", "--out", out, **options)


def get_scores(rows):
    return [(row["note"], row["steps"]["mean"], row["text bits@64"]["mean"]) for row in rows]


@pytest.fixture(scope="module")
def rows(baton):
    return run_sweep(baton, "halved", ranks=2)


@pytest.fixture(scope="module")
def full_rows(baton):
    return run_sweep(baton, "full", halving="false", ranks=2)


def test_the_worst_settings_stop_and_the_others_are_unchanged(baton, rows, full_rows):
    def get_validation_loss(row, stage):
        return sum(
            line["task_loss"]["text"]
            for trial in row["trials"]
            for line in baton.read_metrics(f"full/{trial}", "validation")
            if line["stage"] == stage
        )

    survivors, expected_notes = full_rows, {}
    for stage in [2, 3]:
        survivors = sorted(survivors, key=lambda row, s=stage: get_validation_loss(row, s))
        kept_count = len(survivors) // 2
        for row in survivors[kept_count:]:
            expected_notes[row["trials"][0]] = f"2 stopped after stage {stage}"
        survivors = survivors[:kept_count]
    assert [row["note"] for row in rows] == [
        expected_notes.get(row["trials"][0], "") for row in rows
    ]
    for row in rows:
        for trial in row["trials"]:
            steps, _ = baton.read_metrics_without_time(f"halved/{trial}")
            all_steps, _ = baton.read_metrics_without_time(f"full/{trial}")
            stage_count = int(row["note"][-1:] or 4)
            assert steps == [step for step in all_steps if step["stage"] <= stage_count]
    # No shared run goes on for children that have all stopped.
    for run in (baton.directory / "halved/shared").iterdir():
        assert len(baton.read_metrics(run)) <= 6


def test_a_finished_sweep_runs_nothing_and_names_the_stopped_settings(baton, rows):
    (baton.directory / "halving.yaml").write_text(f"{SWEEP}  halving: {{keep: 0.5, after: [2, 3]}}")
    result = baton("sweep", "halving.yaml", "--out", "halved")
    assert "starts" not in result.stderr and "keeps 4 of 8 settings" in result.stderr
    assert "successive halving" in result.stdout and "2 stopped after stage 2" in result.stdout


def test_killed_and_concurrent_jobs_make_the_same_decisions(baton, rows):
    (baton.directory / "halving.yaml").write_text(f"{SWEEP}  halving: true\n")
    command = baton.build_command("sweep", "halving.yaml", "--out", "killed")
    directory = baton.directory / "killed"
    with Job(command, directory, baton.env) as job:
        assert job.wait_until(lambda: len(list(directory.glob("trials/*/result.json"))) >= 3)
        job.send_signal(signal.SIGKILL)
    with Job(command, directory, baton.env) as first, Job(command, directory, baton.env) as second:
        first.wait(0)
        second.wait(0)
    assert get_scores(run_sweep(baton, "killed")) == get_scores(rows)


def test_stopped_trials_continue_when_halving_is_removed(baton, rows, full_rows):
    shutil.copytree(baton.directory / "halved", baton.directory / "continued")
    continued = run_sweep(baton, "continued", halving="false")
    assert get_scores(continued) == get_scores(full_rows) != get_scores(rows)


def test_tokens_decide_among_promoted_settings(baton):
    stages = "curriculum: {segments: [2, 4], steps: 2, promote_at: 0}\n"
    sweep = "sweep: {vary: {train.batch: [6, 2]}, halving: true, evaluate: {samples: 1}}"
    (baton.directory / "ties.yaml").write_text("extends: tiny.yaml\n" + stages + sweep)
    large, small = baton.run_json("sweep", "ties.yaml", "train.lr=1e-9", "--out", "ties")
    assert (large["note"], small["note"]) == ("1 stopped after stage 1", "")


@pytest.mark.parametrize(
    "sweep, message",
    [
        ("halving: {after: 4}", "no stage of 4 segments before its last stage"),
        ("halving: true, vary: {curriculum.segments: [[1, 4], [2, 4]]}", "none in common"),
        ("halving: {keep: 2}", "bad.yaml:2: keep"),
    ],
)
def test_unsuitable_boundaries_are_refused_before_training(baton, sweep, message):
    (baton.directory / "bad.yaml").write_text(f"extends: tiny.yaml\nsweep: {{{sweep}}}")
    assert message in baton("sweep", "bad.yaml", "--out", "bad", code=2).stderr
    assert not (baton.directory / "bad").exists()
