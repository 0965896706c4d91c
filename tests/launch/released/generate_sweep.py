"""Stores a sweep on the test split with separate documents, whose results have every old metric.

Usage: generate_sweep.py BATON DIRECTORY. Checkpoints record DIRECTORY's absolute path, so generate
in a neutral one, and copy it to tests/launch/released/VERSION/documents.
"""

import os
import sys
from pathlib import Path

from generate import run_baton
from generate_data import write_json_lines
from generate_memories import BASE, finalize_directory

SWEEP = """
extends: base.yaml
data: {text: documents, tasks: [text, reverse]}
sweep: {evaluate: {lengths: [8, "20:3"], samples: 2, split: test}}
"""


def main() -> None:
    Path(sys.argv[2]).mkdir(parents=True)
    os.chdir(sys.argv[2])
    Path("base.yaml").write_text(BASE.lstrip())
    Path("sweep.yaml").write_text(SWEEP.lstrip())
    for split, numbers in (("train", range(30)), ("test", range(30, 35))):
        texts = [f"Barge {n} left at dawn. " * (4 + n % 4) for n in numbers]
        write_json_lines(f"documents/{split}.jsonl", [{"text": text} for text in texts])
    run_baton("sweep", "sweep.yaml", "--out", "sweep")
    finalize_directory({})


if __name__ == "__main__":
    main()
