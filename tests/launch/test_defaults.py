"""Defaults work, and commands take what users type."""

import json
import os
import re
import signal
from pathlib import Path

import h5py
import pytest
import yaml
from conftest import GOLDEN, Job

SHORT = "curriculum={segments: 2, steps: 1}"


@pytest.fixture(scope="module")
def run(baton):
    baton.train("run", SHORT)
    return "run"


def test_settings_alone_are_a_config_that_pyyaml_reads(baton):
    baton.env["HOME"] = str(baton.directory / "home")
    settings = ["train.lr=1e-5", "model={layers: 1, width: 8, segment: 32}", "train.batch=1"]
    baton("train", *settings, SHORT, "curriculum.validate_samples=1", "--out=~/x")
    config = yaml.safe_load((baton.directory / "home/x/config.yaml").read_text())
    assert config["train"]["lr"] == 1e-5 and not (baton.directory / "~").exists()


def test_a_dangling_symlink_is_preserved(baton, run):
    (baton.directory / "runs").symlink_to("/not/mounted")
    for command in [
        ["train", "tiny.yaml", "--out", "runs/a"],
        ["export", run, "--out", "runs"],
        ["report", run, "--length=0k", "--out", "runs"],
        ["ask", run, "--context", "tiny.yaml", "--save", "runs"],
    ]:
        assert "link to /not/mounted, which is missing" in baton(*command, code=2).stderr
        assert os.readlink(baton.directory / "runs") == "/not/mounted"


def test_user_files_in_a_run_directory_are_preserved(baton):
    files = {
        "stop": "#!/bin/sh\n",
        ".claim-form": "",
        "m.h5.0123abcd.tmp": "",
        "STOP": "Ask Sam first.",
    }
    (baton.directory / "busy").mkdir()
    for name, text in files.items():
        (baton.directory / "busy" / name).write_text(text)
    baton.train("busy", SHORT, code=75)
    baton.train("busy", SHORT)
    files["STOP.old1"] = files.pop("STOP")
    assert {name: (baton.directory / "busy" / name).read_text() for name in files} == files


def test_a_branch_resumes_under_another_spelling_of_its_source(baton, run):
    (baton.directory / "link").symlink_to(run)
    for source in [run, f"./{run}/", baton.directory / run / "best.h5", "link"]:
        baton.train("branch", SHORT, "--from", source)
    refused = baton.train("branch", SHORT, "--from", f"{run}/checkpoints/stage-1.h5", code=2)
    assert "didn't branch from" in refused.stderr


def test_a_killed_data_export_runs_again(baton, run):
    command = [
        "data",
        "export",
        run,
        "--tasks=qa1",
        "--lengths=1k,300k",
        "--samples=30",
        "--out=long",
    ]
    directory = baton.directory / "long"
    with Job(baton.build_command(*command), directory, baton.env) as job:
        assert job.wait_until(lambda: any(directory.glob("*/qa1-300k*.tmp")))
        job.send_signal(signal.SIGKILL)
    baton(*command)
    assert sorted(os.listdir(directory)) == ["qa1-1k.jsonl", "qa1-300k.jsonl"]
    assert "exists already" in baton(*command, code=2).stderr


def test_ask_prompts_a_model_as_it_was_trained(baton):
    def ask(run, document, *settings):
        return baton.run_json(
            "ask", run, "--context=-", "Where is Mary?", *settings, stdin=document
        )[0]

    steps = "curriculum={segments: 3, steps: 40}"
    document = "Mary went to the garden. " * 9
    baton.train("text", steps, "data.tasks=text")
    plain = ask("text", document, "eval.prompt=plain")
    assert ask("text", document) == plain != ask("text", document, "eval.prompt=marked")
    baton.train("first", SHORT, "data.question_first=true", "train.lr=0", "eval.max_answer=12")
    explicit_answer = ask("first", "Where is Mary? " + document, "data.question_first=false")
    assert ask("first", document) == explicit_answer == ask("first", "Where is Mary? " + document)
    assert "question before" in baton("ask", "first", "--context=-", "--save=m.h5", code=2).stderr


def test_a_frozen_backbone_gets_its_own_defaults(baton):
    backbone = Path(__file__).with_name("released") / "0.5.0/backbone"
    frozen = [f"model.pretrained={backbone}", "model.tuning.kind=lora", "train.batch=1"]
    frozen += ["model={segment: 56, memory: {tokens: 3}}", SHORT, "curriculum.validate_samples=1"]
    baton("train", *frozen, "train.decay=0", "--out", "lora")
    assert baton.read_metric("lora", "lr") == [1e-3]
    assert "rescale: true" in (baton.directory / "lora/config.yaml").read_text()
    refused = baton("train", *frozen, "train.optimizer=muon", "--out", "muon", code=2)
    assert "set train.optimizer=adamw" in refused.stderr


def test_a_memory_that_was_trained_without_rescaling_stays_so(baton):
    model = f"model={{pretrained: {GOLDEN / 'rmt'}, segment: 56, memory: {{tokens: 3}}}}"
    baton("train", model, "model.tuning.kind=lora", SHORT, "train.batch=1", "--out", "authors")
    assert "rescale: false" in (baton.directory / "authors/config.yaml").read_text()


def test_an_overflow_through_many_segments_names_bptt(baton, run):
    source = baton.directory / "amplifying.h5"
    source.write_bytes((baton.directory / run / "best.h5").read_bytes())
    # The norms keep the activations finite, while each segment multiplies the gradient.
    with h5py.File(source, "r+") as file:
        for name, weight in file["model"].items():
            if name.endswith(("qkv.weight", "mlp_in.weight")):
                weight[...] = weight[...] * 8
    settings = ["curriculum={segments: 200, mixed: false, steps: 20}", "train={lr: 0, batch: 1}"]
    message = baton.train("overflow", *settings, "--from", source, code=2).stderr.splitlines()[-1]
    assert "set train.bptt" in message and "train.lr" not in message


def test_overlap_with_training_is_counted_from_the_stories(baton, run, shared):
    settings = [f"data.stories={shared('data/babi')}", "--lengths=0k", "--samples=1"]
    log = baton("eval", run, *settings, "--tasks=qa4,qa17,qa20").stderr
    counts = re.findall(r"(qa\d+): (\d+) of its 1000 test items", log)
    assert counts == [("qa4", "741"), ("qa17", "152"), ("qa20", "203")]


def test_the_last_stage_runs_to_its_end(baton):
    records = [{"prompt": f"Gate {n}?", "completion": "a"} for n in range(200)]
    (baton.directory / "easy.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    job = ["train", "data.records=easy.jsonl", "model={layers: 1, width: 16, segment: 16}"]
    job += ["curriculum={segments: [1, 2], validate_every: 20}", "train={batch: 4, lr: 1e-2}"]
    baton(*job, "curriculum.steps=[5000, 160]", "--out", "easy")
    learning_rates = [line["lr"] for line in baton.read_metrics("easy") if line["stage"] == 2]
    assert len(baton.read_metric("easy", "lr")) < 300
    assert (len(learning_rates), max(learning_rates), learning_rates[-1]) == (
        160,
        1e-2,
        pytest.approx(1e-3),
    )
    baton(*job, "curriculum.steps=[5000, 165]", "--out", "easy")
    assert baton.read_metric("easy", "stage").count(2) == 165
