"""Two ranks that share a GPU. Without one, the tests that don't need CUDA run on the CPU."""

import json
import os
import re
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def has_gpu(baton):
    log = baton("plan", "tiny.yaml", "curriculum.segments=1", "train.batch=1").stderr
    return "1 rank with a GPU" in log


@pytest.fixture
def gpu(has_gpu):
    if not has_gpu:
        pytest.skip("needs a GPU")


@pytest.mark.usefixtures("gpu")
def test_a_wrong_network_interface_is_named(baton, monkeypatch):
    monkeypatch.setitem(baton.env, "NCCL_SOCKET_IFNAME", "nosuchif0")
    log = baton.train("unconnected", "dist.timeout=60s", ranks=2, code=2).stderr
    assert log.count("with NCCL_SOCKET_IFNAME=nosuchif0") == 1
    assert not (baton.directory / "unconnected").exists()


def test_a_sweep_continues_after_one_rank_fails_in_a_step(baton, has_gpu, monkeypatch):
    """Rank 1 throws while it sends a gradient that rank 0 waits for."""
    (baton.directory / "sweep.yaml").write_text("""
extends: tiny.yaml
curriculum: {segments: 4, steps: 2, mixed: false}
train: {micro_batch: 1}
dist: {pipeline: 2, timeout: 60s}
sweep:
  ranks: 2
  evaluate: {samples: 2}
  vary:
    case:
      failing: {train.lr: 1e-3}
      deterministic: {train.lr: 2e-3, train.deterministic: true}
      plain: {train.lr: 4e-3}
""")
    library = Path(os.environ["BATON"]).with_name("libfaulty_link.so")
    monkeypatch.setitem(baton.env, "LD_PRELOAD", str(library))
    monkeypatch.setitem(baton.env, "FAULTY_LINK", "1 2")
    monkeypatch.delitem(baton.env, "NCCL_ALGO", raising=False)
    result = baton("sweep", "sweep.yaml", "--out", "sweep", "--json", ranks=2, code=2)
    assert re.search(r"failed after \S+: injected failure on rank 1", result.stderr), result.stderr
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [row["note"] for row in rows] == ["1 failed", "", ""], result.stderr
    assert [row["steps"]["mean"] for row in rows[1:]] == [2, 2]
    if has_gpu:
        # A finished trial has one communicator for training and one for evaluation.
        algorithms = re.findall(r"communicator with NCCL_ALGO=(\w*)", result.stderr)
        assert (algorithms[:2], algorithms[-2:]) == (["", "Ring"], ["", ""])


def test_a_wavefront_with_graphs_on_two_ranks_changes_no_loss(baton):
    settings = ["model.memory.kind=armt", "model.memory.key_width=4", "model.dropout=0"]
    settings += ["precision=fp32", "data.tasks=text", "train.batch=2", "train.optimizer=adamw"]
    settings += ["curriculum={segments: 18, steps: 4, mixed: false}"]
    baton.train("eager", *settings, "cuda_graphs=false")
    settings += ["cuda_graphs=true", "dist.schedule=wavefront"]
    for pipeline in [2, 1]:
        run = f"pipeline{pipeline}"
        log = baton.train(run, *settings, f"dist.pipeline={pipeline}", ranks=2).stderr
        assert re.search(rf"pipeline {pipeline}, micro-batch \d, wavefront", log)
        assert "captured graphs" in log
        for metric, tolerance in [("loss", 1e-4), ("gradient_norm", 1e-3)]:
            expected = baton.read_metric("eager", metric)
            assert baton.read_metric(run, metric) == pytest.approx(expected, rel=tolerance)
        [expected], [actual] = (baton.read_metrics(name, "validation") for name in ["eager", run])
        assert actual["task_loss"] == pytest.approx(expected["task_loss"], rel=1e-4)


@pytest.mark.usefixtures("gpu")
def test_unfused_attention_is_logged_with_its_cause(baton):
    settings = ["curriculum={segments: 1, steps: 2}", "model.dropout=0.1"]
    assert baton.train("unfused", *settings, "precision=fp32").stderr.count("no fused dropout") == 1
    assert "unfused ATen" not in baton.train("fused", *settings, "precision=bf16").stderr
