"""The planner, the layouts that it picks among, and the trace."""

import json
import re
import shutil
from pathlib import Path

import h5py
import pytest
from conftest import requires_memory_measurement

ROOT = Path(__file__).resolve().parents[2]
ARMT = ["model.memory.kind=armt", "model.memory.key_width=4", "precision=fp64"]


def test_training_takes_the_layouts_that_plan_shows(baton):
    job = ["tiny.yaml", *ARMT, "train.batch=1", "curriculum={segments: [1, 12], steps: 1}"]
    job += ["curriculum.mixed=false", "device=cpu"]
    stages = baton.run_json("plan", *job, "--ranks", 2)
    assert [(s["pipeline"], s["schedule"]) for s in stages] == [(1, "1f1b"), (2, "wavefront")]
    assert all(s["total_s"] > s["step_s"] > 0 and 0 < s["idle_share"] < 1 for s in stages)
    log = baton("train", *job, "--out", "planned", ranks=2).stderr
    assert "12 x 32 tokens; pipeline 2, micro-batch 1, wavefront, no replay" in log


def test_a_profile_plans_for_a_simulated_cluster(baton):
    job = ["plan", ROOT / "configs/bench/gpt2-gpu.yaml", "dist.profile=h100", "train.batch=64"]
    [small_job], [large_job] = (baton.run_json(*job, "--ranks", ranks) for ranks in [8, 64])
    assert small_job["tokens_per_s"] < large_job["tokens_per_s"] < 8 * small_job["tokens_per_s"]
    assert "simulated" in baton(*job).stderr
    too_long = [*job[1:2], "curriculum.segments=9999", "train.replay=false", "dist.memory_gib=9"]
    for command in [["plan", *too_long], ["train", *too_long, "--out", "big"]]:
        assert "What would fit" in baton(*command, code=2).stderr
    assert not (baton.directory / "big").exists()


def test_plan_needs_only_the_shape_of_a_large_model(baton):
    job = ["tiny.yaml", "dist.profile=h100", "precision=bf16", "model.memory.kind=armt"]
    job += ["model={arch: llama, layers: 32, width: 4096, heads: 32, key_heads: 8, segment: 1024}"]
    job += ["model.mlp_width=14336", "model.vocabulary=128256", "data.tasks=text"]
    job += ["curriculum.segments=8", "curriculum.mixed=false"]
    [lora] = baton.run_json("plan", *job, "model.tuning.kind=lora", "dist.memory_gib=40")
    # With a tied head, this shape has 7.5e9 weights.
    assert 2 * 7.5e9 / 2**20 < lora["weights_mib"] < lora["peak_mib"] < 40 * 1024
    table = baton("plan", *job, "--ranks", 8).stdout
    assert re.search(r"weights [\d.]+ GiB \(sharded\), gradients [\d.]+ GiB \(sharded\)", table)


@requires_memory_measurement
def test_the_planned_peak_memory_is_the_measured_one(baton):
    """Compares increases over a minimal job, since the libraries' own memory varies by build."""

    def get_peaks(*settings):
        job = [
            "tiny.yaml",
            "device=cpu",
            "precision=fp32",
            "dist.profile=cpu",
            "train.replay=false",
        ]
        job += ["curriculum.mixed=false", "train.optimizer=adamw", *settings]
        [plan], [bench] = baton.run_json("plan", *job), baton.run_json("bench", *job, "--steps=1")
        return plan["peak_mib"], bench["peak_mib"]

    planned_base, measured_base = get_peaks("curriculum.segments=1")
    logits = ["data.tasks=text", "model.vocabulary=250000", "curriculum.segments=10"]
    activations = ["model.segment=128", "model.width=64", "curriculum.segments=100"]
    for settings in [logits, activations]:
        planned, measured = get_peaks(*settings, "train.micro_batch=5")
        assert measured - measured_base > 200
        assert planned - planned_base == pytest.approx(measured - measured_base, rel=0.2)


def test_a_sharded_optimizer_saves_the_same_state_as_a_replicated_one(baton):
    job = ["precision=fp64", "curriculum.segments=2", "checkpoint.every=2"]
    baton.train("reference", *job)
    baton.train("shared", *job, "dist.shard_optimizer=true", ranks=3)
    assert "share the optimizer" in (baton.directory / "shared/config.yaml").read_text()
    ignore_final_checkpoints = shutil.ignore_patterns("*-6.h5", "*-1.h5", "best.h5")
    shutil.copytree(
        baton.directory / "shared", baton.directory / "moved", ignore=ignore_final_checkpoints
    )
    log = baton.train("moved", *job, "dist.shard_optimizer=true", ranks=2).stderr
    assert "resuming after step 4" in log

    def read_optimizer_state(run):
        with h5py.File(baton.directory / run / "checkpoints/step-6.h5") as file:
            state = file["optimizer"]
            return {(name, part): state[name][part][:] for name in state for part in state[name]}

    expected = read_optimizer_state("reference")
    assert {part for _, part in expected} == {"momentum", "first_moment", "second_moment"}
    for run in ["shared", "moved"]:
        actual = read_optimizer_state(run)
        assert actual.keys() == expected.keys()
        assert all(actual[key] == pytest.approx(expected[key], abs=1e-9) for key in expected)


@pytest.mark.parametrize("kind", ["armt", "xl"])
def test_ranks_read_one_sample_together(baton, kind):
    # With graphs, a GPU would read alone however many ranks there are.
    settings = [f"model.memory.kind={kind}", "curriculum={segments: 2, steps: 2}"]
    baton.train(kind, *ARMT, *settings, "cuda_graphs=false")
    (baton.directory / "long.txt").write_text("Mary went to the garden, and John did not. " * 170)
    text = ["eval", kind, "--text", "long.txt"]
    [single_rank] = baton.run_json(*text)
    assert single_rank["tokens"] > 3 * 16 * 32
    assert baton.run_json(*text, ranks=3) == [pytest.approx(single_rank, rel=1e-12)]
    assert baton.run_json(*text, "cuda_graphs=true") == [pytest.approx(single_rank, rel=1e-12)]
    if kind == "xl":
        return

    def read_saved_memory(ranks):
        baton("ask", kind, "--context", "long.txt", "--save", f"{ranks}.h5", ranks=ranks)
        with h5py.File(baton.directory / f"{ranks}.h5") as file:
            return file["state/2"][:]

    assert read_saved_memory(2) == pytest.approx(read_saved_memory(1), rel=1e-12)
    [entry] = baton.run_json("eval", kind, "--tasks=qa1", "--samples=1", "--lengths=2k", ranks=2)
    assert entry["samples"] == 1


def test_a_trace_has_every_ranks_cells_in_a_possible_order(baton):
    job = ["tiny.yaml", "dist.pipeline=2", "curriculum.mixed=false", "train.micro_batch=1"]
    baton("bench", *job, "--steps=1", "--trace=step.json", ranks=2)
    events = json.loads((baton.directory / "step.json").read_text())["traceEvents"]
    assert len([event for event in events if event["name"] == "process_name"]) == 2
    events_by_action = {event["args"]["action"]: event for event in events if event["ph"] == "X"}
    for batch in range(5):
        cells = [events_by_action[f"forward m{batch} s{segment} l0-2"] for segment in range(4)]
        assert [entry["pid"] for entry in cells] == [1, 1, 2, 2]
        assert cells[0]["ts"] + cells[0]["dur"] <= cells[1]["ts"]
    assert {"reduce", "update", "waiting for a peer"} <= events_by_action.keys()


@pytest.mark.parametrize("path", ["missing/step.json", "."])
def test_a_bad_trace_path_fails_before_the_benchmark(baton, path):
    """Opening the missing tokenizer is the first thing that the benchmark would fail at."""
    log = baton("bench", "tiny.yaml", "data.tokenizer=absent.json", "--trace", path, code=2).stderr
    assert "--trace: " in log and f" {path}" in log
