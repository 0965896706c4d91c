"""A sweep trains no stage twice, and its trials still equal separate runs."""

import json
import re
import shutil

import h5py
import pytest
from conftest import ROOT
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

BACKBONE = ROOT / "tests/launch/released/0.5.0/backbone"
# The labels are learned in about 8 steps, so stages are promoted before their steps end.
LEARNED_CONFIG = """
device: cpu
model: {arch: llama, layers: 1, width: 32, heads: 2, segment: 16, dropout: 0.1, memory: {tokens: 2}}
data: {tasks: records, records: labels.jsonl, vocabulary: 300}
curriculum: {segments: [1, 2], steps: 14, validate_every: 2, validate_samples: 10}
train: {batch: 5, lr: 1e-2, warmup: 0}
checkpoint: {keep: 1}
eval: {max_answer: 3}
"""


def run_sweep(baton, out, vary, *arguments, base="tiny.yaml", sweep=None, **options):
    section = {"vary": vary, "evaluate": {"lengths": "0k", "samples": 1}} | (sweep or {})
    (baton.directory / f"{out}.yaml").write_text(json.dumps({"extends": base, "sweep": section}))
    return baton("sweep", f"{out}.yaml", "device=cpu", *arguments, "--out", out, **options)


def find_trial(baton, out, prefix):
    [trial] = (baton.directory / out / "trials").glob(f"{prefix}-seed*")
    return trial


def read_arrays(path):
    arrays = {}

    def add_array(name, item):
        if "/" in name and isinstance(item, h5py.Dataset):
            arrays[name] = item[()].tobytes()

    with h5py.File(path) as file:
        file.visititems(add_array)
        return file.attrs["step"], arrays


def assert_equals_separate_run(baton, trial, *arguments):
    """Compares the weights, the optimizer state and the metrics."""
    run = baton.directory / "separate" / trial.parents[1].name / trial.name
    baton("train", *arguments, "device=cpu", "--out", run)
    names = [path.relative_to(run) for path in run.glob("checkpoints/stage-*.h5")]
    assert sorted(names) == sorted(p.relative_to(trial) for p in trial.glob("checkpoints/stage-*"))
    for name in ["best.h5", *names]:
        assert read_arrays(trial / name) == read_arrays(run / name), name
    assert baton.read_metric(trial, "loss") == baton.read_metric(run, "loss")
    assert baton.read_metrics(trial, "validation") == baton.read_metrics(run, "validation")
    assert (trial / "config.yaml").read_text() == (run / "config.yaml").read_text()


def count_copied_steps(baton, trial, other):
    """A step's duration is equal in two runs only if one was copied from the other."""
    durations = [baton.read_metric(run, "seconds") for run in (trial, other)]
    return sum(first == second for first, second in zip(*durations, strict=False))


@pytest.fixture(scope="module")
def learned(baton):
    records = [{"text": f"{n} {'xy'[n % 2]}", "label": n % 2} for n in range(200)]
    (baton.directory / "labels.jsonl").write_text("\n".join(map(json.dumps, records)))
    (baton.directory / "learned.yaml").write_text(LEARNED_CONFIG)
    return "learned.yaml"


@pytest.mark.parametrize(
    "curricula_by_launch",
    [[["1", "1,2"]], [["1"], ["1", "1,2"]], [["1,2"], ["1"]]],
    ids=["together", "longer_later", "shorter_later"],
)
def test_curricula_share_a_last_stage_up_to_its_promotion(
    baton, learned, request, curricula_by_launch
):
    out = request.node.callspec.id
    for curricula in curricula_by_launch:
        log = run_sweep(baton, out, {"curriculum.segments": curricula}, base=learned).stderr
    short, long = find_trial(baton, out, "1"), find_trial(baton, out, "1-2")
    promoted_step = baton.read_metric(long, "stage").count(1)
    assert 2 < promoted_step < 14 == len(baton.read_metrics(short))
    assert count_copied_steps(baton, long, short) == promoted_step
    assert re.search(rf"on rank 0, from \S+ \w+ stage 1 \(step {promoted_step}\)", log)
    assert_equals_separate_run(baton, short, learned, "curriculum.segments=1")
    assert_equals_separate_run(baton, long, learned)
    # Without purging, TensorBoard would also show the shorter trial's later steps.
    events = EventAccumulator(str(long), {"tensors": 0}, purge_orphaned_data=False).Reload()
    assert [event.step for event in events.Tensors("train/loss")] == baton.read_metric(long, "step")


def test_an_extended_base_config_continues_from_the_former_trials(baton):
    vary = {"model.memory.tokens": [1, 3]}
    settings = ["model.segment=auto", "train.batch=1", "curriculum.steps=2"]
    run_sweep(baton, "extended", vary, *settings, "curriculum.segments=1")
    former = find_trial(baton, "extended", "3")
    settings.append("curriculum.segments=1,2")
    listing = run_sweep(baton, "extended", vary, *settings, "--list").stdout
    assert f"from {former.name} after stage 1 (step 2)" in listing
    run_sweep(baton, "extended", vary, *settings)
    [trial] = set(former.parent.glob("3-*")) - {former}
    assert count_copied_steps(baton, trial, former) == 2
    assert f"continuing from {former.name}" in (trial / "train.log").read_text()
    assert_equals_separate_run(baton, trial, "tiny.yaml", *settings, "model.memory.tokens=3")


def test_an_added_value_starts_from_an_earlier_stage_of_a_finished_trial(baton):
    settings = ["data.tasks=text", "train.optimizer=adamw", "train.decay=0", "checkpoint.keep=1"]
    settings += ["curriculum={segments: [1, 2], validate_every: 1, from_best: true}"]
    rates = [[0.3, 1e-3], [0.3, 2e-3], [0.3, 3e-3]]
    run_sweep(baton, "added", {"train.lr": rates[:2]}, *settings)
    first, second = (find_trial(baton, "added", f"0.3-{rate}") for rate in (0.001, 0.002))
    assert read_arrays(first / "boundaries/best-at-stage-1.h5")[0] < 6
    shutil.rmtree(baton.directory / "added/shared")
    stage_file = first / "checkpoints/stage-1.h5"
    content = bytearray(stage_file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = b"\xff" * 4096
    stage_file.write_bytes(content)
    run_sweep(baton, "added", {"train.lr": rates}, *settings)
    trial = find_trial(baton, "added", "0.3-0.003")
    assert count_copied_steps(baton, trial, second) == 6
    assert_equals_separate_run(baton, trial, "tiny.yaml", *settings, "train.lr=0.3,3e-3")


STORY_KEYS = {
    "data.trim_question": False,
    "data.rename": "all",
    "data.retellings": 2,
    "data.separators": "space",
    "curriculum.decoys": 0.2,
}
CONTEXT_KEYS = {"data.margin": 9, "data.question_first": True, "data.span": "0-0.5"}
PAIR_KEYS = {"data.key_symbols": 2, "data.value_symbols": 2}
NEEDLE_KEYS = {"data.needles": 2, "data.key_type": "uuids", "data.value_type": "uuids"}
CHAIN_KEYS = {"data.chains": 2, "data.hops": 1}
SYMBOL_KEYS = {"data.symbols": 3, "data.pairs": 2, "curriculum.symbols": 1} | PAIR_KEYS
ARMT_KEYS = {"model.memory.key_width": 4, "model.memory.normalize": True}
CAMELOT_KEYS = {"model.memory.slots": 3, "model.memory.threshold": 0.1}
RMT_KEYS = {"model.memory.rescale": True, "train.memory_dropout": 0.5}
STATELESS_KEYS = {"model.memory.tokens": 5, "train.memory_lr": 0.1, "train.bptt": 1}
LONG_SEGMENTS = {"model.segment": 256, "curriculum.segments": [2, 3]}
# By name: a config, and changes that have no effect on it.
EQUIVALENT_CONFIGS = {
    "rmt": (
        {"train.decay": 0, "train.warmup": 0, "curriculum.validate_every": 3},
        {
            "model.tuning.rank": 2,
            "model.tuning.alpha": 3,
            "model.key_heads": 2,
            "model.memory.layers": 1,
            "model.memory.sink": 0,
            "data.join_documents": True,
            "data.haystack": "noise",
            "curriculum.tasks": ["qa1,qa4"],
            "curriculum.min_fraction": 0.25,
            "curriculum.validate_every": 50,
            "curriculum.promote_at": [0.98, 0.98, "never"],
            "curriculum.give_up_below": [0, 0, 0.9],
            "train.bptt": 4,
            "train.memory_lr": 3e-3,
            "train.warmup": 0.3,
            "train.decay_to": 0.5,
            "dist.timeout": "1h",
            "dist.shard_optimizer": True,
            "dist.link_gb_per_s": 1,
            "checkpoint.every": 1,
            "checkpoint.keep": 1,
            "eval.batch": 1,
            "eval.prompt": "plain",
        }
        | SYMBOL_KEYS
        | NEEDLE_KEYS
        | CHAIN_KEYS
        | ARMT_KEYS
        | CAMELOT_KEYS,
    ),
    "none": (
        {
            "model.memory.kind": "none",
            "data.tasks": "copy,reverse,quadratic,manyshot",
            "train.lr": "auto",
        }
        | LONG_SEGMENTS,
        {"model.memory.mask": "blocks", "train.lr": 1e-3, "data.held_out": 0.3, "data.pairs": 2}
        | STATELESS_KEYS
        | RMT_KEYS
        | STORY_KEYS
        | CONTEXT_KEYS
        | PAIR_KEYS,
    ),
    "xl": (
        {"model.memory.kind": "xl", "data.tasks": "text", "train.decay_to": 1},
        {"model.memory.layers": 1, "train.decay": 1}
        | STATELESS_KEYS
        | STORY_KEYS
        | CONTEXT_KEYS
        | SYMBOL_KEYS,
    ),
    "camelot": (
        {"model.memory.kind": "camelot", "data.tasks": "retrieval"},
        {"data.symbols": 3} | STATELESS_KEYS | ARMT_KEYS | RMT_KEYS | PAIR_KEYS,
    ),
    "armt": (
        {"model.memory.kind": "armt", "data.tasks": "remember,rewrite"},
        {"data.symbols": 3, "data.held_out": 0.3}
        | RMT_KEYS
        | CAMELOT_KEYS
        | STORY_KEYS
        | CONTEXT_KEYS,
    ),
    "titans": (
        {"model.memory.kind": "titans", "data.tasks": "passkey,variables"} | LONG_SEGMENTS,
        {"model.memory.tokens": 5, "data.held_out": 0.3}
        | ARMT_KEYS
        | RMT_KEYS
        | STORY_KEYS
        | SYMBOL_KEYS
        | NEEDLE_KEYS,
    ),
    "deltanet": (
        {"model.memory.kind": "gated_deltanet", "data.tasks": "multikey"} | LONG_SEGMENTS,
        {"model.memory.tokens": 5} | ARMT_KEYS | CAMELOT_KEYS | STORY_KEYS | CHAIN_KEYS,
    ),
    "prefix": (
        {"model.memory.kind": "memory_transformer", "data.tasks": "qa1"},
        {"train.bptt": 1, "model.memory.layers": 1} | RMT_KEYS,
    ),
    "single": (
        {"model.memory.kind": "gated_rmt", "curriculum.segments": 1, "model.segment": "auto"},
        {
            "model.segment": 512,
            "curriculum.min_fraction": 1,
            "curriculum.from_best": True,
            "train.restart_optimizer": True,
            "train.bptt": 1,
        }
        | RMT_KEYS,
    ),
    "adapter": (
        {f"model.{key}": "auto" for key in ["arch", "layers", "width", "heads"]}
        | {"model.pretrained": str(BACKBONE), "model.tuning.kind": "adapter"}
        | {"train.optimizer": "adamw", "model.segment": 32, "curriculum.segments": [4]},
        {"model.tuning.alpha": 3, "data.vocabulary": 300},
    ),
}


@pytest.fixture(scope="module")
def equivalent_log(baton):
    cases = {}
    for name, (config, changes) in EQUIVALENT_CONFIGS.items():
        cases[name] = {"curriculum.steps": 3} | config
        cases[f"{name}.changed"] = cases[name] | changes
    sweep = {"evaluate": {"lengths": 400, "samples": 1}}
    return cases, run_sweep(baton, "equivalent", {"case": cases}, sweep=sweep).stderr


@pytest.mark.parametrize("name", EQUIVALENT_CONFIGS)
def test_keys_without_effect_are_trained_once(baton, equivalent_log, name):
    cases, log = equivalent_log
    trial, changed = (find_trial(baton, "equivalent", case) for case in (name, f"{name}.changed"))
    [note] = [line for line in log.splitlines() if line.endswith(f", trials/{changed.name}")]
    assert "trained once" in note and all(key in note for key in EQUIVALENT_CONFIGS[name][1])
    assert count_copied_steps(baton, changed, trial) == len(baton.read_metrics(trial))
    settings = [f"{key}={json.dumps(value)}" for key, value in cases[f"{name}.changed"].items()]
    assert_equals_separate_run(baton, changed, "tiny.yaml", *settings)


def test_keys_with_an_effect_are_trained_separately(baton):
    window = {"model.memory.kind": "none", "model.memory.window": True}
    changes = [{}, window, window | {"train.bptt": 1}, {"train.bptt": 3}]
    changes += [
        {key: value}
        for key, value in (
            STORY_KEYS
            | CONTEXT_KEYS
            | RMT_KEYS
            | {"model.memory.tokens": 5, "train.memory_lr": 0.1, "train.decay_to": 0.5}
            | {"curriculum.mixed": False, "curriculum.min_fraction": 0.3, "eval.max_answer": 1}
            | {"train.micro_batch": 1, "train.restart_optimizer": True, "data.held_out": 0.3}
        ).items()
    ]
    cases = {f"case{index}": change for index, change in enumerate(changes)}
    lines = run_sweep(baton, "distinct", {"case": cases}, "--list").stdout.splitlines()
    assert not [line for line in lines if "trained once" in line]
    # The first two stages have at most 2 segments, so a window of 3 changes only the third.
    [line] = [line for line in lines if line.startswith("trials/case3-")]
    assert ", from shared/2-stages-" in line


BRANCH_AXES = {
    "model.memory.kind": ["rmt", "armt"],
    "curriculum.segments": [[1, 2], [1, 2, 4], [1, 2, 4, 5]],
}


def test_all_trials_start_from_the_same_checkpoint(baton):
    baton.train("parent", "curriculum.segments=1,2", "device=cpu")
    shutil.copytree(baton.directory / "parent", baton.directory / "original")
    # The model's keys come from the checkpoint.
    (baton.directory / "branch.yaml").write_text(
        "data: {tasks: [qa1, qa4]}\n"
        "curriculum: {steps: 6, validate_every: 4, validate_samples: 3}\n"
        "train: {batch: 5, optimizer: muon}\neval: {max_answer: 3}"
    )

    def run_branches(*arguments, out="branches", **options):
        return run_sweep(baton, out, BRANCH_AXES, *arguments, base="branch.yaml", **options)

    listing = run_branches("--from", "parent", "--list").stdout
    assert ", from parent/best.h5" in listing and not (baton.directory / "branches").exists()
    # The parent's own curriculum has steps left unless its best step is its last.
    continued_count = 3 if read_arrays(baton.directory / "parent/best.h5")[0] < 12 else 2
    assert f"by {continued_count} trials and started anew by {6 - continued_count}" in listing
    (baton.directory / "branches").mkdir()
    (baton.directory / "branches/STOP").touch()
    run_branches("--from", "parent", code=75)
    baton.train("parent", "curriculum.segments=1,2,3", "device=cpu")
    run_branches("--from", "parent", ranks=2)
    trials = sorted((baton.directory / "branches/trials").iterdir())
    assert len(trials) == 6 and all(trial.name in listing for trial in trials)
    for kind, segments in [("rmt", "1,2"), ("rmt", "1,2,4,5"), ("armt", "1,2,4")]:
        trial = find_trial(baton, "branches", f"{kind}-{segments.replace(',', '-')}")
        settings = [f"model.memory.kind={kind}", f"curriculum.segments={segments}"]
        assert_equals_separate_run(baton, trial, "branch.yaml", *settings, "--from", "original")
    continued = [find_trial(baton, "branches", f"rmt-{name}") for name in ["1-2-4", "1-2-4-5"]]
    assert count_copied_steps(baton, *continued) == len(baton.read_metrics(continued[0]))

    assert (
        "started without --weights-only"
        in run_branches("--from", "parent", "--weights-only", code=2).stderr
    )
    (baton.directory / "parent").rename(baton.directory / "longer")
    assert "other weights than those of longer" in run_branches("--from", "longer", code=2).stderr
    # A moved sweep evaluates a trial again, which resumes its run.
    (baton.directory / "branches").rename(baton.directory / "moved")
    next((baton.directory / "moved").glob("trials/*/result.json")).unlink()
    assert run_branches("--from", "parent", out="moved").stderr.count("starts on rank") == 1
    assert "starts on rank" not in run_branches(out="moved").stderr
    shutil.rmtree(baton.directory / "moved/source")
    assert "name the original with --from" in run_branches(out="moved", code=2).stderr
    assert "other weights" in run_branches("--from", "longer", out="moved", code=2).stderr
    assert "starts on rank" not in run_branches("--from", "original", out="moved").stderr


def test_a_source_with_a_frozen_backbone_may_be_deleted(baton):
    (baton.directory / "lora.yaml").write_text(
        f"model: {{pretrained: {BACKBONE}, segment: 32, "
        "memory: {tokens: 1}, tuning: {kind: lora}}\n"
        "curriculum: {segments: 4, steps: 2, validate_samples: 2}\n"
        "train: {batch: 2}\neval: {max_answer: 3}"
    )
    baton("train", "lora.yaml", "device=cpu", "--out", "lora")
    # Only the checkpoint's rank and alpha keep its LoRA weights, and with them its step.
    tunings = {"model.tuning.rank": [8, 2], "model.tuning.alpha": [32, 3]}
    arguments = ["curriculum.segments=4,5", "--from", "lora", "--list"]
    listing = run_sweep(baton, "tunings", tunings, *arguments, base="lora.yaml").stdout
    assert "continued by 1 trial and started anew by 3" in listing
    steps = {"curriculum.steps": [3]}
    source = ["--from", "lora", "--weights-only"]
    run_sweep(baton, "frozen", steps, *source, base="lora.yaml")
    (baton.directory / "lora").rename(baton.directory / "hidden")
    run_sweep(baton, "frozen", {"curriculum.steps": [3, 4]}, base="lora.yaml")
    trial = find_trial(baton, "frozen", "4")
    assert baton.read_metric(trial, "step") == [1, 2, 3, 4]
    assert_equals_separate_run(
        baton, trial, "lora.yaml", "curriculum.steps=4", "--from", "hidden", "--weights-only"
    )
    run_sweep(baton, "plain", steps, base="lora.yaml")
    refusal = run_sweep(baton, "plain", steps, "--from", "hidden", base="lora.yaml", code=2)
    assert "started without --from" in refusal.stderr


def test_former_trials_on_other_data_are_not_copied(baton):
    (baton.directory / "former.yaml").write_text(
        "extends: tiny.yaml\nsweep: {evaluate: {lengths: 20, samples: 1}}"
    )
    for text, segments in [("The tide came in. ", "1,2"), ("The wind rose. ", "1,2,3")]:
        (baton.directory / "former.txt").write_text(text * 400)
        settings = ["data={tasks: text, text: former.txt}", f"curriculum.segments={segments}"]
        log = baton("sweep", "former.yaml", *settings, "--out", "former").stderr
    assert "starts on rank 0\n" in log
