"""Runs the built program as a user does, on a model that takes milliseconds a step."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SANITIZED = "BATON_SANITIZED" in os.environ
TIMEOUT_SECONDS = 600 if SANITIZED else 120
measures_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer holds on to freed memory")
TINY = """
model: {arch: llama, layers: 2, width: 32, heads: 2, segment: 32, dropout: 0.1, memory: {tokens: 2}}
data: {tasks: [qa1, qa4], vocabulary: 400}
curriculum: {segments: [1, 2, 4], steps: 6, validate_every: 4, validate_samples: 3}
train: {batch: 5, optimizer: muon, lr: 3e-3}
checkpoint: {every: 2, keep: 2}
eval: {max_answer: 3}
"""


def faulty_disk(spared, count, error):
    """The environment in which so many writes of checkpoints fail, after the first `spared`."""
    library = Path(os.environ["BATON"]).with_name("libfaulty_disk.so")
    return {"LD_PRELOAD": str(library), "FAULTY_DISK": f"{spared} {count} {error}"}


class Job:
    """A command in the background, and the folder that it writes."""

    def __init__(self, command, run, env):
        self.run = run
        self.errors = run.with_name(f"{run.name}.{time.monotonic_ns()}.log")
        with self.errors.open("w") as file:
            self.process = subprocess.Popen(
                command,
                cwd=run.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def log(self):
        return self.errors.read_text()

    def step(self):
        """The last one in the metrics."""
        try:
            with (self.run / "metrics.jsonl").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1000))
                return int([0, *re.findall(rb'"step":(\d+),', file.read())][-1])
        except FileNotFoundError:
            return 0

    def until(self, condition, timeout=TIMEOUT_SECONDS):
        """Returns False if the job ends first."""
        deadline = time.monotonic() + timeout
        while self.process.poll() is None:
            if condition():
                return True
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.001)
        return False

    def reach(self, step):
        assert self.until(lambda: self.step() >= step), self.log()

    def ranks(self):
        """The processes at the end of the chain of launchers, in the order of their start."""

        def leaves(pid):
            try:
                children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            except (FileNotFoundError, ProcessLookupError):
                return []
            return [leaf for child in children for leaf in leaves(child)] or [int(pid)]

        return leaves(self.process.pid) if self.process.poll() is None else []

    def signal(self, number, *pids):
        for pid in pids or [self.process.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL, *self.ranks(), self.process.pid)
        self.process.wait()

    def wait(self, code):
        assert self.process.wait(TIMEOUT_SECONDS) == code, self.log()
        return self.log()


class Baton:
    def __init__(self, folder):
        self.folder = folder
        self.env = os.environ | {
            "BATON_CACHE": str(folder / "cache"),
            "BATON_SHARE_GPU": "1",
            "XDG_CACHE_HOME": str(folder / "user-cache"),
            "OMP_NUM_THREADS": "1",
        }
        (folder / "tiny.yaml").write_text(TINY)

    def command(self, *arguments, ranks=1):
        launcher = [os.environ["BATON_MPIRUN"], "-np", str(ranks)] if ranks > 1 else []
        return [*launcher, os.environ["BATON"], *map(str, arguments)]

    def __call__(self, *arguments, ranks=1, code=0, stdin=""):
        result = subprocess.run(
            self.command(*arguments, ranks=ranks),
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert result.returncode == code, result.stderr
        return result

    def start(self, out, *overrides, ranks=1, env=None):
        command = self.command("train", "tiny.yaml", *overrides, "--out", out, ranks=ranks)
        return Job(command, self.folder / out, self.env | (env or {}))

    def train(self, out, *overrides, **options):
        return self("train", "tiny.yaml", *overrides, "--out", out, **options)

    def json(self, *arguments, **options):
        return list(map(json.loads, self(*arguments, "--json", **options).stdout.splitlines()))

    def metrics(self, run, kind="train"):
        lines = (self.folder / run / "metrics.jsonl").read_text().splitlines()
        return [line for line in map(json.loads, lines) if line["kind"] == kind]

    def timeless(self, run):
        return [line | {"seconds": 0} for line in self.metrics(run)], self.metrics(
            run, "validation"
        )

    def files(self, run, pattern="*.h5*"):
        folder = self.folder / run
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob(pattern)}

    def column(self, run, name):
        return [line[name] for line in self.metrics(run)]


@pytest.fixture(scope="module")
def baton(tmp_path_factory):
    return Baton(tmp_path_factory.mktemp("baton"))


@pytest.fixture(scope="session")
def shared():
    def find(relative):
        path = Path(os.environ.get("BATON_SHARED", ROOT.parent / "shared")) / relative
        if not path.exists() and os.environ.get("CI") != "true":
            pytest.skip(f"missing {path}")
        return path

    return find
