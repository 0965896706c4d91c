"""`baton sweep`."""

import csv
import json
import signal
import statistics

import pytest
from conftest import Job

TWELVE_TRIAL_SWEEP = """
extends: tiny.yaml
device: cpu
curriculum: {steps: 16, from_best: true, promote_at: 0.98}
train: {lr: 2e-2, batch: 12}
sweep:
  vary:
    model.memory.tokens: [1, 3]
    climb:
      short: {curriculum.segments: [1, 2]}
      long: {curriculum.segments: [1, 2, 4]}
      =steep: {curriculum.segments: [1, 4], train.lr: [2e-2, 1e-2]}
  seeds: [1, 2]
  evaluate: {lengths: [0k, 100:6], samples: 12}
"""
CURRICULA = {
    "short": ["curriculum.segments=1,2"],
    "long": [],
    "=steep": ["curriculum.segments=1,4", "train.lr=2e-2,1e-2"],
}


def write_sweep(baton, name, sweep):
    (baton.directory / name).write_text(f"extends: tiny.yaml\nsweep: {sweep}")
    return name


def start_sweep(baton, out, ranks):
    command = baton.build_command("sweep", "twelve.yaml", "--out", out, ranks=ranks)
    return Job(command, baton.directory / out, baton.env)


def count_scored_trials(baton, sweep):
    results = (baton.directory / sweep).glob("trials/*/result.json")
    return sum(bool(json.loads(result.read_text())["scores"]) for result in results)


def read_table_without_time(baton, sweep):
    with (baton.directory / sweep / "table.csv").open() as file:
        return [row | {"seconds mean": 0, "seconds sd": 0} for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def rows(baton):
    (baton.directory / "twelve.yaml").write_text(TWELVE_TRIAL_SWEEP)
    return baton.run_json("sweep", "twelve.yaml", "--out", "reference", ranks=2)


def test_a_sweep_that_is_killed_twice_gives_the_same_table(baton, rows):
    for finished_count, signal_number in [
        (3, signal.SIGKILL),
        (6, signal.SIGUSR1),
        (9, signal.SIGKILL),
    ]:
        with start_sweep(baton, "broken", ranks=2) as job:
            assert job.wait_until(
                lambda n=finished_count: count_scored_trials(baton, "broken") >= n
            )
            if signal_number == signal.SIGUSR1:
                job.send_signal(signal_number)
                job.wait(75)
    # Two jobs share what is left, as the tasks of a Slurm array do.
    with (
        start_sweep(baton, "broken", ranks=1) as first_job,
        start_sweep(baton, "broken", ranks=1) as second_job,
    ):
        assert (first_job.wait(0) + second_job.wait(0)).count("trials/") <= 2 * 3
    assert read_table_without_time(baton, "broken") == read_table_without_time(baton, "reference")
    assert baton.read_files("broken", "best.h5") == baton.read_files("reference", "best.h5")
    assert "starts" not in baton("sweep", "twelve.yaml", "--out", "broken").stderr


def test_each_trial_equals_a_standalone_run(baton, rows):
    assert [len(row["trials"]) for row in rows] == [2] * 6
    for row in rows:
        tokens, curriculum = row["settings"].values()
        for seed, trial in enumerate(row["trials"], 1):
            settings = [f"model.memory.tokens={tokens}", f"seed={seed}", *CURRICULA[curriculum]]
            baton("train", "twelve.yaml", *settings, "--out", f"alone/{trial}")
            assert baton.read_metrics_without_time(
                f"alone/{trial}"
            ) == baton.read_metrics_without_time(f"reference/{trial}")
            assert baton.read_files(f"alone/{trial}", "best.h5") == baton.read_files(
                f"reference/{trial}", "best.h5"
            )


def test_shared_stages_are_trained_once(baton, rows):
    short, long, steep = (
        baton.read_metric(f"reference/{row['trials'][0]}", "seconds") for row in rows[:3]
    )
    assert short == long[:32] and short[:16] == steep[:16] and short[16:] != steep[16:]


def test_the_table_has_the_mean_and_stddev_of_evaluations(baton, rows):
    options = ["--lengths", "0k", "--samples", 12, "--held-out"]
    scores = [
        statistics.mean(
            entry["exact_match"] for entry in baton.run_json("eval", f"reference/{trial}", *options)
        )
        for trial in rows[2]["trials"]
    ]
    assert max(scores) > 0
    with (baton.directory / "reference/table.csv").open() as file:
        row = list(csv.DictReader(file))[2]
    assert row["climb"] == "'=steep"
    assert float(row["mean@0k mean"]) == pytest.approx(statistics.mean(scores), rel=1e-5)
    assert float(row["mean@0k sd"]) == pytest.approx(statistics.stdev(scores), abs=1e-6)
    page = (baton.directory / baton("report", "reference").stdout.strip()).read_text()
    assert "3, =steep" in page and '"name":"exact-match-by-length-mean-of-the-tasks"' in page
    assert "12 held-out samples a cell, 6 at 100" in page


def test_a_symbol_task_reports_symbol_accuracy(baton):
    sweep = write_sweep(baton, "copy.yaml", "{evaluate: {samples: 6}}")
    [row] = baton.run_json(
        "sweep", sweep, "data={tasks: 'copy,reverse', symbols: 5}", "--out", "copy"
    )
    copy, reverse = baton.run_json("eval", f"copy/{row['trials'][0]}", "--held-out", "--samples", 6)
    assert row["copy symbols@0k"]["mean"] == copy["symbol_accuracy"]
    assert row["mean@0k"]["mean"] == (copy["exact_match"] + reverse["exact_match"]) / 2


def test_groups_continue_after_failed_and_abandoned_trials(baton):
    """Only a group's first rank plans, so it alone finds that the first trial can't fit."""
    settings = "{huge: {dist.memory_gib: 0.001}, wrong: {model.heads: 5}, fine: {train.lr: 1e-3}, "
    settings += "hopeless: {curriculum.give_up_below: 0.9}}"
    sweep = write_sweep(
        baton, "mixed.yaml", f"{{ranks: 2, evaluate: {{samples: 2}}, vary: {{case: {settings}}}}}"
    )
    result = baton("sweep", sweep, "--out", "mixed", "--json", ranks=2, code=2)
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [row["note"] for row in rows] == ["1 failed", "1 failed", "", "1 gave up"]
    assert [row["steps"]["mean"] for row in rows[2:]] == [18, 6]
    assert "2 trials failed" in result.stderr and "What would fit" in result.stderr
    assert [line["state"] for line in baton.run_json("status", "mixed")] == [
        "failed",
        "failed",
        "finished",
        "gave up",
    ]


def test_a_changed_sweep_reuses_only_valid_results(baton):
    def run_variant(vary="", samples=2, code=0):
        text = f"{{vary: {{train.lr: [1e-3], {vary}}}, evaluate: {{samples: {samples}}}}}"
        data = ["data.tasks=records", "data.records=own.jsonl", "curriculum.segments=1"]
        return baton(
            "sweep", write_sweep(baton, "own.yaml", text), *data, "--out", "own", code=code
        )

    records = baton.directory / "own.jsonl"
    records.write_text("".join(f'{{"text": "{n}", "label": {n % 2}}}\n' for n in range(40)))
    assert "records bits@0k" in run_variant().stdout
    assert run_variant("train.batch: [5, 6]").stderr.count(" starts ") == 1
    (baton.directory / "own/STOP").touch()
    assert "1 unfinished" in run_variant(samples=3, code=75).stdout
    records.write_text(records.read_text().replace('"label": 1', '"label": 2'))
    assert "training data differs" in run_variant(code=2).stderr
    records.unlink()
    page = baton("report", min(baton.directory.glob("own/trials/*"))).stdout.strip()
    assert "no sample to look into" in (baton.directory / page).read_text()


def test_more_random_draws_keep_the_earlier_ones(baton):
    def list_trials(draws):
        vary = "{train.lr: {log_uniform: [1e-4, 1e-2]}, train.batch: {whole: [2, 4]}}"
        sweep = write_sweep(
            baton, "random.yaml", f"{{search: random, draws: {draws}, vary: {vary}}}"
        )
        return baton("sweep", sweep, "--list").stdout.splitlines()

    short_list, long_list = list_trials(5), list_trials(200)
    assert short_list == long_list[:5]
    learning_rates, batches = zip(
        *(name.removeprefix("trials/").split("-")[:2] for name in long_list), strict=True
    )
    assert (
        set(batches) == {"2", "3", "4"}
        and 5e-4 < statistics.median(map(float, learning_rates)) < 2e-3
    )


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("\n  vary:\n    train.batchh: [1]", "bad.yaml:4: train.batchh"),
        ("{vary: {train.lr: {uniform: [0, 1]}}}", "needs `search: random`"),
        ("{vary: {train.lr: [[1, 2]]}}", "has 2 values"),
        ("{vary: {train.batch: [1], train: [{batch: 2}]}}", "also set"),
        ("{seeds: 1-9999}", "limit of 2000"),
        ("{ranks: 2}", "doesn't divide"),
    ],
)
def test_usage_errors_are_reported_before_anything_is_written(baton, sweep, message):
    assert (
        message
        in baton("sweep", write_sweep(baton, "bad.yaml", sweep), "--out", "bad", code=2).stderr
    )
    assert not (baton.directory / "bad").exists()
