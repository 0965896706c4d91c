"""launch/compare, its PyTorch peers, and the jobs of `baton bench` that only it uses."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from conftest import GOLDEN, ROOT
from safetensors.torch import load_file

sys.path[:0] = [str(ROOT / "launch"), str(ROOT / "tests/yardstick")]
import armt_torch  # noqa: E402
import rmt_torch  # noqa: E402
from compare_jobs import FULL_SHAPE_KEYS, GROUPS, JOBS, RATIOS  # noqa: E402
from lora import add_lora, add_peft_lora  # noqa: E402
from recurrent import make_sample_lengths  # noqa: E402
from workload import make_backbone  # noqa: E402

TINY_ARGUMENTS = ["--shape", "2,16,2,2,24,50,8,2,4", "--segments", "3", "--batch", "3"]
# Logs its arguments. A peer with --graphs hangs, and one with --compile is the fastest.
STUB = """#!/bin/sh
echo "$*" >>"$0.calls"
case "$*" in
  *--graphs*) exec sleep 60 ;;
  bench*kind=armt*) speed=800 ;;
  bench*) speed=1000 ;;
  *--compile*) speed=500 ;;
  *) speed=100 ;;
esac
echo '{"tokens_per_s": '$speed', "peak_mib": 1, "precision": "fp8", "share_of_peak": 0.5}'
"""


def flatten_values(node, prefix=""):
    if not isinstance(node, dict):
        return {prefix.removesuffix("."): node}
    return dict(
        item for key in node for item in flatten_values(node[key], f"{prefix}{key}.").items()
    )


def read_config_values(path):
    values = flatten_values(yaml.safe_load(path.read_text()))
    parent = values.pop("extends", None)
    return (read_config_values(path.with_name(parent)) if parent else {}) | values


def import_peer(job):
    return importlib.import_module(Path(job.get_peer_script()).stem)


@pytest.mark.parametrize("name", JOBS)
def test_every_peer_variant_has_the_sizes_that_baton_has(name):
    job = JOBS[name]
    config, *settings = job.get_baton_arguments()
    values = read_config_values(Path(config))
    values |= yaml.safe_load("\n".join(s.replace("=", ": ") for s in settings if "=" in s))
    defaults = {"key_heads": values["model.heads"], "mlp_width": 4 * values["model.width"]}
    expected_shape = [values.get(f"model.{key}", defaults.get(key)) for key in FULL_SHAPE_KEYS]
    key_count = len(FULL_SHAPE_KEYS) - (job.memory != "armt")
    for flags in job.list_peer_variants(compiles=True, is_gpu=True).values():
        args = import_peer(job).parse_arguments(job.get_peer_arguments() + flags)
        assert list(args.shape[:key_count]) == expected_shape[:key_count]
        assert (args.arch, args.batch) == (values["model.arch"], values["train.batch"])
        if job.kind == "generate":
            assert args.new_tokens == values["eval.max_answer"]
            continue
        assert args.segments == values["curriculum.segments"]
        assert (args.mixed, args.text) == (values["curriculum.mixed"], "data.tasks" in values)
        assert args.lora == values.get("model.tuning.rank")
        assert args.peft == (values.get("model.tuning.targets") == "all")
        assert getattr(args, "dropout", 0) == values.get("model.dropout", 0)


def test_baton_accepts_the_arguments_of_every_job(baton):
    """--trace is checked after the options and settings, and before anything slow."""
    jobs = [*JOBS.values(), *(ratio.numerator for ratio in RATIOS.values())]
    # One run for each combination of options and keys.
    for job in {
        re.sub(r"\d+|\S+\.yaml", "", " ".join(j.get_baton_arguments()) + str(j.settings)): j
        for j in jobs
    }.values():
        arguments = [*job.get_baton_arguments(), *job.settings, "--trace", "missing/step.json"]
        assert re.search(
            "--trace(: cannot write| requires)", baton("bench", *arguments, code=2).stderr
        )
    assert all(name in JOBS or name in RATIOS for group in GROUPS.values() for name in group)


def test_bench_generates_a_fixed_token_count_with_lora_on_random_weights(baton):
    """The 40 new tokens cross a segment boundary."""
    settings = ["eval.max_answer=40", "model.tuning.kind=lora", "train.optimizer=adamw"]
    [result] = baton.run_json("bench", "tiny.yaml", *settings, "--job=generate", "--steps=1")
    assert result["tokens_per_s"] * result["step_s"] == pytest.approx(5 * 40)
    assert result["warmup_s"] > 0
    log = baton("bench", "tiny.yaml", "model.arch=bert", "--job=generate", code=2).stderr
    assert "requires a decoder" in log


@pytest.mark.parametrize(
    "name",
    [
        "gpt2-recipe",
        "small-eval",
        "small-lora",
        "llama-360m-peft",
        "armt-1b-lora",
        "armt-1b-read",
        "odd-generate",
    ],
)
def test_peer_runs_at_a_tiny_size(name, capsys):
    job = JOBS[name]
    arguments = job.get_peer_arguments() + job.list_peer_variants(False, False)["plain"]
    arguments += [
        *TINY_ARGUMENTS,
        "--steps",
        "1",
        *["--new-tokens", "4"] * (job.kind == "generate"),
    ]
    import_peer(job).run_benchmark(import_peer(job).parse_arguments(arguments))
    result = json.loads(capsys.readouterr().out)
    expected_count = 3 * 4 if job.kind == "generate" else (6 if job.uses_recipe else 9) * 8
    assert result["tokens_per_s"] * result["step_s"] == pytest.approx(expected_count)


@pytest.mark.parametrize(
    ("kind", "peer", "model_class"),
    [("rmt", rmt_torch, rmt_torch.Rmt), ("armt", armt_torch, armt_torch.Armt)],
)
def test_peer_gives_the_authors_loss(kind, peer, model_class):
    args = peer.parse_arguments(["--shape", "2,32,4,4,128,257,16,3,8", "--arch", "gpt2"])
    config = transformers.GPT2Config.from_pretrained(GOLDEN / kind, attn_implementation="causal")
    model = model_class(transformers.GPT2LMHeadModel(config), args).double().eval()
    modules = {"q": "query", "k": "key", "v": "value", "b": "gate"}
    weights = {}
    for name, weight in load_file(GOLDEN / kind / "model.safetensors").items():
        name = re.sub(r".*h\.(\d)\.W_m(.)", lambda m: f"associations.{m[1]}.{modules[m[2]]}", name)
        name = name.replace("memory_cell.model", "backbone").replace(".layer.", ".")
        weights[name.removeprefix("memory_cell.")] = weight
    assert model.load_state_dict(weights, strict=False).missing_keys == ["backbone.lm_head.weight"]
    ids = load_file(GOLDEN / kind / "expected.safetensors")["ids"].long()
    expected = json.loads((GOLDEN / kind / "expected.json").read_text())["loss"]
    assert model.compute_loss(ids[None], [len(ids)], True).item() == pytest.approx(
        expected, abs=1e-9
    )


@pytest.mark.parametrize("is_text", [False, True])
def test_tuned_rmt_gives_the_published_loss_on_mixed_lengths(is_text):
    args = rmt_torch.parse_arguments([*TINY_ARGUMENTS, "--mixed"])
    model, lengths = rmt_torch.Rmt(make_backbone(args, "sdpa"), args), make_sample_lengths(args)
    ids = torch.randint(50, (3, 24))
    assert lengths == [24, 16, 8]
    expected = model.compute_published_loss(ids, lengths, is_text).item()
    assert model.compute_loss(ids, lengths, is_text).item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("arch", ["gpt2", "llama"])
def test_lora_trains_one_down_and_one_qkv_up_projection_per_layer(arch):
    backbone = make_backbone(rmt_torch.parse_arguments([*TINY_ARGUMENTS, "--arch", arch]))
    add_lora(backbone, 5)
    assert backbone.num_parameters(only_trainable=True) == 2 * 5 * (16 + 3 * 16)


@pytest.mark.parametrize(
    ("arch", "feature_count"),
    [("gpt2", (16 + 48) + (16 + 16) + 2 * (16 + 24)), ("llama", 4 * (16 + 16) + 3 * (16 + 24))],
)
def test_peft_trains_two_matrices_for_each_linear_layer_of_a_block(arch, feature_count):
    backbone = make_backbone(rmt_torch.parse_arguments([*TINY_ARGUMENTS, "--arch", arch]))
    add_peft_lora(backbone, 5)
    assert backbone.num_parameters(only_trainable=True) == 2 * 5 * feature_count


def run_compare(directory, *arguments):
    """Returns the standard output and error, and the arguments of each process that it started."""
    stub = directory / "stub"
    stub.write_text(STUB)
    stub.chmod(0o755)
    command = [sys.executable, ROOT / "launch/compare", "--baton", stub, "--python", stub]
    command += ["--device=cuda", "--compile", "--tuned-only", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    return result.stdout, result.stderr, (directory / "stub.calls").read_text().splitlines()


def test_compare_picks_the_fastest_peer_and_names_one_that_timed_out(tmp_path):
    jobs = ["small-train", "armt-small-train-over-rmt"]
    output, log, calls = run_compare(tmp_path, "--peer-timeout=1", *jobs)
    assert "| 1,000 | 50% | 500 | 2.00x | - | - | 1.00x | compile | graphs |" in output
    assert "| ARMT's time over RMT's | 1,000 | 800 | 1.25x |" in output
    assert "small-train, graphs: timed out" in log
    assert "--dtype bf16" in calls[1]


def test_compare_times_baton_first_and_stops_at_the_deadline(tmp_path):
    output, _, calls = run_compare(tmp_path, "--deadline=2", "small-train", "small-eval")
    assert [call.startswith("bench") for call in calls] == [True, True, False]
    assert output.count("| graphs, plain, compile |") == 2


def test_precompiling_runs_each_distinct_expected_best_peer_once(tmp_path):
    _, _, calls = run_compare(tmp_path, "--precompile", "armt-1b-text", "armt-1b-text-fp8")
    assert len(calls) == 1 and calls[0].endswith("--compile --per-layer --precompile")
