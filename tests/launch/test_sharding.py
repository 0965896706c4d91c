"""Runs with sharded weights, layer recomputation and offloading, on the GPU if there is one."""

import shutil

import h5py
import numpy
import pytest

SETTINGS = ["precision=fp64", "model.memory={kind: armt, tokens: 2, key_width: 4}"]
SETTINGS += ["curriculum={segments: [2, 4], steps: 4, validate_every: 4, from_best: true}"]
SHARDED = "dist.shard_weights=true"


def read_tensors(path):
    tensors = {}

    def add_tensor(name, item):
        if isinstance(item, h5py.Dataset) and name.startswith(("model/", "optimizer/")):
            tensors[name] = item[:]

    with h5py.File(path) as file:
        file.visititems(add_tensor)
    return tensors


def assert_equal_to_one_rank(baton, run):
    assert baton.read_metric(run, "loss") == pytest.approx(
        baton.read_metric("one_rank", "loss"), rel=1e-9
    )
    assert baton.read_metrics(run, "validation") == baton.read_metrics("one_rank", "validation")
    actual, expected = (
        read_tensors(baton.directory / name / "checkpoints/step-8.h5") for name in (run, "one_rank")
    )
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        numpy.testing.assert_allclose(actual[name], tensor, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.fixture(scope="module", autouse=True)
def unsharded_run(baton):
    baton.train("one_rank", *SETTINGS)


def test_a_sharded_run_equals_one_rank_and_resumes_on_other_ranks(baton):
    layout = ["dist.pipeline=2", "dist.schedule=wavefront", "train.replay=true"]
    log = baton.train("three_ranks", *SETTINGS, SHARDED, *layout, ranks=3).stderr
    assert "sharded weights" in log
    assert_equal_to_one_rank(baton, "three_ranks")

    for ranks, settings in [(2, [SHARDED, "dist.schedule=1f1b"]), (1, [])]:
        run = shutil.copytree(baton.directory / "three_ranks", baton.directory / f"resumed{ranks}")
        for name in ["step-8.h5", "stage-2.h5"]:
            (run / "checkpoints" / name).unlink()
        shutil.copy(run / "checkpoints/stage-1.h5", run / "best.h5")
        settings = [*SETTINGS, *settings, "train.replay_layers=true", "train.offload=true"]
        assert "step-6.h5" in baton.train(run.name, *settings, ranks=ranks).stderr
        assert_equal_to_one_rank(baton, run.name)
