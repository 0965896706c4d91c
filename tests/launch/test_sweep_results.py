"""A sweep's table holds its own trials, scored on the present data."""

import json

import pytest

SWEEP = """
extends: tiny.yaml
curriculum: {segments: [1, 2], steps: 1}
x-slow: &slow {train.lr: 1e-4, train.batch: 2}
sweep:
  vary:
    recipe: {%s}
  evaluate: {lengths: 0k, samples: 2}
"""
SHORT = "short: {<<: *slow, curriculum.segments: [1], curriculum.promote_at: 0.9}"
LONG = "long: {<<: *slow, train.lr: 1e-4, curriculum.promote_at: 0.9}"


def run_sweep(baton, name, settings, *arguments, out="sweep", **options):
    (baton.directory / name).write_text(SWEEP % ", ".join(settings))
    return baton("sweep", name, *arguments, "--out", out, **options)


@pytest.fixture(scope="module")
def table(baton):
    run_sweep(baton, "wide.yaml", [LONG, SHORT])
    return (baton.directory / "sweep/table.csv").read_text()


def test_a_trial_without_a_step_of_its_own_has_its_own_config(baton, table):
    [trial] = (baton.directory / "sweep/trials").glob("short-*")
    assert any((baton.directory / "sweep/shared").iterdir())
    config = baton("inspect", trial, "--config").stdout
    assert "segments: 1\n" in config and "lr: 0.0001" in config and "batch: 2\n" in config


def test_other_commands_do_not_modify_the_table(baton, table):
    assert "holds the sweep of wide.yaml" in run_sweep(baton, "narrow.yaml", [SHORT], code=2).stderr
    assert "holds a sweep" in baton.train("sweep", code=2).stderr
    assert (baton.directory / "sweep/table.csv").read_text() == table
    assert "long" not in run_sweep(baton, "wide.yaml", [SHORT]).stdout
    assert (baton.directory / "sweep/table.csv.old1").read_text() == table


def test_results_are_recomputed_without_training(baton, table):
    run_sweep(baton, "wide.yaml", [LONG, SHORT])
    checkpoints = baton.read_files("sweep")
    next((baton.directory / "sweep/trials").glob("long-*/result.json")).write_text("")
    assert run_sweep(baton, "wide.yaml", [LONG, SHORT]).stderr.count("starts on rank") == 1
    assert (baton.directory / "sweep/table.csv").read_text() == table
    log = run_sweep(baton, "wide.yaml", [LONG, SHORT], "eval.max_answer=7").stderr
    assert "2 trials will be evaluated again" in log and baton.read_files("sweep") == checkpoints


def test_changed_test_data_is_evaluated_again(baton):
    (baton.directory / "corpus").mkdir()
    (baton.directory / "corpus/train.txt").write_text("The tide came in. " * 200)
    (baton.directory / "text.yaml").write_text(SWEEP.replace("0k,", "20, split: test,") % SHORT)
    command = ["sweep", "text.yaml", "data={tasks: text, text: corpus}", "--out", "text"]
    scores = []
    for text in ["The tide went out. ", "Zq#Xv!", "The tide went out. "]:
        (baton.directory / "corpus/test.txt").write_text(text * 50)
        scores.append(json.loads(baton(*command, "--json").stdout)["text bits@20"]["mean"])
    assert scores[0] == scores[2] < scores[1]


def test_lists_by_stage_follow_a_shorter_curriculum(baton):
    stages = "curriculum: {segments: [1, 2, 4], steps: [1, 2, 3]}\n"
    axis = "sweep: {vary: {curriculum.segments: [[1, 4]]}, evaluate: {lengths: 0k, samples: 1}}"
    (baton.directory / "stages.yaml").write_text("extends: tiny.yaml\n" + stages + axis)
    [row] = baton.run_json("sweep", "stages.yaml", "--out", "stages")
    assert row["steps"]["mean"] == 1 + 3


def test_trials_on_text_are_scored_at_one_length(baton):
    axis = "sweep: {vary: {curriculum.segments: [1, 2]}, evaluate: {samples: 1}}"
    (baton.directory / "lengths.yaml").write_text("extends: tiny.yaml\n" + axis)
    rows = baton.run_json("sweep", "lengths.yaml", "data.tasks=text", "--out", "lengths")
    assert ["text bits@64" in row for row in rows] == [True, True]
