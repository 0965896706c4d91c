"""Stores a sweep over a corpus of short documents and over records, with joined documents.

Usage: generate_data.py BATON DIRECTORY. Checkpoints record DIRECTORY's absolute path, so generate
in a neutral one, and copy it to tests/launch/released/VERSION/data.
"""

import json
import os
import sys
from pathlib import Path

from generate import run_baton
from generate_memories import BASE, compute_resumed_losses, finalize_directory

SWEEP = """
extends: base.yaml
data: {text: documents, records: records.jsonl}
sweep: {vary: {data.tasks: [text, records]}, evaluate: {samples: 2}}
"""
RUNS = {"text": "data.text=documents", "records": "data.records=records.jsonl"}


def write_json_lines(path, records):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def main():
    Path(sys.argv[2]).mkdir(parents=True)
    os.chdir(sys.argv[2])
    Path("base.yaml").write_text(BASE.lstrip())
    Path("sweep.yaml").write_text(SWEEP.lstrip())
    # The files overlap, and some records repeat.
    for index, name in enumerate("abc"):
        numbers = range(25 * index, 25 * index + 30)
        texts = [f"Barge {n} left at dawn. " * (1 + n % 4) for n in numbers]
        write_json_lines(f"documents/{name}.jsonl", [{"text": text} for text in texts])
    records = [{"prompt": f"Lock {n % 50}?", "completion": " open" * (n % 3)} for n in range(70)]
    write_json_lines("records.jsonl", records)
    run_baton("sweep", "sweep.yaml", "--out", "sweep")
    expected = {}
    for task, settings in RUNS.items():
        [run] = Path("sweep/trials").glob(f"{task}-*")
        losses = compute_resumed_losses(run, settings)
        expected[task] = {"run": str(run), "settings": settings, "losses": losses}
    finalize_directory(expected)


if __name__ == "__main__":
    main()
