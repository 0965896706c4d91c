"""A sweep's list of evaluations, `baton eval SWEEP`, and lengths in segments."""

import csv
import json
import math
import os
import re
import shutil

import pytest
from conftest import Job

BASE = """
extends: tiny.yaml
device: cpu
data: {tasks: [qa1, text], text: documents}
curriculum: {segments: 2, steps: 2}
sweep:
  vary: {model.segment: [32, 48]}
  seeds: [3]
"""
# The options of each evaluation in YAML, and the same as arguments of `baton eval`.
EVALUATIONS = {
    "": ("lengths: 2SEG, samples: 3", "--lengths 2seg --samples 3 --held-out"),
    "blank": (
        "lengths: [2 segments], samples: 3, blank_memory: true, per_sample: true, split: test",
        "--lengths 2seg --samples 3 --blank-memory --per-sample expected.jsonl",
    ),
    "early": (
        "tasks: qa4, lengths: 200, samples: 2, data: {span: 0-25%}, data.rename: names",
        "--tasks qa4 --lengths 200 --samples 2 --held-out data.span=0-0.25 data.rename=names",
    ),
    "files": (
        "files: [qa1_1k_a.jsonl, qa1_1k_b.jsonl], group_by: level, predictions: true",
        "--file qa1_1k_a.jsonl --file qa1_1k_b.jsonl --group-by level",
    ),
    "book": (
        "text: book.txt, tokens: 100, by_position: true",
        "--text book.txt --tokens 100 --by-position",
    ),
    "segments": ("text: book.txt, by_segment: true", "--text book.txt --by-segment"),
}
BOOK = "Mary rowed to the lock, and the keeper was asleep. " * 12
QUICK = ["--tasks", "text", "--lengths", "2seg", "--samples", "2"]


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_json_lines(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_sweep(baton, evaluate):
    (baton.directory / "study.yaml").write_text(f"{BASE}  evaluate: {evaluate}\n")


def format_list(evaluations):
    names = [f"name: {name}, " if name else "" for name in evaluations]
    entries = zip(names, evaluations.values(), strict=True)
    return "".join(f"\n    - {{{name}{options}}}" for name, (options, _) in entries)


def read_trial_rows(sweep):
    with (sweep / "trials.csv").open() as file:
        return list(csv.DictReader(file))


def list_scores_files(sweep):
    """Returns the modification time of each evaluation's scores.jsonl."""
    return {path: path.stat().st_mtime_ns for path in sweep.rglob("scores.jsonl")}


def list_changed_evaluations(sweep, before):
    changed = list_scores_files(sweep).items() - before.items()
    return sorted(path.parent.name for path, _ in changed)


@pytest.fixture(scope="module")
def reference(baton):
    for split, numbers in (("train", range(100)), ("test", range(100, 104))):
        texts = [{"text": f"Barge {n} left at dawn with {n * n} sacks. " * 30} for n in numbers]
        write_json_lines(baton.directory / f"documents/{split}.jsonl", texts)
    for setting, room in (("a", "garden"), ("b", "office")):
        record = {"input": f"Mary went to the {room}.", "question": "Where is Mary?"}
        records = [record | {"target": room, "level": level} for level in ("easy", "hard")]
        write_json_lines(baton.directory / f"qa1_1k_{setting}.jsonl", records)
    (baton.directory / "book.txt").write_text(BOOK)
    write_sweep(baton, format_list(EVALUATIONS))
    baton("sweep", "study.yaml", "--out", "reference")
    return baton.directory / "reference"


@pytest.fixture
def sweep(baton, reference, tmp_path):
    """Returns a copy of the reference sweep, and restores the files that it was made from."""
    write_sweep(baton, format_list(EVALUATIONS))
    (baton.directory / "book.txt").write_text(BOOK)
    return shutil.copytree(reference, tmp_path / "sweep")


def test_each_evaluation_equals_a_separate_command(baton, sweep):
    row = read_trial_rows(sweep)[1]
    trial = sweep / row["trial"]
    expected = {}
    for name, (_, arguments) in EVALUATIONS.items():
        expected[name] = baton.run_json("eval", trial, *arguments.split())
        directory = trial / "evaluations" / (name or "unnamed")
        assert read_json_lines(directory / "scores.jsonl") == expected[name], name
    samples = read_json_lines(trial / "evaluations/blank/samples.jsonl")
    assert len(samples) == 6 and samples == read_json_lines(baton.directory / "expected.jsonl")
    assert len(list((trial / "evaluations/files/predictions").rglob("*.csv"))) == 2

    def compute_bits(lines, key):
        nats = sum(line[key] * line["tokens"] for line in lines)
        return nats / sum(line["bytes"] for line in lines) / math.log(2)

    segments = expected["segments"]
    assert len(BOOK) - 5 < sum(line["bytes"] for line in segments) < len(BOOK)
    for column, value in {
        "text bits@2seg": expected[""][1]["bits_per_byte"],
        "blank: text bits@2seg": expected["blank"][1]["bits_per_byte"],
        "early: qa4@200": expected["early"][0]["exact_match"],
        "book: text bits": expected["book"][0]["bits_per_byte"],
        "segments: text bits": compute_bits(segments, "loss"),
        "segments: text bits (segment=3-4)": compute_bits(segments[2:4], "loss"),
        "segments: text bits (memory=blank)": compute_bits(segments, "blank_loss"),
    }.items():
        assert float(row[column]) == pytest.approx(value, rel=1e-5), column
    assert (
        len([column for column in row if re.fullmatch(r"files: qa1.*\(level=easy\)", column)]) == 2
    )
    assert [entry["length_tokens"] for entry in expected[""]] == [96, 96]


def test_only_a_changed_evaluation_runs_again(baton, sweep):
    checkpoints, before = baton.read_files(sweep), list_scores_files(sweep)
    assert "starts on rank" not in baton("sweep", "study.yaml", "--out", sweep).stderr

    # The map form names the same evaluations, in another order and spelling.
    named = {name: options for name, (options, _) in reversed(EVALUATIONS.items()) if name}
    named["early"] = named["early"].replace("data: {span: 0-25%}", "data.span: 0-0.25")
    named["files"] += ", samples: 1"
    named["New"] = "tasks: text, lengths: 1seg, samples: 1"
    write_sweep(baton, "".join(f"\n    {name}: {{{options}}}" for name, options in named.items()))
    (baton.directory / "book.txt").write_text(BOOK.replace("Mary", "Fred"))
    next(sweep.rglob("samples.jsonl")).unlink()
    baton("sweep", "study.yaml", "--out", sweep)
    changed = ["blank", *sorted(2 * ["book", "files", "new", "segments"])]
    assert list_changed_evaluations(sweep, before) == changed
    assert baton.read_files(sweep) == checkpoints
    columns = list(read_trial_rows(sweep)[0])
    assert "text bits@2seg" not in columns and (sweep / "table.csv.old1").exists()
    assert columns.index("book: text bits") < columns.index("early: qa4@200")


def test_a_failed_evaluation_loses_no_other_scores(baton, sweep):
    # Only the first record is checked before training.
    path = baton.directory / "qa1_2k.jsonl"
    first_line = (baton.directory / "qa1_1k_a.jsonl").read_text().splitlines()[0] + "\n"
    path.write_text(first_line + "{broken\n")
    added = {"first": ("text: book.txt, tokens: 9", ""), "last": (f"files: {path.name}", "")}
    write_sweep(baton, format_list(EVALUATIONS | added))
    rows = read_trial_rows(sweep)
    assert "the evaluation last: " in baton("sweep", "study.yaml", "--out", sweep, code=2).stderr
    for row, earlier_row in zip(read_trial_rows(sweep), rows, strict=True):
        assert row["state"] == "failed" and row["first: text bits"]
        assert row["book: text bits"] == earlier_row["book: text bits"]

    path.write_text(first_line)
    before = list_scores_files(sweep)
    baton("sweep", "study.yaml", "--out", sweep)
    assert list_changed_evaluations(sweep, before) == ["last", "last"]


@pytest.mark.parametrize(
    ("evaluate", "message"),
    [
        ("[{name: a, blank: true}]", "study.yaml:9: blank: unknown key"),
        ("[{name: a}, {name: A}]", "another one has the name a"),
        ("[{name: ../a}]", "can't name an evaluation"),
        ("{a: {samples: 1}, lengths: 1k}", "must be a map too"),
        ("{by_segment: true}", "`by_segment` requires `text`"),
        ("{text: book.txt, split: held_out}", "`split` excludes `text`"),
        ("{lengths: 0seg}", "positive number of segments"),
        ("{train.lr: 1}", "train.lr only affects training"),
        ("{a: {model.width: 64}}", "the evaluation a: a trained model's model.width"),
        ("{files: absent.jsonl}", "absent.jsonl"),
        ("{text: absent.txt}", "absent.txt"),
        ("{data.noise: absent}", "absent"),
        ("{files: qa1_1k_a.jsonl, data.span: 0-0.5}", "data.span can't change a file's samples"),
        ("{files: qa1_1k_a.jsonl, group_by: levle}", "levle"),
    ],
)
def test_a_wrong_evaluation_is_refused_before_training(baton, reference, evaluate, message):
    write_sweep(baton, evaluate)
    assert message in baton("sweep", "study.yaml", "--out", "refused", code=2).stderr
    assert not (baton.directory / "refused").exists()


def test_an_added_evaluation_stays_until_it_is_removed(baton, sweep):
    checkpoints = baton.read_files(sweep)
    (baton.directory / "study.yaml").unlink()
    arguments = [*QUICK, "--blank-memory", "eval.batch=1"]
    outputs = ["--per-sample", sweep / "all.jsonl"]
    output = baton("eval", sweep, *arguments, *outputs, ranks=2)
    name = "test-blank-memory-text-2seg"
    assert name in output.stdout and "2 test samples a cell, blank memory" in output.stdout
    assert baton.read_files(sweep) == checkpoints
    expected_samples = []
    for row in read_trial_rows(sweep):
        path = baton.directory / "expected.jsonl"
        [entry] = baton.run_json("eval", sweep / row["trial"], *arguments, "--per-sample", path)
        assert float(row[f"{name}: text bits@2seg"]) == pytest.approx(entry["bits_per_byte"], 1e-5)
        settings = {"model.segment": row["model.segment"]}
        labels = {"trial": row["trial"], "settings": settings, "seed": 3}
        expected_samples += [sample | labels for sample in read_json_lines(path)]
    assert read_json_lines(sweep / "all.jsonl") == expected_samples
    # Neither the outputs nor the machine's settings make it another evaluation.
    assert "starts on rank" not in baton("eval", sweep, *QUICK, "--blank-memory").stderr

    (baton.directory / "study.yaml").write_text(
        BASE.replace("[32, 48]", "[32, 48, 40]") + "  evaluate: {lengths: 2SEG, samples: 3}"
    )
    before = list_scores_files(sweep)
    baton("sweep", "study.yaml", "--out", sweep)
    assert list_changed_evaluations(sweep, before) == [name, "unnamed"]
    assert all(row[f"{name}: text bits@2seg"] for row in read_trial_rows(sweep))
    baton("eval", sweep, "--remove", name)
    assert name not in (sweep / "trials.csv").read_text() + (sweep / "sweep.json").read_text()


def test_concurrent_jobs_share_the_trials_and_keep_each_others_evaluations(baton, sweep):
    def start(*arguments):
        return Job(baton.build_command("eval", sweep, *QUICK, *arguments), sweep, baton.env)

    with start("--name", "a") as first, start("--name", "a") as second:
        with start("--name", "b", "--held-out") as third:
            third.wait(0)
        assert (first.wait(0) + second.wait(0)).count("starts on rank") == 2
    assert "starts on rank" not in baton("eval", sweep, *QUICK, "--name", "a").stderr
    for row in read_trial_rows(sweep):
        assert 0 < float(row["a: text bits@2seg"]) != float(row["b: text bits@2seg"])


def test_an_untrained_or_damaged_trial_does_not_stop_the_others(baton, sweep):
    first, second = (sweep / row["trial"] for row in read_trial_rows(sweep))
    (first / "result.json").rename(first / "saved.json")
    # The same derived name, for other options, gets a suffix.
    for name, sample_count in (("test-text-2seg", 1), ("test-text-2seg-2", 2)):
        log = baton("eval", sweep, *QUICK[:-1], sample_count).stderr
        assert f"{first.name} is skipped" in log and "--held-out" in log
        scores = [row[f"{name}: text bits@2seg"] for row in read_trial_rows(sweep)]
        assert list(map(bool, scores)) == [False, True]

    (first / "saved.json").rename(first / "result.json")
    os.truncate(first / "best.h5", 100)
    for path in first.glob("checkpoints/*"):
        path.unlink()
    assert "1 trial failed" in baton("eval", sweep, *QUICK, "--name", "c", code=2).stderr
    assert (second / "evaluations/c/scores.jsonl").exists()
    assert all(row["book: text bits"] for row in read_trial_rows(sweep))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--name", "book"], "study.yaml defines the evaluation book"),
        (["--remove", "book"], "added no evaluation book"),
        (["model.width=8"], "model.width can't be changed"),
        (["--text", "/dev/stdin"], "can't be a pipe"),
        (["--per-sample", "book.txt"], "book.txt exists"),
    ],
)
def test_a_refused_command_leaves_the_sweep_unchanged(baton, sweep, arguments, message):
    before = baton.read_files(sweep, "*.json")
    assert message in baton("eval", sweep, *arguments, code=2).stderr
    assert baton.read_files(sweep, "*.json") == before


def test_a_sample_spans_its_length_in_segments(baton, sweep):
    trial = sweep / read_trial_rows(sweep)[1]["trial"]
    tasks = "qa1,text,copy,rewrite,quadratic,passkey"
    arguments = ["--tasks", tasks, "--lengths", "3seg,7seg", "--samples", 3]
    entries = baton.run_json("eval", trial, *arguments)
    # An equation has 180 tokens, so it ends in neither segment.
    assert len(entries) == 12
    assert all(entry["samples"] == 3 * (entry["task"] != "quadratic") for entry in entries)
    for task in ("qa1", "rewrite", "passkey"):
        shown = baton("data", "show", trial, "--task", task, "--length", "7seg").stdout
        assert "segment 7 of 7" in shown, task
    baton("data", "export", trial, "--tasks", "qa1", "--lengths", "3seg", "--out", sweep / "qa")
    [entry] = baton.run_json("eval", trial, "--file", sweep / "qa", "--samples", 1)
    assert entry["length"] == "3seg"
    baton("report", trial, "--length", "3seg")
