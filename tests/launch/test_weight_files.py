"""A LoRA run's backbone.h5, and the memory use of streaming weights between files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
import torch
from conftest import TIMEOUT_SECONDS, requires_memory_measurement
from safetensors.torch import load_file, save_file

RELEASED_BACKBONE = Path(__file__).with_name("released") / "0.5.0/backbone"
LORA = ["model.tuning.kind=lora", "train.optimizer=adamw", "device=cpu", "data.tasks=text"]
ONE_STEP = ["curriculum.segments=1", "curriculum.steps=1"]
TEXT = ["--text", "tiny.yaml"]
# A child's ru_maxrss starts at its parent's, so a small process must start the command.
PRINT_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def make_llama_weights(directory, layer_count=2, width=32, dtype=torch.float32, seed=0):
    """Writes a Llama's config and tokenizer, and returns random weights for it."""
    directory.mkdir(exist_ok=True)
    shutil.copyfile(RELEASED_BACKBONE / "tokenizer.json", directory / "tokenizer.json")
    config = json.loads((RELEASED_BACKBONE / "config.json").read_text())
    config |= {"num_hidden_layers": layer_count, "hidden_size": width, "head_dim": width // 2}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 4 * width}
    (directory / "config.json").write_text(json.dumps(config))
    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (config["vocab_size"], width))
    shapes["model.norm"] = (width,)
    layer_shapes = {f"self_attn.{part}_proj": (width, width) for part in "qkvo"}
    layer_shapes |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (4 * width, width))
    layer_shapes |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (width,))
    layer_shapes["mlp.down_proj"] = (width, 4 * width)
    for layer in range(layer_count):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in layer_shapes.items()}
    generator = torch.Generator().manual_seed(seed)
    return {
        f"{name}.weight": (0.2 * torch.randn(shape, generator=generator)).to(dtype)
        for name, shape in shapes.items()
    }


def write_llama(directory, **options):
    weights = make_llama_weights(directory, **options)
    save_file(weights, directory / "model.safetensors")
    return weights


def train_lora(baton, run, *settings, **options):
    return baton.train(run, "model.pretrained=llama", *LORA, *settings, **options)


@pytest.fixture(scope="module")
def reference_run(baton):
    write_llama(baton.directory / "llama")
    train_lora(baton, "reference")
    return baton.directory / "reference"


@pytest.fixture
def without_pretrained(baton, reference_run):
    moved = (baton.directory / "llama").rename(baton.directory / "moved")
    yield
    shutil.rmtree(baton.directory / "llama", ignore_errors=True)
    moved.rename(baton.directory / "llama")


def copy_interrupted_run(reference_run, name):
    """Returns a copy whose newest checkpoint is that of step 16 of 18."""
    run = shutil.copytree(reference_run, reference_run.with_name(name))
    for path in ["best.h5", "checkpoints/stage-3.h5", "checkpoints/step-18.h5"]:
        (run / path).unlink()
    return run


def flip_weight_bit(path):
    with h5py.File(path) as file:
        offset = file["model/layers.1.qkv.weight"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_a_checkpoint_holds_only_what_trained(baton, reference_run):
    with (
        h5py.File(reference_run / "best.h5") as best,
        h5py.File(reference_run / "backbone.h5") as backbone,
    ):
        assert best.attrs["format_version"] == 2
        assert set(best["model"]) == set(best["optimizer"])
        assert {name.split(".")[0] for name in best["model"]} == {"tuning", "memory"}
        assert "tokenizer" not in backbone and best["tokenizer"].compression == "gzip"
        assert json.loads(best["tokenizer"][0])["model"]["vocab"]
        assert best["backbone_digest"][0] == backbone["backbone_digest"][0]
        weights = [*best["model"].values(), *backbone["model"].values()]
        weight_count = sum(weight.size for weight in weights)
    [listing] = baton.run_json("inspect", "reference")
    assert listing["weights"] == weight_count
    assert Path(listing["backbone_file"]).samefile(reference_run / "backbone.h5")
    assert "frozen backbone" in baton("inspect", "reference/backbone.h5", code=2).stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_bf16_run_keeps_the_sources_exact_values(baton, tmp_path, dtype):
    source = write_llama(tmp_path / "source", dtype=dtype)
    run = tmp_path / "run"
    baton.train(run, f"model.pretrained={tmp_path / 'source'}", *LORA, *ONE_STEP, "precision=bf16")
    with h5py.File(run / "backbone.h5") as file:
        for name, external_name in [
            ("tokens.weight", "model.embed_tokens.weight"),
            ("layers.1.mlp_out.weight", "model.layers.1.mlp.down_proj.weight"),
        ]:
            dataset = file["model"][name]
            assert dataset.id.get_type().get_size() == dtype.itemsize
            assert (dataset[:] == source[external_name].float().numpy()).all()
    baton("export", run, "--out", tmp_path / "export")
    exported = load_file(tmp_path / "export/model.safetensors")
    assert len(exported) == len(source) + 1
    assert exported["memory_cell.model.lm_head.weight"].equal(source["lm_head.weight"].float())


def test_a_saved_memory_is_accepted_in_another_precision(baton, reference_run):
    baton("ask", "reference", "precision=fp32", "--context", "tiny.yaml", "--save", "memory.h5")
    baton("ask", "reference", "precision=bf16", "--memory", "memory.h5", "Where is Mary?")


def test_a_run_and_its_branch_need_no_pretrained_files(baton, reference_run, without_pretrained):
    run = copy_interrupted_run(reference_run, "resumed")
    assert "resuming after step 16" in train_lora(baton, "resumed").stderr
    assert baton.read_files("resumed") == baton.read_files("reference")
    train_lora(baton, "branch", "--from", run / "checkpoints/step-16.h5")
    shutil.rmtree(run)
    assert baton.run_json("eval", "branch/checkpoints/step-18.h5", *TEXT) == baton.run_json(
        "eval", "reference/checkpoints/step-18.h5", *TEXT
    )


def test_a_copied_checkpoint_names_its_missing_file(baton, reference_run, tmp_path):
    (tmp_path / "copies").mkdir()
    copy = shutil.copy(reference_run / "best.h5", tmp_path / "copies")
    for command in [["eval", copy, *TEXT], ["export", copy, "--out", tmp_path / "export"]]:
        message = baton(*command, code=2).stderr
        assert f"{tmp_path}/copies/backbone.h5 is missing" in message
        assert f"{tmp_path}/backbone.h5 is missing" in message
    assert "kind: lora" in baton("inspect", copy, "--config").stdout

    backbone = Path(shutil.copy(reference_run / "backbone.h5", tmp_path))
    assert "every checksum holds" in baton("inspect", copy).stdout
    flip_weight_bit(backbone)
    assert f"{backbone} is damaged" in baton("eval", copy, *TEXT, code=2).stderr
    with h5py.File(backbone, "r+") as file:
        file["backbone_digest"][0] = b"0" * 64
    assert f"{backbone} holds a different backbone" in baton("inspect", copy, code=2).stderr


@pytest.mark.parametrize(("damage", "ranks"), [(Path.unlink, 1), (flip_weight_bit, 2)])
def test_a_resume_restores_the_backbone_file(baton, reference_run, damage, ranks):
    run = copy_interrupted_run(reference_run, f"restored-{ranks}")
    damage(run / "backbone.h5")
    log = train_lora(baton, run, ranks=ranks).stderr
    assert "restored it from llama" in log and "resuming after step 16" in log
    assert (run / "backbone.h5").read_bytes() == (reference_run / "backbone.h5").read_bytes()


def test_a_restore_ignores_the_pretrained_tokenizer(baton, reference_run, without_pretrained):
    run = copy_interrupted_run(reference_run, "other-tokenizer")
    (run / "backbone.h5").unlink()
    write_llama(baton.directory / "llama")
    tokenizer_path = baton.directory / "llama/tokenizer.json"
    tokenizer = json.loads(tokenizer_path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["e"] = vocabulary["e"], vocabulary["a"]
    tokenizer_path.write_text(json.dumps(tokenizer))
    assert "restored it from llama" in train_lora(baton, run).stderr
    assert baton.read_files(run) == baton.read_files(reference_run)


def test_a_backbone_that_cannot_be_restored_changes_no_file(
    baton, reference_run, without_pretrained
):
    run = copy_interrupted_run(reference_run, "unrestorable")
    flip_weight_bit(run / "backbone.h5")
    before = baton.read_files(run), baton.read_metrics(run)
    write_llama(baton.directory / "llama", seed=1)
    message = train_lora(baton, run, code=2).stderr
    assert "backbone.h5 is damaged" in message and "have changed" in message
    with h5py.File(reference_run / "best.h5") as file:
        assert file["backbone_digest"][0].decode() in message
    assert (baton.read_files(run), baton.read_metrics(run)) == before


def test_the_trials_of_a_sweep_share_one_backbone_file(baton, reference_run):
    (baton.directory / "sweep.yaml").write_text(
        "extends: tiny.yaml\n"
        "curriculum: {segments: [1, 2], steps: 1}\n"
        "sweep:\n"
        "  vary: {train.lr: [[1e-3, 1e-3], [1e-3, 2e-3]]}\n"
        "  seeds: [1, 2]\n"
        "  evaluate: {lengths: [0k], samples: 2}\n"
    )
    baton("sweep", "sweep.yaml", "model.pretrained=llama", *LORA, "--out", "sweep")
    paths = list(baton.directory.glob("sweep/*/*/backbone.h5"))
    assert sorted(path.parts[-3] for path in paths) == ["shared"] * 2 + ["trials"] * 4
    assert len({path.stat().st_ino for path in paths}) == 1
    # The trials' copies of the shared stage's checkpoint keep the compression.
    for path in paths:
        with h5py.File(path.with_name("checkpoints") / "stage-1.h5") as file:
            assert file["tokenizer"].compression == "gzip"


def test_a_lora_sweep_stored_without_targets_trains_nothing_again(baton, reference_run):
    (baton.directory / "legacy.yaml").write_text(
        "extends: tiny.yaml\n"
        "curriculum: {segments: 1, steps: 1}\n"
        "sweep: {vary: {train.lr: [1e-3]}, evaluate: {lengths: [0k], samples: 2}}\n"
    )
    command = ["sweep", "legacy.yaml", "model.pretrained=llama", *LORA]
    # A manifest from before model.tuning.targets gives the trial that release's other defaults.
    manifest = {"title": "", "axes": [], "trials": [], "evaluated": " 0k 2 true"}
    manifest["former_defaults"] = False
    sweep = baton.directory / "legacy"
    sweep.mkdir()
    (sweep / "sweep.json").write_text(json.dumps(manifest))
    assert "starts on rank" in baton(*command, "model.tuning.targets=qkv", "--out", "legacy").stderr
    manifest["trials"] = json.loads((sweep / "sweep.json").read_text())["trials"]
    (sweep / "sweep.json").write_text(json.dumps(manifest))
    [trial] = sweep.glob("trials/*")
    config_path = trial / "config.yaml"
    assert "targets: qkv" in config_path.read_text()
    config_path.write_text(config_path.read_text().replace("targets: qkv", ""))
    for path in [trial / "best.h5", *trial.glob("checkpoints/*.h5")]:
        with h5py.File(path, "r+") as file:
            file["config"][0] = file["config"][0].replace(b"targets: qkv", b"#" * 12)

    before = baton.read_files(sweep), (sweep / "table.csv").read_text()
    # The second run reads the manifest that the first has written.
    for _ in range(2):
        assert "starts on rank" not in baton(*command, "--out", "legacy").stderr
    assert (baton.read_files(sweep), (sweep / "table.csv").read_text()) == before


def measure_peak_bytes(baton, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", PRINT_PEAK_KIB, *baton.build_command(*arguments)],
        env=baton.env,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[-1]) << 10


def save_as_views_of_one_storage(weights, path):
    flat = torch.cat([weight.flatten() for weight in weights.values()])
    parts = flat.split([weight.numel() for weight in weights.values()])
    torch.save(
        {name: part.view_as(weights[name]) for name, part in zip(weights, parts, strict=True)}, path
    )


@requires_memory_measurement
@pytest.mark.parametrize(
    ("file_name", "save_weights"),
    [("model.safetensors", save_file), ("pytorch_model.bin", save_as_views_of_one_storage)],
)
def test_import_and_export_hold_a_fraction_of_the_model(baton, tmp_path, file_name, save_weights):
    peak_bytes = {}
    # The larger model has 200 MB, and its largest matrix 8 MB.
    for width in [32, 512]:
        source, model, export = (tmp_path / f"{name}{width}" for name in ["in", "model", "out"])
        weights = make_llama_weights(source, layer_count=12, width=width)
        weights = {f"memory_cell.model.{name}": weight for name, weight in weights.items()}
        weights["memory_cell.memory"] = torch.ones(2, width)
        save_weights(weights, source / file_name)
        peak_bytes[width] = [
            measure_peak_bytes(baton, "import", source, "--out", model, "model.segment=16"),
            measure_peak_bytes(baton, "inspect", model),
            measure_peak_bytes(baton, "export", model, "--out", export),
        ]
        exported = load_file(export / "model.safetensors")
        assert exported.keys() == weights.keys()
        assert all(exported[name].equal(weight) for name, weight in weights.items())
    model_bytes = sum(weight.nbytes for weight in weights.values())
    for small, large in zip(peak_bytes[32], peak_bytes[512], strict=True):
        assert large - small < 0.35 * model_bytes, peak_bytes
    shutil.rmtree(tmp_path)
