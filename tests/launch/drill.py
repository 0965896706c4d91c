"""The fault drill: injects random faults and checks that each run equals the uninterrupted run.

Run it through tests/launch/drill, or in short as test_drill.py.
"""

import argparse
import collections
import errno
import random
import re
import signal
import tempfile
import time
from pathlib import Path

import h5py
import numpy
import pytest
from conftest import Baton, make_faulty_disk_environment

STAGE_STEP_COUNT, VALIDATE_EVERY, STAGE_COUNT = 24, 8, 3
SETTINGS = [
    "device=cpu",
    f"curriculum={{steps: {STAGE_STEP_COUNT}, validate_every: {VALIDATE_EVERY}}}",
    "curriculum={validate_samples: 40, from_best: true, promote_at: never}",
    "checkpoint={every: 3, keep: 3}",
    "dist={pipeline: 2, shard_optimizer: true}",
]
PHASES = ["start", "step", "save", "validation", "stage change"]
GRACEFUL_STOPS = ["USR1", "USR1 to a rank", "TERM to a rank", "stop file"]
FAULTS = [
    *GRACEFUL_STOPS,
    "KILL",
    "KILL",
    "KILL to a rank",
    "TERM",
    "INT",
    "disk full",
    "I/O error",
]


def read_checkpoint_step(path):
    with h5py.File(path) as file:
        return int(file.attrs["step"])


class Drill:
    def __init__(self, baton, seed, vary_ranks):
        self.baton, self.random, self.vary_ranks = baton, random.Random(seed), vary_ranks
        self.settings = SETTINGS + ["precision=fp64"] * vary_ranks
        self.name = "varied" if vary_ranks else "same"
        self.counts = collections.Counter()
        baton.train(self.name, *self.settings, ranks=2)

    def run(self, faults):
        while self.counts["faults"] < faults:
            run = f"{self.name}-{self.counts['runs']}"
            corrupted_steps = set()
            while not self.run_attempt(run, self.counts["faults"] < faults):
                if self.random.random() < 0.3:
                    self.corrupt_checkpoint(self.baton.directory / run, corrupted_steps)
            self.compare_with_reference(run)
            self.counts["runs"] += 1
        return self.counts

    def run_attempt(self, run, with_fault):
        """Starts the run once more, and returns whether it finished."""
        fault = self.random.choice(FAULTS) if with_fault else None
        phase = self.random.choice(PHASES)
        ranks = self.random.randint(1, 3) if self.vary_ranks else 2
        env = {}
        if fault in ("disk full", "I/O error"):
            failure_spec = (1 << 30, errno.ENOSPC) if fault == "disk full" else (1, errno.EIO)
            env, phase = (
                make_faulty_disk_environment(self.random.randrange(600), *failure_spec),
                "save",
            )
        with self.baton.start(run, *self.settings, ranks=ranks, env=env) as job:
            if fault and not env and self.wait_for_phase(job, phase):
                self.inject_fault(job, fault)
            code = job.process.wait(120)
        log = job.read_log()
        if code == 0:
            assert "finished after" in log or phase == "start", log
            return "finished after" in log
        assert fault, log
        if env:
            assert code == 2 and "Every earlier checkpoint is kept" in log, log
        else:
            assert "baton: " not in log, log
        if fault in GRACEFUL_STOPS and phase != "start":
            assert (
                code == 75
                and (job.run_directory / f"checkpoints/step-{job.read_step()}.h5").exists()
            ), log
        self.counts.update(["faults", fault, f"in a {phase}"])
        return False

    def wait_for_phase(self, job, phase):
        if phase == "start":
            time.sleep(self.random.uniform(0.05, 0.6))
            return job.process.poll() is None
        # The metrics have been truncated to the checkpoint once this is logged.
        if not job.wait_until(lambda: "weights, in" in job.read_log()):
            return False
        if phase == "save":
            reached = job.wait_until(lambda: any(job.run_directory.glob("checkpoints/*.tmp")))
        else:
            interval = {"step": 1, "validation": VALIDATE_EVERY, "stage change": STAGE_STEP_COUNT}[
                phase
            ]
            target = (job.read_step() // interval + 1) * interval + self.random.randrange(5) * (
                interval == 1
            )
            reached = job.wait_until(lambda: job.read_step() >= target)
        if phase == "stage change":
            job.wait_until(lambda: re.search(f"step {target}, validation", job.read_log()))
        time.sleep(self.random.uniform(0, 0.003))
        return reached

    def inject_fault(self, job, fault):
        if fault == "stop file":
            job.run_directory.mkdir(exist_ok=True)
            (job.run_directory / "STOP").touch()
        elif fault == "KILL":
            job.kill()
        else:
            pids = (
                [self.random.choice(job.list_rank_pids() or [job.process.pid])]
                if "rank" in fault
                else []
            )
            job.send_signal(signal.Signals["SIG" + fault.split()[0]], *pids)

    def corrupt_checkpoint(self, run, corrupted_steps):
        """Corrupts the newest or best checkpoint, leaving a valid copy and an earlier step."""
        steps = sorted(run.glob("checkpoints/step-*.h5"), key=lambda path: int(path.stem[5:]))
        if len({int(path.stem[5:]) for path in steps} - corrupted_steps) < 2:
            return
        path = self.random.choice([steps[-1], steps[-1], *run.glob("best.h5")])
        try:
            step = read_checkpoint_step(path)
        except (OSError, KeyError):
            return
        if step in corrupted_steps:
            return
        corrupted_steps.add(step)
        data = bytearray(path.read_bytes())
        byte_offset = self.random.randrange(len(data))
        kind = self.random.choice(["truncated", "bit flipped"])
        data[byte_offset] ^= 1 << self.random.randrange(8)
        path.write_bytes(data[:byte_offset] if kind == "truncated" else data)
        self.counts[kind] += 1

    def compare_with_reference(self, run):
        baton = self.baton
        for name in ["step", "tokens", "lr"]:
            assert baton.read_metric(run, name) == baton.read_metric(self.name, name)
        assert baton.read_metrics(run, "validation") == baton.read_metrics(self.name, "validation")
        losses = baton.read_metric(self.name, "loss")
        assert baton.read_metric(run, "loss") == (
            pytest.approx(losses, rel=1e-8) if self.vary_ranks else losses
        )
        assert not list((baton.directory / run).rglob("*.h5.*.tmp"))
        for name in ["best.h5", f"checkpoints/stage-{STAGE_COUNT}.h5"]:
            with (
                h5py.File(baton.directory / run / name) as actual_file,
                h5py.File(baton.directory / self.name / name) as reference_file,
            ):
                for weight, values in reference_file["model"].items():
                    error = numpy.abs(actual_file["model"][weight][:] - values[:]).max()
                    assert error <= (1e-8 if self.vary_ranks else 0), (run, name, weight)


def measure_resident_memory(baton, steps):
    """Yields each rank's resident MiB at every tenth of a run that validates and saves."""
    settings = [
        f"curriculum={{segments: 4, steps: {2 * steps}, validate_every: 100, promote_at: never}}"
    ]
    with baton.start("long", *settings, "checkpoint.every=100", "dist.pipeline=2", ranks=2) as job:
        for step in range(steps // 10, steps + 1, steps // 10):
            while job.read_step() < step:
                assert job.process.poll() is None, job.read_log()
                time.sleep(0.1)
            texts = [Path(f"/proc/{pid}/status").read_text() for pid in job.list_rank_pids()]
            yield step, [int(re.search(r"VmRSS:\s*(\d+)", text)[1]) / 1024 for text in texts]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--faults", type=int, default=200, help="a third of them with changing ranks"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20000, help="over which memory must stay flat")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        baton = Baton(Path(directory))
        varied_fault_count = options.faults // 3
        for vary_ranks, faults in [
            (False, options.faults - varied_fault_count),
            (True, varied_fault_count),
        ]:
            counts = Drill(baton, options.seed, vary_ranks).run(faults)
            print(
                "changing ranks:" if vary_ranks else "the same ranks:",
                dict(sorted(counts.items())),
                flush=True,
            )
        if options.steps > 0:
            sizes = dict(measure_resident_memory(baton, options.steps))
            for step, mib in sizes.items():
                print(f"step {step}: " + ", ".join(f"{size:.1f} MiB" for size in mib))
            first, *_, last = sizes.values()
            assert last == pytest.approx(first, rel=0.02)


if __name__ == "__main__":
    main()
