"""Stores small runs, a sweep and a saved memory as one release of Baton writes them.

Usage: generate.py BATON DIRECTORY. Checkpoints record DIRECTORY's absolute path, so generate in a
neutral one, and copy it to tests/launch/released/VERSION. It needs transformers.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
import transformers

BASE = """
precision: fp64
model: {arch: llama, layers: 1, width: 8, heads: 1, mlp_width: 4, segment: 64, memory: {tokens: 1}}
data: {vocabulary: 280}
curriculum: {segments: [2, 3], steps: 3, validate_samples: 2}
train: {batch: 2}
checkpoint: {every: 2, keep: 9}
"""
SWEEP = """
extends: base.yaml
curriculum: {steps: 1}
eval: {max_answer: 4}
sweep: {vary: {train.lr: [[1e-3, 1e-3], [1e-3, 2e-3]]}, evaluate: {lengths: [200], samples: 2}}
"""
# Each depends on a default or a rule for reading files that has since changed.
RUNS = {
    "files": "data.tasks=qa1,text,records data.noise=books data.text=text.txt data.records=records",
    "lora": "model.pretrained=backbone model.tuning.kind=lora model.tuning.rank=1",
}
STORED_STEP = 2


def write_inputs():
    lines = [f"the barge {n} left at dawn. it was late<|endoftext|>again.\r\n" for n in range(60)]
    files = {
        "base.yaml": BASE.lstrip(),
        "sweep.yaml": SWEEP.lstrip(),
        "text.txt": "".join(lines),
        "books/LICENSE.txt": "Anyone may copy these lines.",
        "books/part/corpus_test.txt": "".join(lines[:9]),
        "books/part/corpus_train.txt": "".join(lines[9:30]),
        "books/part/other.txt": "".join(lines[30:]),
    }
    for split, numbers in [("train", range(12)), ("test", range(12, 15))]:
        records = [{"prompt": f"Lock {n}?", "completion": " open<|endoftext|>"} for n in numbers]
        files[f"records/{split}.jsonl"] = "".join(json.dumps(record) + "\n" for record in records)
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())


def run_baton(*arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [sys.argv[1], *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout


def write_backbone():
    """A random Llama with the tokenizer of the run `files`."""
    run_baton("export", "files", "--out", "backbone")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.LlamaConfig(
        vocab_size=280, num_hidden_layers=1, eos_token_id=None, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained("backbone")
    Path("backbone/generation_config.json").unlink()


def rewind_run(run):
    """Leaves what a job that was killed after STORED_STEP would, and returns all its losses."""
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(lines[:STORED_STEP]))
    for file in run.rglob("*.h5"):
        if file.name != f"step-{STORED_STEP}.h5":
            file.unlink()
    return [line["loss"] for line in map(json.loads, lines) if line["kind"] == "train"]


def main():
    Path(sys.argv[2]).mkdir(parents=True)
    os.chdir(sys.argv[2])
    write_inputs()
    Path("plain.txt").write_text("Mary rowed to the lock. The keeper was asleep. " * 9)
    expected = {}
    for run, settings in RUNS.items():
        if run == "lora":
            write_backbone()
        run_baton("train", "base.yaml", *settings.split(), "--out", run)
        losses = rewind_run(Path(run))
        score = json.loads(run_baton("eval", run, "--text", "plain.txt", "--json"))
        expected[run] = {"settings": settings, "losses": losses, "text_loss": score["loss"]}
    question = ["--context", "plain.txt", "--save", "memory.h5", "Where is Mary?", "--json"]
    expected["answer"] = json.loads(run_baton("ask", "files", *question))["answer"]
    run_baton("sweep", "sweep.yaml", "--out", "sweep")
    for pattern in ["train.log", "events.out.*", "stage-*.h5", "step-1.h5"]:
        for file in Path().rglob(pattern):
            if "shared" not in file.parts or file.suffix != ".h5" or "stage" in file.name:
                file.unlink()
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
