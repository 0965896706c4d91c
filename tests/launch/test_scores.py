"""Printed scores match their task, length and condition labels."""

import csv
import json
import os
import re
import shutil

import pytest
from conftest import Job

BAD_GRADIENT = ["train.optimizer=adamw", "train.clip=never", "train.warmup=0", "train.decay=0"]


@pytest.fixture(scope="module")
def run(baton):
    baton.train("run", "curriculum={segments: 2, steps: 2}")
    return "run"


def write_predictions(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["target", "output", "question"], *rows])


def test_the_leaderboard_rule_cuts_at_tags(baton, shared):
    [entry] = baton.run_json("score", shared("cases/qa5_0k.csv"))
    assert entry["babilong_score"] == 0.75


def test_settings_get_a_column(baton):
    for length in ["0k", "4k"]:
        for setting, output in [("examples_yes", "none"), ("examples_no", "two")]:
            rows = [["none", output, "How many objects is Mary carrying?"]]
            write_predictions(baton.directory / f"model/qa7_{length}_{setting}.csv", rows)
    entries = baton.run_json("score", "model")
    assert [(c["length"], c["setting"], c["exact_match"]) for c in entries[:2]] == [
        ("0k", "examples_no", 0),
        ("0k", "examples_yes", 1),
    ]
    table = baton("score", "model").stdout
    assert re.search(r"^qa7 +examples_yes +100.0 / 0.0 +100.0 / 0.0$", table, re.M)
    assert table.count('contains "one"') == 1


def test_predictions_have_the_names_that_the_collector_opens(baton, run):
    for samples in [2, 2, 3]:
        baton(
            "eval",
            run,
            "--tasks=qa1",
            "--lengths=0k,1k:2",
            "--samples",
            samples,
            "--predictions=csv",
        )
    assert sorted(os.listdir(baton.directory / "csv")) == [
        f"qa1_{length}_baton{suffix}.csv" for length in ["0k", "1k"] for suffix in ["-2", ""]
    ]


def test_repeated_questions_do_not_narrow_the_interval(baton, run):
    bare, noisy = baton.run_json(
        "eval", run, "--tasks=qa1", "--lengths=0k,20", "--samples=1500", "eval.max_answer=1"
    )
    assert (bare["samples"], noisy["samples"], noisy["exact_match"]) == (1000, 1500, 0)
    distinct_count = 1000 - noisy["stories_too_long"]
    # Wilson's upper bound at no successes.
    assert noisy["exact_match_interval"][1] == pytest.approx(
        3.8415 / (distinct_count + 3.8415), rel=1e-4
    )


def test_variants_and_ablations_are_labelled(baton, run):
    small = ["--tasks=qa1", "--lengths=0k", "--samples=2"]
    assert baton("eval", run, *small, "--blank-memory").stdout.startswith("with blank memory\n")
    [renamed] = baton.run_json("eval", run, *small, "data.rename=places")
    assert renamed["babilong_score"] is None and renamed["conditions"] == "data.rename=places"
    baton.train("easier", "curriculum={segments: 2, steps: 1}", "data.question_first=true")
    assert baton.run_json("eval", "easier", *small)[0]["conditions"] == "data.question_first=true"
    baton("report", "easier")
    page = (baton.directory / "easier/report.html").read_text()
    assert "With data.question_first=true" in page and "published RMT" not in page


@pytest.mark.parametrize("setting", ["seed=2", "train.lr=1", "curriculum.steps=3"])
def test_a_setting_without_effect_is_refused(baton, run, setting):
    assert "only affects training" in baton("eval", run, setting, code=2).stderr


def test_a_file_keeps_its_task_and_its_long_answers(baton):
    records = [
        {"prompt": f"Say it, {n}.", "completion": " " + "abcdefghijklmnopqrstuvwxyz"}
        for n in range(20)
    ]
    (baton.directory / "long.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    settings = ["data.records=long.jsonl", "data.vocabulary=258", "train={batch: 4, lr: 1e-2}"]
    settings += ["model={arch: llama, layers: 1, width: 32, segment: 64}"]
    baton("train", *settings, "curriculum={segments: 1, steps: 80}", "--out", "long")
    target = records[0]["completion"]
    record = {"input": "Say it,", "question": " 3.", "target": target}
    for name in ["questions.jsonl", "qa2-0k.jsonl"]:
        (baton.directory / name).write_text(json.dumps(record))
    [entry] = baton.run_json("eval", "long", "--file=questions.jsonl", "data.trim_question=false")
    assert entry["exact_match"] == 1
    (baton.directory / "empty.json").write_text("[]")
    assert "has no records" in baton("eval", "long", "--file=empty.json", code=2).stderr
    assert "names qa2" in baton("eval", "long", "--tasks=qa1", "--file=qa2-0k.jsonl", code=2).stderr
    ask = ["ask", "long", "--context", "-", "3."]
    assert baton(*ask, stdin="Say it, ").stdout == target + "\n"
    truncated = baton(*ask, "eval.max_answer=5", stdin="Say it, ")
    assert truncated.stdout == target[:5] + "\n" and "cut after 5 tokens" in truncated.stderr


def test_divergence_is_logged(baton):
    log = baton.train("diverged", *BAD_GRADIENT, "train.lr=3", "curriculum.segments=1").stderr
    assert re.search(r"diverged: the loss rose from [\d.]+ to [\d.]+", log)


def test_the_report_orders_results_by_their_own_time(baton, run):
    shutil.copytree(
        baton.directory / run, baton.directory / "copied", ignore=shutil.ignore_patterns("eval")
    )
    baton("eval", "copied", "--tasks=qa1", "--lengths=0k", "--samples=2")
    [path] = (baton.directory / "copied/eval").iterdir()
    older = json.loads(path.read_text())
    older["finished_at"] -= 1
    older["cells"][0]["exact_match"] = 0.777
    path.with_name("older.json").write_text(json.dumps(older))
    baton("report", "copied", "--length=0k")
    page = (baton.directory / "copied/report.html").read_text()
    assert '"text":"qa1"' in page and '"text":"77.7"' not in page
    # A bare story of two statements lies within one segment.
    pages = []
    for index in [3, 5, 8]:
        baton("report", "copied", "--length=20", "--index", index)
        pages.append((baton.directory / "copied/report.html").read_text())
    assert all("no map of writes" in page and "Writing in segment" not in page for page in pages)


def test_a_killed_evaluation_resumes_within_its_batch(baton, run):
    command = ["eval", run, "--tasks=qa1", "--samples=2", "--json"]
    directory = baton.directory / run / "eval"
    # The first length that takes long enough for a snapshot.
    for length in ["--lengths=500k", "--lengths=2M", "--lengths=8M"]:
        with Job(baton.build_command(*command, length), baton.directory / run, baton.env) as job:
            if job.wait_until(lambda: any(directory.glob("*.snapshot"))):
                break
    resumed = baton(*command, length, "--predictions=resumed")
    assert re.search(r"resuming 2 questions after segment [1-9]", resumed.stderr)
    assert not any(directory.glob("*.snapshot"))
    assert baton(*command, length, "--predictions=unbroken").stdout == resumed.stdout
    assert baton.read_files("resumed", "*.csv") == baton.read_files("unbroken", "*.csv")
