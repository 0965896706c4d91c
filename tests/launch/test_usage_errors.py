"""A usage error gives one clear message and exit code 2, on one rank or several."""

import subprocess

import pytest
from conftest import GOLDEN

TRAIN = "train tiny.yaml --out out"


@pytest.fixture(scope="module", autouse=True)
def write_inputs(baton):
    (baton.directory / "typo.yaml").write_text("train:\n  optimiser: muon\n")
    (baton.directory / "babi").mkdir()
    story = "1 Mary went to the garden.\n2 Where is Mary?\tgarden\t1\n"
    (baton.directory / "babi/qa1_single_train.txt").write_text(story + "John went home.\n")
    (baton.directory / "short").mkdir()
    (baton.directory / "short/config.json").write_text('{"model_type": "gpt2", "n_positions": 32}')
    (baton.directory / "bad.jsonl").write_text(
        '{"input": "a", "question": "b", "target": "c"}\n{]\n'
    )
    (baton.directory / "project/checkpoints").mkdir(parents=True)
    (baton.directory / "project/config.yaml").write_text("mine: true")
    baton.train("run", "curriculum.segments=1")


def assert_usage_error(baton, command, message, ranks):
    result = baton(*command.split(), ranks=ranks, code=2)
    assert result.stderr.count("baton: ") == 1
    assert message in result.stderr
    assert result.stdout == ""
    assert not (baton.directory / "out").exists()


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train typo.yaml --out out", "typo.yaml:2: unknown key 'train.optimiser'"),
        ("train none.yaml --out out", "none.yaml"),
        (f"{TRAIN} data.tasks=qa1 data.stories=babi", "qa1_single_train.txt:3"),
        ("eval run --file bad.jsonl", "bad.jsonl:2"),
    ],
)
def test_on_any_ranks(baton, command, message, ranks):
    assert_usage_error(baton, command, message, ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_segment_too_long_for_the_backbone(baton, ranks):
    golden = GOLDEN / "rmt"
    (baton.directory / "long.yaml").write_text(f"model: {{pretrained: {golden}, segment: 33}}")
    assert_usage_error(baton, "train long.yaml --out out", "model.segment = 33 is too long", ranks)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian tiny.yaml", "trian"),
        ("train tiny.yaml", "--out"),
        (f"{TRAIN} data.noise=none", "none"),
        (f"{TRAIN} data.tasks=qa1,qa3 curriculum.segments=1", "qa3 fits no stage"),
        (f"{TRAIN} sweep.ranks=2", "only be set in the file"),
        (f"{TRAIN} model.heads=5", "multiple"),
        (f"{TRAIN} model.pretrained=short", "model.arch is llama"),
        ("train tiny.yaml --out tiny.yaml", "tiny.yaml"),
        (f"{TRAIN} model.width=65536 model.layers=999", "GiB"),
        ("train tiny.yaml --out project", "would overwrite project/config.yaml"),
        ("eval none", "none"),
        ("eval tiny.yaml", "no checkpoint"),
        ("eval run --lengths 4x", "4x"),
        ("data show run curriculum.decoys=0,0", "curriculum.decoys has 2 values"),
        ("eval run --lengths 4k:0", "after a length's colon"),
        ("eval run --lengths 4k:3,4000", "4k is given two"),
        ("eval run --tasks qa21", "qa21"),
        ("eval run model.width=64", "model.width can't be changed"),
        ("import babi --out out", "babi"),
    ],
)
def test_on_one_rank(baton, command, message):
    assert_usage_error(baton, command, message, 1)


def test_results_that_cant_be_written_are_a_failure(baton):
    with open("/dev/full", "w") as full:
        command = baton.build_command("status", baton.directory / "run")
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2 and "standard output" in result.stderr


def test_an_unset_variable_isnt_a_path(baton):
    assert "--out: it is empty" in baton.train("", code=2).stderr
    assert "--text: it is empty" in baton("eval", "run", "--text", "", code=2).stderr


def test_import_doesnt_guess_the_segment(baton):
    assert_usage_error(baton, f"import {GOLDEN / 'rmt'} --out out", "model.segment=", 1)
