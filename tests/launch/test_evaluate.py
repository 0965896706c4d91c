"""`baton import` and `baton eval`."""

import json
import math

import pytest
from conftest import GOLDEN, requires_memory_measurement

CONVERGING_SETTINGS = [
    "data.tasks=qa1",
    "curriculum.segments=1",
    "curriculum.steps=150",
    "train.batch=16",
]
FP64_SETTINGS = ["device=cpu", "precision=fp64"]


@pytest.fixture(scope="module")
def model(baton):
    """A model that answers with location names and has an accuracy between 0 and 1."""
    baton.train(
        "model", *CONVERGING_SETTINGS, "checkpoint.every=1h", "curriculum.validate_every=1k"
    )
    return "model"


@pytest.mark.parametrize("kind", ["rmt", "armt"])
@pytest.mark.parametrize(("source", "ranks"), [("", 1), ("pytorch_model.bin", 3)])
def test_the_golden_loss(baton, kind, source, ranks):
    golden, imported = GOLDEN / kind, f"{kind}{ranks}.h5"
    baton("import", golden / source, "--out", imported, "model.segment=16")
    text = ["--text", golden / "text.txt"]
    [score] = baton.run_json("eval", imported, "precision=fp64", *text, ranks=ranks)
    assert score["tokens"] == 79
    expected = json.loads((golden / "expected.json").read_text())["loss"]
    assert score["loss"] == pytest.approx(expected, abs=1e-9)
    assert score["perplexity"] == pytest.approx(math.exp(score["loss"]))


def test_each_sample_counts_once_whatever_its_rank_and_batch(baton, model):
    table = [
        "eval",
        model,
        *FP64_SETTINGS,
        "--tasks",
        "qa1,qa2",
        "--lengths",
        "0k,40,1k",
        "--samples",
        22,
    ]
    entries = baton.run_json(*table, "eval.batch=1")
    assert [(c["length"], c["task"]) for c in entries] == [
        (length, task) for length in ["0k", "40", "1k"] for task in ["qa1", "qa2"]
    ]
    assert {entry["samples"] for entry in entries} == {22}
    assert 0 < entries[0]["exact_match"] == entries[0]["babilong_score"] < 1
    assert entries[0]["stories_too_long"] == 0 < entries[2]["stories_too_long"]
    assert baton.run_json(*table, ranks=3) == entries
    assert f"{100 * entries[0]['exact_match']:.1f} / " in baton(*table).stdout
    small_entries = baton.run_json("eval", model, "--lengths", "1k, 40:5", "--samples", 2, ranks=3)
    assert [(entry["length"], entry["samples"]) for entry in small_entries] == [
        ("1k", 2),
        ("40", 5),
    ]
    output = baton("eval", model, "--lengths", "0k:1,40:3", "--tasks", "qa1").stdout
    assert "of up to 3 samples" in output and "qa1 at 0k: 1 sample\n" in output


def test_json_and_json_lines_score_alike(baton, model):
    # One story with each answer, so that a model that names a location is correct exactly once.
    locations = ["bathroom", "bedroom", "garden", "hallway", "kitchen", "office"]
    story = {"input": "Mary went to the garden.", "question": "Where is Mary? "}
    records = [story | {"target": location} for location in locations]
    (baton.directory / "qa1-0k.jsonl").write_text("\n".join(map(json.dumps, records)))
    (baton.directory / "qa1-1k.json").write_text(json.dumps(records, indent=1))
    entries = baton.run_json(
        "eval", model, "--file", "qa1-0k.jsonl", "--file", "qa1-1k.json", ranks=2
    )
    assert [(c["task"], c["length"], c["samples"], c["exact_match"]) for c in entries] == [
        ("qa1", length, 6, 1 / 6) for length in ["0k", "1k"]
    ]


@requires_memory_measurement
def test_memory_doesnt_grow_with_length(baton, model):
    def measure_peak_mib(segments):
        settings = ["device=cpu", f"curriculum.segments={segments}", "train.batch=8"]
        [result] = baton.run_json("bench", "tiny.yaml", *settings, "--job", "eval", "--steps", 1)
        return result["peak_mib"]

    assert measure_peak_mib(2000) < measure_peak_mib(20) + 8
