"""Functions shared by the comparison scripts."""

import json
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def get_bench_config(name: str) -> Path:
    return ROOT / f"configs/bench/{name}.yaml"


def run_baton(*arguments: object, rank_count: int = 1) -> Any:
    """Runs `baton ARGUMENTS --json` and parses its last line. Exits with its log if it fails."""
    launcher = ["mpirun", "-np", str(rank_count)] if rank_count > 1 else []
    command = [*launcher, "baton", *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(command)}\n{result.stderr}")
    return json.loads(result.stdout.splitlines()[-1])


def print_row(*entries: object) -> None:
    """Prints one row of a Markdown table."""
    print("|", " | ".join(map(str, entries)), "|", flush=True)
