"""Runs every command of the README and the manual, at a tiny size."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, Baton
from tiny_checkout import PROSE, create_checkout, shrink_config, shrink_text

PAGES = ["README.md", "CONTRIBUTING.md"]
PAGES += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))
# These commands install, compile or run a test suite, so they can't run at a tiny size. The test
# only checks that the files they name exist; .ci/run and tests/package/check run the builds.
BUILD_COMMANDS = (
    r"launch/(test|gpu-pack|gpu-check)|(launch/run )?(cmake|ninja)|build/cpu/|(python )?tests/"
    r"|\.ci/"
)
# The values that replace the placeholders in the pages' commands.
PLACEHOLDERS = {
    r"\bCONFIG\b": "configs/small-qa1.yaml",
    r"\bRUN\b": "runs/any",
    r"\$DATA\b": "data.stories=/data/babi data.noise=/data/books",
}


def find_blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def find_commands(page):
    lines = "".join(find_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.strip()]


def run_command(command, checkout, environment):
    for pattern, value in PLACEHOLDERS.items():
        command = re.sub(pattern, value, command)
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", shrink_text(command)],
        cwd=checkout,
        env=environment | {"HOME": str(checkout), "BATON_SHARED": str(checkout)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, f"{command}\n{result.stderr}"
    assert result.stdout or result.stderr, command


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Returns a checkout that contains runs/qa1, and the environment variables for its commands."""
    root = tmp_path_factory.mktemp("manual")
    checkout = root / "checkout"
    create_checkout(checkout, root / "hub")
    (checkout / "book.txt.gz").write_bytes(gzip.compress(PROSE.encode()))
    programs = [os.environ["BATON"], os.environ["BATON_MPIRUN"], sys.executable]
    path = [checkout / "bin", *(Path(program).parent for program in programs), os.environ["PATH"]]
    environment = Baton(root).env | {"PATH": ":".join(map(str, path))}
    environment |= {
        "HF_HUB_CACHE": str(root / "hub"),
        "HF_HUB_OFFLINE": "1",
        "HF_MODULES_CACHE": str(root / "modules"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    first_run = "baton train configs/gpt2-qa1.yaml data.stories=/data/babi data.noise=/data/pg19"
    first_run += " --out runs/qa1"
    run_command(first_run, checkout, environment)
    return checkout, environment


@pytest.fixture
def checkout(template, tmp_path):
    return shutil.copytree(template[0], tmp_path / "checkout", symlinks=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_commands(page) or find_blocks(page, "python")]
)
def test_commands_and_scripts_succeed(template, checkout, page):
    commands = find_commands(page)
    if any("train" in command and "--out runs/qa1" in command for command in commands):
        shutil.rmtree(checkout / "runs/qa1")
    for command in commands:
        if re.match(BUILD_COMMANDS, command):
            assert all(
                (ROOT / name).exists()
                for name in re.findall(r"(?:\blaunch|\btests|\.ci)/[\w./-]+", command)
            )
        else:
            run_command(command, checkout, template[1])
    if script := "".join(find_blocks(page, "python")):
        (checkout / "example.py").write_text(script)
        run_command("python example.py && echo done", checkout, template[1])


@pytest.mark.parametrize("page", [page for page in PAGES if find_blocks(page, "yaml")])
def test_example_configs_run(template, checkout, page):
    for index, text in enumerate(find_blocks(page, "yaml")):
        config = f"configs/example-{index}.yaml"
        (checkout / config).write_text(shrink_config(shrink_text(text)))
        command = (
            f"sweep {config} --out runs/{index}" if "sweep:" in text else f"data show {config}"
        )
        run_command(f"baton {command}", checkout, template[1])


def list_anchors(path):
    """Returns the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    for page in [*PAGES, "CHANGELOG.md"]:
        text = re.sub(r"^```.*?^```", "", (ROOT / page).read_text(), flags=re.M | re.S)
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
            name, _, anchor = link.partition("#")
            target = (ROOT / page).parent / name if name else ROOT / page
            assert target.exists(), f"{page}: {link}"
            assert not anchor or anchor in list_anchors(target), f"{page}: {link}"
