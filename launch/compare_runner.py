"""Runs the benchmark processes of launch/compare, within their timeouts."""

import argparse
import contextlib
import json
import math
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from typing import Any

from compare_jobs import Job

Command = tuple[str, ...]


@dataclass(frozen=True)
class Measurement:
    status: str  # "ok", "failed", "timed out" or "skipped".
    figures: dict[str, Any] = field(default_factory=dict)  # The process's JSON line, if "ok".
    seconds: float = 0

    @property
    def speed(self) -> float:
        return float(self.figures.get("tokens_per_s", 0))


SKIPPED = Measurement("skipped")


def run_command(command: Command, timeout: float) -> Measurement:
    """Parses the command's last line as JSON. Skips it unless `timeout` (seconds) is positive."""
    if timeout <= 0:
        return SKIPPED
    start_time = time.monotonic()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            output, log = process.communicate(timeout=timeout if timeout < math.inf else None)
        except subprocess.TimeoutExpired:
            process.terminate()  # Unlike SIGKILL, this lets mpirun end its ranks.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            process.kill()
            return Measurement("timed out", seconds=time.monotonic() - start_time)
    seconds = time.monotonic() - start_time
    if process.returncode == 0:
        return Measurement("ok", json.loads(output.splitlines()[-1]), seconds)
    print(shlex.join(command), "failed:", log[-600:], file=sys.stderr, flush=True)
    return Measurement("failed", seconds=seconds)


class Runner:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.deadline = time.monotonic() + options.deadline
        self.measurements: dict[Command, Measurement] = {}

    def make_baton_command(self, job: Job) -> Command:
        launcher = ["env", "OMP_NUM_THREADS=1"] if job.rank_count else []
        launcher += ["mpirun", "-np", str(job.rank_count)] if job.rank_count > 1 else []
        settings = {"device": self.options.device, "precision": self.options.precision}
        settings |= dict(setting.split("=", 1) for setting in job.settings)
        arguments = [*job.get_baton_arguments(), *map("=".join, settings.items()), "--json"]
        return (*launcher, self.options.baton, "bench", *arguments)

    def make_peer_command(self, job: Job, flags: list[str], precision: str = "") -> Command:
        """`precision` is Baton's. The default predicts it from the options."""
        precision = precision or self.options.precision
        is_fp32 = precision == "fp32" or (precision, self.options.device) == ("auto", "cpu")
        script = self.options.yardstick
        if job.get_peer_script() != "rmt_torch.py":
            script = script.with_name(job.get_peer_script())
        device = ["--device", self.options.device, "--dtype", "fp32" if is_fp32 else "bf16"]
        return (self.options.python, str(script), *job.get_peer_arguments(), *device, *flags)

    def list_peer_variants(self, job: Job) -> dict[str, list[str]]:
        return job.list_peer_variants(self.options.compile, self.options.device == "cuda")

    def run(self, command: Command, timeout: float = math.inf) -> Measurement:
        return run_command(command, min(timeout, self.deadline - time.monotonic()))

    def measure(self, command: Command, timeout: float = math.inf) -> Measurement:
        """Like run(), but runs a command only once: some jobs share their commands."""
        if command not in self.measurements:
            self.measurements[command] = self.run(command, timeout)
        return self.measurements[command]
