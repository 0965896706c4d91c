"""The shipped configs, the benchmark and the reference page."""

import math
import re
from pathlib import Path

import pytest
from conftest import GOLDEN

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("configs/**/*.yaml"))
ONE_STEP = [
    "curriculum={steps: 1, promote_at: never, validate_samples: 1}",
    "train={batch: 1, warmup: 0, decay: 0}",
    "eval.max_answer=1",
]
# GPT-2's own size would take minutes.
SMALL = ['model.pretrained=""', "model.layers=1", "model.width=48", "data.vocabulary=400"]
SMALL += ["model.tuning.kind=full", "model.tuning.targets=all"]
# For the configs that set sizes which `SMALL` leaves.
OTHER_SIZES = {
    "configs/armt-llama-1b.yaml": ["model={arch: llama, heads: 2, segment: 32}"],
    "configs/armt-smollm2.yaml": ["model={arch: llama, heads: 2}"],
    "configs/bench/armt-8b.yaml": [
        "model={heads: 8, mlp_width: 96, vocabulary: auto, segment: 32}"
    ],
}


def has_own_training_keys(config):
    """A file with only `extends` and `sweep` trains as the file that it extends does."""
    return set(re.findall(r"^(\w+):", (ROOT / config).read_text(), re.M)) != {"extends", "sweep"}


@pytest.mark.parametrize("config", list(filter(has_own_training_keys, CONFIGS)))
def test_every_config_trains(baton, config):
    settings = [*ONE_STEP, *SMALL, *OTHER_SIZES.get(config, [])]
    baton("train", ROOT / config, *settings, "--out", config)
    losses = baton.read_metric(config, "loss")
    assert losses and all(0 < loss < 20 for loss in losses)


def test_training_starts_from_the_pretrained_weights(baton):
    golden = GOLDEN / "rmt"
    (baton.directory / "from.yaml").write_text(
        f"model: {{pretrained: {golden}, segment: 56, memory: {{tokens: 3}}}}\n"
        "curriculum: {segments: 2}\ntrain: {lr: 0}"
    )
    baton("train", "from.yaml", *ONE_STEP, "--out", "from")
    [score] = baton.run_json(
        "eval", "from", "model.segment=16", "precision=fp64", "--text", golden / "text.txt"
    )
    assert score["loss"] == pytest.approx(5.93601441592106, abs=1e-9)


@pytest.mark.parametrize("job", ["train", "eval"])
def test_bench_counts_text_tokens(baton, job):
    settings = ["curriculum.mixed=false", "data.margin=12", "data.tasks=qa1"]
    [result] = baton.run_json("bench", "tiny.yaml", *settings, "--job", job, "--steps", 2, ranks=2)
    assert 5 * (4 * 32 - 12) < result["tokens_per_s"] * result["step_s"] <= 5 * 4 * 32
    assert math.isclose(sum(result["ops"].values()), 1)
    assert "linear forward" in result["ops"]
    assert result["peak_mib"] > 0 and result["share_of_peak"] > 0


@pytest.mark.parametrize(
    "sweep", [config for config in CONFIGS if "sweep:" in (ROOT / config).read_text()]
)
def test_every_sweep_has_valid_trials(baton, sweep):
    assert baton("sweep", ROOT / sweep, "--list").stdout.count("trials/") > 1


def test_every_command_has_examples(baton):
    commands = re.findall(r"^  (\w+)  ", baton("--help").stdout.split("SUBCOMMANDS")[1], re.M)
    assert len(commands) == 16
    for command in commands:
        assert f"baton {command} " in baton(command, "--help").stdout.split("Examples:")[1]


def test_the_reference_page_lists_every_key(baton):
    assert baton("config").stdout in (ROOT / "docs/reference/config.md").read_text()


def test_the_worked_example_is_the_compiled_one():
    assert (ROOT / "model/memories/gated_rmt.h").read_text() in (
        ROOT / "docs/guides/new-memory.md"
    ).read_text()
