"""Branches that change the model, and where a branch continues its source's curriculum."""

import json
import shutil
from pathlib import Path

import h5py
import numpy
import pytest
from safetensors.numpy import load_file

PRETRAINED = Path(__file__).with_name("released") / "0.5.0/backbone"
# It has no model key, so a branch takes them all from its checkpoint.
BRANCH_CONFIG = """
device: cpu
precision: fp32
data: {tasks: qa1}
curriculum: {segments: 3, steps: 4, validate_samples: 2}
train: {batch: 4, lr: 3e-3}
checkpoint: {every: 2, keep: 9}
eval: {max_answer: 2}
"""
BACKBONE = [
    "model={arch: gpt2, layers: 2, width: 16, heads: 2, segment: 32}",
    "data.vocabulary=300",
]
ARMT = "model.memory={kind: armt, tokens: 2, key_width: 4}"
# A new run that keeps its initial weights.
UNTRAINED = ["train.lr=0", "curriculum.steps=1"]


def train(baton, run, *settings, **options):
    (baton.directory / "branch.yaml").write_text(BRANCH_CONFIG)
    return baton("train", "branch.yaml", *settings, "--out", run, **options).stderr


def read_weights(baton, path):
    with h5py.File(baton.directory / path) as file:
        return {name: dataset[()] for name, dataset in file["model"].items()}


def branch_from(baton, source, run, *settings, **options):
    """Returns the source's weights, the branch's before its first step, and the log."""
    log = train(baton, run, *settings, "--from", source, **options)
    first_weights = read_weights(baton, f"{run}/checkpoints/step-0.h5")
    return read_weights(baton, f"{source}/best.h5"), first_weights, log


def list_equal_weights(first, second):
    return {
        name
        for name in first.keys() & second.keys()
        if numpy.array_equal(first[name], second[name])
    }


def select_names(weights, prefix):
    return {name for name in weights if name.startswith(prefix)}


def check_resume(baton, run, *arguments, **options):
    """Repeats the command `arguments` on a copy of `run` that was killed after step 2."""
    copy = shutil.copytree(baton.directory / run, baton.directory / f"{run}-resumed")
    for path in copy.rglob("*.h5"):
        if path.name not in ("step-0.h5", "step-2.h5", "backbone.h5"):
            path.unlink()
    assert "resuming after step 2" in train(baton, copy.name, *arguments, **options)
    assert baton.read_files(copy.name) == baton.read_files(run)


@pytest.fixture(scope="module")
def rmt(baton):
    train(baton, "rmt", *BACKBONE, "model.memory.tokens=3")
    return "rmt"


@pytest.fixture(scope="module")
def armt(baton):
    train(baton, "armt", *BACKBONE, ARMT)
    return "armt"


@pytest.fixture(scope="module")
def lora(baton):
    tuning = "model.tuning={kind: lora, rank: 2, alpha: 6}"
    train(baton, "lora", f"model.pretrained={PRETRAINED}", "model.segment=64", tuning)
    return "lora"


@pytest.mark.parametrize("ranks", [1, 2])
def test_another_kind_keeps_the_backbone_and_starts_as_a_new_run_does(baton, rmt, ranks):
    settings = ["model.memory={kind: armt, tokens: 3}", "seed=5"]
    settings += ["dist.shard_weights=true"] if ranks == 2 else []
    run = f"attached{ranks}"
    stored, weights, log = branch_from(baton, rmt, run, *settings, ranks=ranks)
    train(baton, f"new{ranks}", *BACKBONE, *settings[:2], *UNTRAINED)
    new_weights = read_weights(baton, f"new{ranks}/best.h5")

    assert list_equal_weights(stored, weights) == set(stored) - {
        "memory.initial",
        "positions.weight",
    }
    assert set(weights) == set(new_weights)
    assert select_names(weights, "memory.layers") <= list_equal_weights(weights, new_weights)
    # Memory tokens start at the scale of the token embeddings, which are the trained ones here.
    scale = stored["tokens.weight"].std() / new_weights["tokens.weight"].std()
    assert weights["memory.initial"] == pytest.approx(
        scale * new_weights["memory.initial"], rel=1e-4
    )
    # RMT has 3 rows before the text, and ARMT has none.
    assert numpy.array_equal(weights["positions.weight"], stored["positions.weight"][3:])
    assert "initialized memory.initial, memory.layers.{0-1}.gate.bias," in log
    assert "dropped memory.initial\n" in log
    assert ("sharded weights" in log) == (ranks == 2)
    assert baton.read_metric(run, "step") == [1, 2, 3, 4]
    check_resume(baton, run, *settings, "--from", rmt, ranks=ranks)


@pytest.mark.parametrize(("token_count", "segment_length"), [(5, 40), (1, 24)])
def test_another_size_keeps_the_leading_rows(baton, rmt, token_count, segment_length):
    settings = [f"model.memory.tokens={token_count}", f"model.segment={segment_length}"]
    stored, weights, log = branch_from(baton, rmt, f"tokens{token_count}", *settings)
    train(baton, f"new-tokens{token_count}", *BACKBONE, *settings, *UNTRAINED)
    new_weights = read_weights(baton, f"new-tokens{token_count}/best.h5")

    kept_count, text_count = min(token_count, 3), min(segment_length, 32)
    assert numpy.array_equal(
        weights["memory.initial"][:kept_count], stored["memory.initial"][:kept_count]
    )
    scale = stored["tokens.weight"].std() / new_weights["tokens.weight"].std()
    assert weights["memory.initial"][kept_count:] == pytest.approx(
        scale * new_weights["memory.initial"][kept_count:], rel=1e-4
    )
    expected, stored_positions = new_weights["positions.weight"], stored["positions.weight"]
    expected[:kept_count] = stored_positions[:kept_count]
    expected[token_count:][:text_count] = stored_positions[3:][:text_count]
    expected[token_count + segment_length :][:kept_count] = stored_positions[35:][:kept_count]
    assert numpy.array_equal(weights["positions.weight"], expected)
    assert f"kept {kept_count} of its 3 rows, and initialized {token_count - kept_count}" in log

    baton("export", f"tokens{token_count}", "--out", f"export{token_count}")
    config = json.loads((baton.directory / f"export{token_count}/config.json").read_text())
    assert f'"n_positions": {len(expected)}' in json.dumps(config)


def test_a_layer_of_a_memory_is_kept_or_initialized_as_a_whole(baton, armt):
    stored, weights, log = branch_from(baton, armt, "one-layer", "model.memory.layers=1")
    assert list_equal_weights(stored, weights) == set(weights)
    assert set(stored) - set(weights) == select_names(stored, "memory.layers.0") != set()
    assert "dropped memory.layers.0.gate.bias" in log and "initialized" not in log

    # The values have the same shape with any key_width.
    stored, weights, _ = branch_from(baton, armt, "wider-keys", "model.memory.key_width=6")
    assert list_equal_weights(stored, weights) == set(stored) - select_names(
        stored, "memory.layers"
    )
    assert not weights["memory.layers.1.value.weight"].any()


def test_a_memory_is_kept_when_another_joins_it(baton, rmt):
    stored, weights, _ = branch_from(baton, rmt, "joined", "model.memory.kind=rmt,titans")
    assert list_equal_weights(stored, weights) == set(stored) < set(weights)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.layers=3", "model.layers was 2 and is now 3"),
        ("model.mlp_width=32", "model.mlp_width was 64 and is now 32"),
        ("model.arch=llama", "model.arch was gpt2 and is now llama"),
        ("data.vocabulary=400", "data.vocabulary was 300 and is now 400"),
        (f"model.pretrained={PRETRAINED}", "model.pretrained was"),
    ],
)
def test_the_backbone_and_the_tokenizer_cannot_change(baton, rmt, setting, message):
    assert message in train(baton, "refused", setting, "--from", rmt, code=2)


def test_a_token_count_needs_a_kind_if_the_checkpoint_has_no_tokens(baton, rmt):
    assert "dropped memory.initial" in train(baton, "bare", "model.memory.kind=none", "--from", rmt)
    log = train(baton, "refused", "model.memory.tokens=2", "--from", "bare", code=2)
    assert "the checkpoint's none memory has no tokens; set model.memory.kind" in log


def test_a_run_that_is_no_branch_does_not_inherit_its_stored_model(baton, rmt):
    assert "model.layers was 2 and is now auto" in train(baton, rmt, code=2)


def test_a_lora_update_is_merged_for_another_tuning(baton, lora):
    stored, merged, log = branch_from(baton, lora, "full", "model.tuning.kind=full")
    assert "merged the checkpoint's LoRA update" in log and not select_names(merged, "tuning.")
    base = load_file(PRETRAINED / "model.safetensors")["model.layers.0.mlp.down_proj.weight"]
    down, up = (
        stored[f"tuning.layers.0.lora.mlp_out.{name}"].astype(float) for name in ["down", "up"]
    )
    update = 6 / 2 * up @ down
    assert abs(update).max() > 1e-3
    assert merged["layers.0.mlp_out.weight"] == pytest.approx(base + update, abs=1e-7)
    # RMT was trained with rescaling, which is not the default of full fine-tuning.
    assert "rescale: true" in (baton.directory / "full/config.yaml").read_text()

    for setting in ["model.tuning.rank=3", "model.tuning.alpha=7"]:
        _, weights, _ = branch_from(baton, lora, setting, setting)
        backbone = read_weights(baton, f"{setting}/backbone.h5")
        assert list_equal_weights(backbone | weights, merged) == set(merged)
        assert not weights["tuning.layers.0.lora.mlp_out.up"].any()
    refused = baton("export", "model.tuning.rank=3", "--format=peft", "--out=adapter", code=2)
    assert "differ from those that the adapter was trained on" in refused.stderr


def test_another_memory_keeps_the_lora_update_and_not_the_old_defaults(baton, lora):
    stored, weights, _ = branch_from(baton, lora, "lora-armt", ARMT)
    assert list_equal_weights(stored, weights) == select_names(stored, "tuning.")
    assert baton.read_files("lora-armt", "backbone.h5") == baton.read_files(lora, "backbone.h5")
    assert "rescale: false" in (baton.directory / "lora-armt/config.yaml").read_text()


def test_an_imported_model_gets_a_shorter_segment_if_its_positions_require_one(baton, rmt):
    baton("export", rmt, "--out", "exported")
    baton("import", "exported", "--out", "imported/best.h5")
    settings = ["model.memory.tokens=4", "--from", "imported/best.h5"]
    assert "model.segment was 32 and is now 30" in train(baton, "reimported", *settings)
    weights = read_weights(baton, "reimported/checkpoints/step-0.h5")
    stored = read_weights(baton, f"{rmt}/best.h5")
    assert list_equal_weights(stored, weights) == set(stored) - {"memory.initial"}
    assert "too long" in train(baton, "too-long", "model.segment=32", *settings, code=2)


def test_lora_freezes_the_trained_backbone(baton, rmt):
    settings = ["model.tuning.kind=lora", "--from", rmt]
    train(baton, "frozen", *settings, ranks=2)
    stored, backbone = read_weights(baton, "rmt/best.h5"), read_weights(baton, "frozen/backbone.h5")
    assert list_equal_weights(stored, backbone) == set(stored) - {"memory.initial"}
    check_resume(baton, "frozen", *settings, ranks=2)

    baton("export", "frozen", "--out", "frozen-export")
    baton("import", "frozen-export", "--out", "frozen.h5")
    [expected], [actual] = (
        baton.run_json("eval", model, "precision=fp32", "--text", "branch.yaml")
        for model in ["frozen", "frozen.h5"]
    )
    assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-5)
    (baton.directory / "frozen/backbone.h5").unlink()
    assert "trained from scratch" in train(baton, "frozen", *settings, code=2)


def test_a_trained_adapter_is_never_dropped(baton, lora):
    train(baton, "adapted", "model.tuning.kind=adapter", "--from", lora)
    for setting in ["model.tuning.kind=full", "model.tuning.rank=2"]:
        log = train(baton, "unadapted", setting, "--from", "adapted", code=2)
        assert "keep model.tuning.kind=adapter and model.tuning.rank=8" in log


def test_an_encoder_keeps_the_rows_of_its_remaining_classes(baton):
    for name, labels in [("old", "bcd"), ("new", "abd")]:
        records = [{"text": f"Note {n}", "label": labels[n % 3]} for n in range(60)]
        (baton.directory / f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    settings = ["data.tasks=records", "model.arch=bert"]
    train(baton, "encoder", *BACKBONE, *settings, "data.records=old.jsonl", "model.memory.tokens=1")
    settings += ["data.records=new.jsonl", "model.memory.tokens=2"]
    stored, weights, _ = branch_from(baton, "encoder", "relabelled", *settings)
    for name in ["classifier.weight", "classifier.bias"]:
        assert numpy.array_equal(weights[name][[1, 2]], stored[name][[0, 2]])
    assert weights["classifier.bias"][0] == 0
    assert "pooler.weight" in list_equal_weights(stored, weights)
    # CLS, the memory, SEP, the text and SEP.
    assert numpy.array_equal(
        numpy.delete(weights["positions.weight"], 2, 0), stored["positions.weight"]
    )


LONGER = ["curriculum={segments: [3, 4], promote_at: never}"]


def test_a_longer_curriculum_continues_from_the_finished_run(baton, rmt):
    settings = [*BACKBONE, "model.memory.tokens=3", *LONGER]
    train(baton, "long", *settings)
    shutil.copytree(baton.directory / rmt, baton.directory / "extended")
    assert "resuming after step 4" in train(baton, "extended", *settings)
    assert baton.read_metric("extended", "loss") == baton.read_metric("long", "loss")
    assert "branching after step 4" in train(baton, "continued", *LONGER, "--from", rmt)
    assert baton.read_metric("continued", "loss") == baton.read_metric("long", "loss")[4:]
    assert baton.read_files("continued", "best.h5") == baton.read_files("long", "best.h5")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seed=2", "branching after step 4 from rmt/best.h5\n"),
        ("model.mlp_width=64", "branching after step 4 from rmt/best.h5\n"),
        ("train.beta2=0.9", "branching after step 4 from rmt/best.h5\n"),
        ("train.optimizer=muon", "branching after step 4 from rmt/best.h5, with a new optimizer"),
        ("model.memory.mask=blocks", "starting the curriculum"),
        ("--weights-only", "starting the curriculum"),
    ],
)
def test_which_changes_keep_the_step_and_the_optimizer(baton, rmt, setting, message):
    assert message in train(baton, f"with-{setting}", *LONGER, setting, "--from", rmt)


def test_a_branch_of_a_finished_run_continues_from_its_best_step(baton, rmt):
    run = shutil.copytree(baton.directory / rmt, baton.directory / "early-best")
    (run / "best.h5").unlink()
    shutil.copy(run / "checkpoints/step-2.h5", run / "best.h5")
    assert "branching after step 2" in train(baton, "from-best", "--from", run)
    assert baton.read_metric("from-best", "step") == [3, 4]
    for seed in [2, 3]:
        train(baton, f"seed{seed}", f"seed={seed}", "--from", run, "--weights-only")
        assert baton.read_metric(f"seed{seed}", "step") == [1, 2, 3, 4]
    assert baton.read_metric("seed2", "loss")[0] != baton.read_metric("seed3", "loss")[0]
