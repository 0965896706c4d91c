"""Stores a sweep over the memories that changed after 0.6.0, an export and saved memories.

Usage: generate_memories.py BATON DIRECTORY. Copy DIRECTORY to tests/launch/released/VERSION.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from generate import run_baton

BACKBONE = Path(__file__).resolve().parent / "0.5.0/backbone"
BASE = """
precision: fp64
model: {arch: llama, layers: 2, width: 4, heads: 1, mlp_width: 2, segment: 32}
model.memory: {tokens: 1, key_width: 2}
data: {vocabulary: 280}
curriculum: {segments: 4, mixed: false, steps: 1, validate_samples: 2}
train: {batch: 2, lr: 0.1, warmup: 0, decay: 0}
eval: {max_answer: 4}
"""
SWEEP = """
extends: base.yaml
sweep:
  vary:
    memory:
      xl: {model.memory.kind: xl}
      camelot: {model.memory.kind: camelot}
      armt: {model.memory.kind: armt, model.memory.layers: 1}
  evaluate: {lengths: [200], samples: 2}
"""
RUNS = {
    "xl": "model.memory.kind=xl",
    "camelot": "model.memory.kind=camelot",
    "armt": "model.memory.kind=armt model.memory.layers=1",
}
BACKBONE_MEMORIES = {
    "xl": "model.segment=16 precision=fp64 model.memory.kind=xl",
    "camelot": "model.segment=16 precision=fp64 model.memory.kind=camelot model.memory.slots=8",
}


def describe_model(name: str, model: str | Path, settings: list[str]) -> dict:
    """Returns the loss on plain.txt and the answer about it, and saves its memory as NAME.h5."""
    score = json.loads(run_baton("eval", model, *settings, "--text", "plain.txt", "--json"))
    question = ["--context", "plain.txt", "--save", f"{name}.h5", "Where is Mary?", "--json"]
    reply = json.loads(run_baton("ask", model, *settings, "eval.max_answer=4", *question))
    return {"text_loss": score["loss"], "answer": reply["answer"]}


def compute_resumed_losses(run: Path, settings: str) -> list[float]:
    shutil.copytree(run, "resumed")
    run_baton("train", "base.yaml", *settings.split(), "curriculum.steps=3", "--out", "resumed")
    lines = map(json.loads, Path("resumed/metrics.jsonl").read_text().splitlines())
    shutil.rmtree("resumed")
    return [line["loss"] for line in lines if line["kind"] == "train"]


def finalize_directory(expected: dict) -> None:
    """Deletes the files that no test reads, and writes expected.json."""
    for pattern in ["train.log", "events.out.*", "stage-*.h5", "rank-*.log", "*.py", "*.md"]:
        for file in Path().rglob(pattern):
            file.unlink()
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main() -> None:
    Path(sys.argv[2]).mkdir(parents=True)
    os.chdir(sys.argv[2])
    Path("base.yaml").write_text(BASE.lstrip())
    Path("sweep.yaml").write_text(SWEEP.lstrip())
    Path("plain.txt").write_text("Mary rowed to the lock. The keeper was asleep. " * 4)
    run_baton("sweep", "sweep.yaml", "--out", "sweep")
    expected = {}
    for kind, settings in RUNS.items():
        [run] = Path("sweep/trials").glob(f"{kind}-*")
        expected[kind] = describe_model(kind, run / "best.h5", []) | {
            "run": str(run),
            "settings": settings,
            "losses": compute_resumed_losses(run, settings),
        }
    Path("camelot.h5").unlink()  # It has 10,000 slots.
    run_baton("export", expected["xl"]["run"], "--out", "export")
    for kind, settings in BACKBONE_MEMORIES.items():
        name = f"backbone-{kind}"
        expected[name] = describe_model(name, BACKBONE, settings.split()) | {"settings": settings}
    finalize_directory(expected)


if __name__ == "__main__":
    main()
