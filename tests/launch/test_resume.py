"""Checkpoints, resuming and branching."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy
import pytest


@pytest.fixture(scope="module")
def reference_run(baton):
    baton.train("reference", "device=cpu")
    return baton.directory / "reference"


def test_the_run_directory_layout(baton, reference_run):
    stages = [f"checkpoints/stage-{n}.h5" for n in (1, 2, 3)]
    newest = ["checkpoints/step-16.h5", "checkpoints/step-18.h5"]
    assert sorted(baton.read_files("reference")) == ["best.h5", *stages, *newest]
    assert baton.read_metric("reference", "step") == list(range(1, 19))
    assert {"stage", "segments", "loss", "lr", "tokens", "seconds"} < set(
        baton.read_metrics("reference")[0]
    )
    assert "finished after 18 steps" in (reference_run / "train.log").read_text()
    with h5py.File(reference_run / newest[1]) as file:
        assert (file.attrs["format_version"], file.attrs["step"]) == (1, 18)
        assert file["model/memory.initial"][:].shape == (2, 32)
        assert file["optimizer/layers.0.qkv.weight/momentum"][:].any()
        assert json.loads(file["progress"][0])["stage"] == 2
        assert json.loads(file["tokenizer"][0])["model"]["type"] == "BPE"

    before = baton.read_files("reference")
    baton("train", reference_run / "config.yaml", "--out", "reference")
    assert baton.read_files("reference") == before


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_corrupt_checkpoint_is_reported_and_skipped(baton, reference_run, damage):
    run = shutil.copytree(reference_run, baton.directory / damage)
    for name in ["best.h5", "checkpoints/stage-3.h5"]:
        (run / name).unlink()
    data = bytearray((run / "checkpoints/step-18.h5").read_bytes())
    data[len(data) // 2] ^= 1
    (run / "checkpoints/step-18.h5").write_bytes(data[:-99] if damage == "cut" else data)
    log = baton.train(damage, "device=cpu").stderr
    assert "step-18.h5 is damaged" in log and "resuming after step 16" in log
    assert baton.read_metrics_without_time(damage) == baton.read_metrics_without_time("reference")


def test_a_run_without_a_valid_checkpoint_is_not_restarted(baton, reference_run):
    run = shutil.copytree(reference_run, baton.directory / "corrupted")
    for path in run.rglob("*.h5"):
        path.write_bytes(b"")
    assert "no valid checkpoint" in baton.train("corrupted", "device=cpu", code=2).stderr
    assert baton.read_metrics_without_time("corrupted") == baton.read_metrics_without_time(
        "reference"
    )


def test_a_changed_config_is_reported_or_refused(baton, reference_run):
    shutil.copytree(reference_run, baton.directory / "changed")
    refusal = baton.train("changed", "device=cpu", "train.batch=6", code=2).stderr
    assert "train.batch was 5 and is now 6" in refusal
    assert baton.read_files("changed") == baton.read_files("reference")

    longer = ["device=cpu", "curriculum.segments=1,2,4,5"]
    assert "curriculum.segments was [1, 2, 4]" in baton.train("changed", *longer).stderr
    baton.train("longer", *longer)
    assert baton.read_metrics_without_time("changed") == baton.read_metrics_without_time("longer")


def test_fewer_steps_end_a_stage_with_its_validation(baton):
    settings = ["curriculum.segments=1,2", "curriculum.validate_every=1k"]
    with baton.start("cut-short", *settings, "curriculum.steps=[4,9999]") as job:
        job.wait_for_step(14)
    baton.train("cut-short", *settings, "curriculum.steps=[4,2]")
    last = baton.read_metric("cut-short", "step")[-1]
    assert [line["step"] for line in baton.read_metrics("cut-short", "validation")] == [4, last]
    assert f"from step {last}, in stage 2 of 2" in baton("eval", "cut-short", "--samples", 1).stderr


def test_a_run_that_diverges_keeps_its_earlier_checkpoints(baton):
    diverging_settings = (
        "train.lr=10 train.weight_decay=10 train.warmup=0 curriculum.steps=99 checkpoint.every=1"
    )
    assert "no finite gradient" in baton.train("wild", *diverging_settings.split(), code=2).stderr
    finite = [
        line["step"] for line in baton.read_metrics("wild") if line["gradient_norm"] is not None
    ]
    assert f"checkpoints/step-{finite[-1]}.h5" in baton.read_files("wild")


def test_no_stage_ends_on_a_skipped_step(baton, reference_run):
    with h5py.File(
        shutil.copy(reference_run / "checkpoints/stage-2.h5", baton.directory / "nan.h5"), "r+"
    ) as file:
        file["model/memory.initial"][0, 0] = numpy.nan
    assert "no finite gradient" in baton.train("nan", "--from", "nan.h5", code=2).stderr
    assert baton.read_metrics("nan", "validation") == [] and len(baton.read_metrics("nan")) == 10


def test_only_a_run_that_never_saved_restarts(baton, reference_run):
    run = shutil.copytree(
        reference_run, baton.directory / "bare", ignore=shutil.ignore_patterns("*.h5")
    )
    assert "checkpoints are gone" in baton.train("bare", "device=cpu", code=2).stderr
    assert baton.read_metrics_without_time("bare") == baton.read_metrics_without_time("reference")
    (run / ".checkpointed").unlink()
    baton.train("bare", "curriculum.segments=1")
    assert (run / "metrics.jsonl.old1").read_text() == (reference_run / "metrics.jsonl").read_text()


def test_a_branch_that_changes_nothing_equals_its_source(baton, reference_run):
    branch = ["device=cpu", "--from", reference_run / "checkpoints/stage-1.h5"]
    assert "branching after step 6" in baton.train("branched", *branch).stderr
    assert baton.read_metric("branched", "loss") == baton.read_metric("reference", "loss")[6:]
    assert baton.read_files("branched", "best.h5") == baton.read_files("reference", "best.h5")
    assert "resuming after step 18" in baton.train("branched", *branch).stderr

    assert (
        "didn't branch from"
        in baton.train("branched", "device=cpu", "--from", reference_run, code=2).stderr
    )

    baton.train("slower", *branch, "train.lr=3e-4")
    assert baton.read_metric("slower", "loss")[0] == baton.read_metric("reference", "loss")[6]
    assert baton.read_metric("slower", "lr") == pytest.approx(
        [lr / 10 for lr in baton.read_metric("branched", "lr")]
    )
    assert "model.width was 32" in baton.train("wider", *branch, "model.width=64", code=2).stderr


def test_a_branch_with_other_tasks_starts_its_curriculum(baton, reference_run):
    baton.train("tuned", "data.tasks=qa1", "curriculum.segments=2", "--from", reference_run)
    assert baton.read_metric("tuned", "step") == list(range(1, 7))
    assert baton.read_metric("tuned", "loss")[0] < baton.read_metric("reference", "loss")[0] - 0.5


def change_progress(checkpoint, **changes):
    with h5py.File(checkpoint, "r+") as file:
        progress = json.loads(file.pop("progress")[0]) | changes
        file["progress"] = numpy.array([json.dumps(progress).encode()])


def test_a_branch_with_another_task_mix_resets_the_best_score(baton, reference_run):
    perfect = shutil.copy(reference_run / "checkpoints/stage-3.h5", baton.directory / "perfect.h5")
    change_progress(perfect, accuracy={"qa1": 1, "qa4": 1})
    longer = "curriculum={steps: [6, 6, 7], promote_at: never, tasks: [all, all, qa1]}"
    baton.train("narrowed", longer, "--from", perfect)
    with h5py.File(baton.directory / "narrowed/best.h5") as file:
        assert file.attrs["step"] == 19


@pytest.mark.parametrize(
    ("change", "tasks"),
    [
        ("curriculum.tasks=[qa1,all,all]", ["qa1"]),
        ("curriculum.symbols=2", ["qa1", "qa4"]),
        ("data.span=0-0.5", ["qa1", "qa4"]),
        ("model.segment=30", ["qa1", "qa4"]),
    ],
)
def test_a_branch_with_other_validation_data_is_validated_again(
    baton, reference_run, change, tasks
):
    passed = shutil.copy(reference_run / "checkpoints/stage-1.h5", baton.directory / "passed.h5")
    change_progress(passed, best_accuracy=1)
    run = change.split("=")[0]
    log = baton.train(run, change, "curriculum.give_up_below=1", "--from", passed).stderr
    [validation] = baton.read_metrics(run, "validation")
    assert "gave up" in log and list(validation["exact_match"]) == tasks


def test_a_missing_best_checkpoint_resets_the_best_score(baton, reference_run):
    run = shutil.copytree(reference_run, baton.directory / "bereft")
    (run / "best.h5").unlink()
    progress_changes = {"best_step": 13, "best_accuracy": 1, "accuracy": {"qa1": 0, "qa4": 0}}
    change_progress(run / "checkpoints/step-18.h5", **progress_changes)
    log = baton.train("bereft", "device=cpu", "curriculum.steps=[6, 6, 7]", ranks=2).stderr
    with h5py.File(run / "best.h5") as file:
        assert "damaged or gone" in log and file.attrs["step"] == 19


def test_inspect_lists_what_h5py_finds(baton, reference_run):
    [result] = baton.run_json("inspect", reference_run)
    with h5py.File(reference_run / "best.h5") as file:
        for dataset in result["datasets"]:
            assert list(file[dataset["name"]].shape) == dataset["shape"]
        assert result["weights"] == sum(weight.size for weight in file["model"].values())
        assert baton("inspect", reference_run, "--config").stdout == file["config"][0].decode()


def add_cyclic_link(file):
    file["model/loop"] = file["model"]


def add_a_huge_dataset(file):
    file.create_dataset("huge", (1 << 40,), "f4", chunks=(16,))


def make_text_edit(name, old, new):
    def edit(file):
        text = file[name][0].replace(old, new, 1)
        del file[name]
        file[name] = numpy.array([text])

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (add_cyclic_link, "limits of 8 levels"),
        (add_a_huge_dataset, "larger than the file"),
        (make_text_edit("progress", b'"stage":2', b'"stage":3'), "doesn't fit its config"),
        (make_text_edit("progress", b"{", b"[" * 99), "nests deeper"),
        (make_text_edit("architecture", b'"heads":2', b'"heads":0'), "impossible sizes"),
    ],
)
def test_a_checkpoint_past_the_limits_is_refused(baton, reference_run, edit, message):
    with h5py.File(
        shutil.copy(reference_run / "best.h5", baton.directory / "edited.h5"), "r+"
    ) as file:
        edit(file)
    assert message in baton("inspect", "edited.h5", code=2).stderr


def test_a_resume_needs_only_the_checkpoints_tokenizer(baton, reference_run):
    with h5py.File(reference_run / "best.h5") as file:
        (baton.directory / "tokenizer.json").write_bytes(file["tokenizer"][0])
    baton.train("own", "data.tokenizer=tokenizer.json")
    assert "tokenizer: tokenizer.json" in (baton.directory / "own/config.yaml").read_text()
    (baton.directory / "tokenizer.json").unlink()
    assert "resuming" in baton.train("own", "data.tokenizer=tokenizer.json").stderr


def test_changed_data_is_detected(baton):
    book = baton.directory / "books" / "book.txt"
    book.parent.mkdir()
    book.write_text("".join(f"The tide came in {n} times. " for n in range(9000)))
    baton.train("tide", "data.noise=books")
    book.write_text(book.read_text().replace("tide", "wind"))
    assert "training data" in baton.train("tide", "data.noise=books", code=2).stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_a_progress_bar(baton, ranks):
    master_fd, slave_fd = pty.openpty()
    command = baton.build_command(
        "train", "tiny.yaml", "curriculum.steps=9999", "--out", f"bar{ranks}", ranks=ranks
    )
    env = baton.env | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=baton.directory, env=env, stderr=slave_fd) as process:
        os.close(slave_fd)
        output = b""
        while b" left" not in output:
            output += os.read(master_fd, 4096)
        process.terminate()
    os.close(master_fd)
    assert all(part in output for part in [b"\033[K", b"[.", b"loss", b"acc", b"tok/s"])


def test_a_run_of_version_0_1_resumes(baton):
    """format-1.h5 is step 2 of a run of commit 3874c14, whose next steps had these losses."""
    checkpoints = baton.directory / "old/checkpoints"
    checkpoints.mkdir(parents=True)
    saved = shutil.copy(Path(__file__).with_name("format-1.h5"), checkpoints / "step-2.h5")
    with h5py.File(saved) as file:
        (baton.directory / "old.yaml").write_bytes(file["config"][0])
    assert "resuming after step 2" in baton("train", "old.yaml", "--out", "old").stderr
    assert baton.read_metric("old", "loss") == pytest.approx([5.7609706, 5.4076148], rel=1e-6)
