"""Losses and metrics of training runs, on the GPU if there is one."""

import itertools

import h5py
import pytest


def test_any_layout_gives_the_same_losses(baton):
    baton.train("alone", "precision=fp64")
    for ranks, layout in [(2, "dist.pipeline=2"), (3, "dist.pipeline=2 train.replay=true")]:
        log = baton.train(f"on{ranks}", "precision=fp64", *layout.split(), ranks=ranks).stderr
        assert "stage 1 of 3: 1 x 32 tokens; pipeline 1" in log
        assert "stage 3 of 3: up to 4 x 32 tokens; pipeline 2" in log
        assert baton.read_metric(f"on{ranks}", "tokens") == baton.read_metric("alone", "tokens")
        assert baton.read_metric(f"on{ranks}", "loss") == pytest.approx(
            baton.read_metric("alone", "loss"), rel=1e-9
        )
        assert baton.read_metrics(f"on{ranks}", "validation") == baton.read_metrics(
            "alone", "validation"
        )


@pytest.mark.parametrize("arch", ["gpt2", "llama"])
def test_bf16_tracks_fp32_and_fp8_tracks_bf16(baton, arch):
    losses = {}
    for precision in ["fp32", "bf16", "fp8"]:
        settings = f"model.arch={arch} precision={precision} curriculum.steps=20 model.dropout=0"
        baton.train(arch + precision, *settings.split(), "checkpoint.every=1h")
        losses[precision] = baton.read_metric(arch + precision, "loss")
    assert losses["fp32"][-1] < 0.7 * losses["fp32"][0]
    assert losses["bf16"] != losses["fp32"]
    assert losses["bf16"] == pytest.approx(losses["fp32"], rel=0.02)
    assert losses["fp8"] != losses["bf16"]
    assert losses["fp8"] == pytest.approx(losses["bf16"], rel=0.05)


def test_cuda_graphs_change_no_loss(baton):
    """With a label at every token, a graph that replayed stale input would change the loss."""
    settings = ["model.dropout=0", "curriculum.segments=5", "data.tasks=text,qa1"]
    assert "captured graphs" not in baton.train("eager", *settings, "cuda_graphs=false").stderr
    assert "captured graphs" in baton.train("graphs", *settings, "cuda_graphs=true").stderr
    assert baton.read_metric("graphs", "loss") == pytest.approx(
        baton.read_metric("eager", "loss"), rel=1e-3
    )


def test_promotion_ends_a_stage_and_a_task_waits_until_it_fits(baton):
    log = baton.train(
        "promoted",
        "data.tasks=qa1,qa3",
        "curriculum.segments=1,16",
        "curriculum.promote_at=0,never",
    ).stderr
    stages = itertools.groupby(baton.read_metric("promoted", "stage"))
    assert [(stage, len(list(steps))) for stage, steps in stages] == [(1, 4), (2, 6)]
    assert "qa3 waits" in log and "qa3 joins" in log
    validated = [
        sorted(line["exact_match"]) for line in baton.read_metrics("promoted", "validation")
    ]
    assert validated == [["qa1"], ["qa1", "qa3"], ["qa1", "qa3"]]
    assert "\033" not in log


def test_symbol_counts_grow_by_stage(baton):
    stages = "curriculum={segments: [1, 1, 1], symbols: [2, 3, all], steps: 1}"
    log = baton.train("grown", "data={tasks: retrieval, pairs: 5}", stages).stderr
    assert baton.read_metric("grown", "tokens") == [5 * (2 * pairs + 2) for pairs in (2, 3, 5)]
    assert log.count("digits or pairs") == 2


def test_restarting_the_optimizer_shows_from_the_second_stage(baton):
    for restart in ["true", "false"]:
        baton.train(restart, "precision=fp64", f"train.restart_optimizer={restart}")
    carried, restarted = baton.read_metric("false", "loss"), baton.read_metric("true", "loss")
    assert carried[:7] == pytest.approx(restarted[:7], rel=1e-9)
    assert carried[7] != pytest.approx(restarted[7], rel=1e-6)


def read_stage_weights(baton, run, stage):
    with h5py.File(baton.directory / run / f"checkpoints/stage-{stage}.h5") as file:
        return {name: dataset[()] for name, dataset in file["model"].items()}


def test_a_frozen_backbone_is_unchanged_and_resumes_on_other_ranks(baton):
    settings = ["precision=fp64", "model.memory={kind: armt, key_width: 4}"]
    settings += ["curriculum={steps: 3, mixed: false}", "train={memory_lr: 0.01, clip: never}"]
    first_stage = [*settings, "curriculum.segments=[2]"]
    both_stages = [*settings, "curriculum.segments=[2, 2]", "train.freeze_backbone=[true, false]"]
    # Without clipping, a backbone with a learning rate of 0 gives the memory the same updates.
    baton.train("zero-lr", *first_stage, "train.lr=0")
    baton.train("resumed", *first_stage, "train.freeze_backbone=true", ranks=2)
    actual = read_stage_weights(baton, "resumed", 1)
    for name, expected in read_stage_weights(baton, "zero-lr", 1).items():
        if name.startswith("memory."):
            assert actual[name] == pytest.approx(expected, abs=1e-9), name
        else:
            assert (actual[name] == expected).all(), name
    assert baton.read_metric("resumed", "lr") == [0, 0, 0]
    assert baton.read_metric("resumed", "memory_lr")[0] == 0.01

    baton.train("resumed", *both_stages)
    baton.train("uninterrupted", *both_stages, "cuda_graphs=true")
    final = read_stage_weights(baton, "resumed", 2)
    for name, expected in read_stage_weights(baton, "uninterrupted", 2).items():
        assert final[name] == pytest.approx(expected, abs=1e-8), name
        assert (final[name] != actual[name]).any(), name


def test_tracked_lengths_equal_held_out_scores_and_do_not_affect_training(baton):
    settings = ["precision=fp64", "data.tasks=qa1,text", "curriculum={segments: 2, steps: 8}"]
    baton.train("untracked", *settings)
    lengths = "curriculum.validate_lengths=[5 SEG, 0.3k:2]"
    log = baton.train("tracked", *settings, lengths, ranks=2).stderr
    assert baton.read_metric("tracked", "loss") == pytest.approx(
        baton.read_metric("untracked", "loss"), rel=1e-9
    )
    validations = baton.read_metrics("tracked", "validation")
    counts = {"qa1@5seg": 3, "text@5seg": 3, "qa1@300": 2, "text@300": 2}
    assert [validation["tracked_samples"] for validation in validations] == [counts, counts]
    assert log.count("tracked: qa1@5seg") == 2

    last_checkpoint = "tracked/checkpoints/step-8.h5"
    scores = baton.run_json("eval", last_checkpoint, "--held-out", "--lengths=5seg:3,300:2")
    scores = {f"{score['task']}@{score['length']}": score for score in scores}
    assert validations[-1]["tracked_exact_match"] == {
        name: scores[name]["exact_match"] for name in ["qa1@5seg", "qa1@300"]
    }
    assert validations[-1]["tracked_loss"] == pytest.approx(
        {name: scores[name]["loss"] for name in ["text@5seg", "text@300"]}, rel=1e-6
    )
    events = b"".join(baton.read_files("tracked", "events.out*").values())
    assert b"tracked_exact_match/qa1@5seg" in events and b"tracked_loss/text@300" in events

    # The key may change on resume.
    settings.append("curriculum.steps=9")
    baton.train("untracked", *settings, "curriculum.validate_lengths=3seg:1")
    assert "qa1@3seg" in baton.read_metrics("untracked", "validation")[-1]["tracked_exact_match"]
    refused = baton.train("unfit", "curriculum.validate_lengths=3", code=2).stderr
    assert "curriculum.validate_lengths has 3, but no held-out sample" in refused
