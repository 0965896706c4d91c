"""Compares Baton's preparation of data with Python's `datasets` and `tokenizers`.

Generates one JSON Lines file of each kind and size from the books, and prints a Markdown table of
each program's times and peak memory with an empty cache and with a full one. Run it on an idle
machine. A size needs about five times that much space in --directory.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

# Arguments: the data file, tokenizer.json, the number of processes and the cache directory.
PYTHON_PROGRAM = """
import sys, datasets, tokenizers
path, tokenizer_path, process_count, cache = sys.argv[1:]
tokenizer = tokenizers.Tokenizer.from_file(tokenizer_path)
def encode_columns(batch):
    return {f"{name}_ids": [encoding.ids for encoding in
                            tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
            for name, texts in batch.items()}
dataset = datasets.load_dataset("json", data_files=path, split="train", cache_dir=cache)
dataset.map(encode_columns, batched=True, remove_columns=dataset.column_names,
            num_proc=int(process_count) if process_count != "1" else None)[0]
"""
# Baton hashes a file at every start until it has been unchanged for this long.
MIN_FILE_AGE_SECONDS = 2


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_mebibytes: float  # Of the largest process.


def write_records(path: Path, kind: str, books: list[Path], size_bytes: int) -> None:
    """Writes random excerpts with log-normal lengths: 4 kB on average for text, 1 kB otherwise."""
    text = "".join(book.read_text("utf-8-sig", errors="replace") for book in books)
    generator = random.Random(1)
    with path.open("wb") as file:
        while file.tell() < size_bytes:
            length = 40 + int(generator.lognormvariate(7.8 if kind == "text" else 6.4, 1))
            begin = generator.randrange(len(text) - 40)
            excerpt = f"{file.tell()} {text[begin : begin + length]}"
            middle = len(excerpt) * 2 // 3
            pair = {"prompt": excerpt[:middle], "completion": excerpt[middle:]}
            record = {"text": excerpt} if kind == "text" else pair
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")


def measure_command(command: list[str], environment: dict[str, str]) -> Usage:
    with tempfile.TemporaryFile("w+") as output:
        start = time.monotonic()
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.monotonic() - start
        if status != 0:
            output.seek(0)
            sys.exit(f"{command[0]} failed:\n{output.read()}")
    return Usage(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def list_programs(
    arguments: argparse.Namespace, kind: str, data_file: Path, cache: Path
) -> dict[str, tuple[list[str], dict[str, str]]]:
    """Returns the command and the environment of each program, by its description."""
    cores = str(arguments.cores)
    config = Path(__file__).resolve().parents[2] / "configs/small-qa1.yaml"
    baton = [arguments.baton, "data", "show", str(config), f"data.tasks={kind}"]
    baton += [f"data.{kind}={data_file.parent}", f"data.tokenizer={arguments.tokenizer}"]
    baton += [f"data.cache={cache}", "model.segment=128"]
    python = [sys.executable, "-c", PYTHON_PROGRAM, str(data_file), arguments.tokenizer]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    return {
        f"Baton, {cores} threads": (baton, {"OMP_NUM_THREADS": cores}),
        f"Baton, {cores} ranks": (["mpirun", "-n", cores, *baton], {"OMP_NUM_THREADS": "1"}),
        f"Python, {cores} threads": (
            [*python, "1", str(cache)],
            offline | {"RAYON_NUM_THREADS": cores, "TOKENIZERS_PARALLELISM": "true"},
        ),
        f"Python, {cores} processes": (
            [*python, cores, str(cache)],
            offline | {"TOKENIZERS_PARALLELISM": "false"},
        ),
    }


def run_benchmark(arguments: argparse.Namespace, kind: str, megabytes: int, root: Path) -> None:
    data_file, cache = root / "data/train.jsonl", root / "cache"
    data_file.parent.mkdir()
    # A child's peak memory starts at this process's, so another process holds the books.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_records, data_file, kind, arguments.books, megabytes * 10**6).result()
    time.sleep(MIN_FILE_AGE_SECONDS)
    for name, (command, environment) in list_programs(arguments, kind, data_file, cache).items():
        if arguments.only not in name:
            continue
        first, cached = (measure_command(command, environment) for _ in range(2))
        shutil.rmtree(cache)
        print(
            f"| {kind}, {megabytes} MB | {name} | {first.wall_seconds:.1f} | "
            f"{first.cpu_seconds:.1f} | {first.peak_mebibytes:.0f} | {cached.wall_seconds:.2f} | "
            f"{cached.peak_mebibytes:.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baton", help="the executable")
    parser.add_argument("tokenizer", help="a tokenizer.json")
    parser.add_argument("books", nargs="+", type=Path, help="text files")
    parser.add_argument("--megabytes", nargs="+", type=int, default=[100, 2000])
    parser.add_argument("--kinds", nargs="+", default=["text", "records"])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--only", default="", help="runs the programs whose name contains this")
    parser.add_argument("--directory", help="for the generated files and the caches")
    arguments = parser.parse_args()
    print("| Data | Program | Seconds | CPU seconds | Peak MiB | Cached: seconds | Cached: MiB |")
    print("|---|---|---|---|---|---|---|")
    for kind in arguments.kinds:
        for megabytes in arguments.megabytes:
            with tempfile.TemporaryDirectory(dir=arguments.directory) as root:
                run_benchmark(arguments, kind, megabytes, Path(root))


if __name__ == "__main__":
    main()
