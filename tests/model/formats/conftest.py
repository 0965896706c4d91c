import os
import subprocess

import pytest


@pytest.fixture
def probe(tmp_path):
    """Runs the C++ probe with nothing of the caller's Hugging Face or proxy settings."""

    def run(*arguments, **variables):
        env = {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "" if "HF_ENDPOINT" in variables else "1"}
        command = [os.environ["BATON_PROBE"], *map(str, arguments)]
        return subprocess.run(
            command, env=env | variables, cwd=tmp_path, capture_output=True, text=True, check=False
        )

    return run
