"""Tests .ci/check_layout.py on small source trees."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK_LAYOUT = Path(__file__).resolve().parents[2] / ".ci/check_layout.py"


def run_check(root, includes_by_source):
    for source, headers in includes_by_source.items():
        (root / source).parent.mkdir(parents=True, exist_ok=True)
        (root / source).write_text("".join(f"#include {header}\n" for header in headers.split()))
    command = [sys.executable, CHECK_LAYOUT, root]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_accepts_a_valid_layout(tmp_path):
    includes_by_source = {
        "model/block.cc": '"model/block.h" "model/io/hub.h" "kernels/ops/gemm.h" <ATen/ATen.h>',
        "model/io/hub.cc": '"model/io/http.h" "model/spec.h" "base/error.h"',
        "base/logging.h": "<c10/util/Logging.h>",
        "dist/world.cc": "<mpi.h> <vector>",
        "trainer/train.cc": '"model/block.h" "data/mix.h" "dist/world.h" <yaml-cpp/yaml.h>',
        "tests/data/mix_test.cc": '"trainer/train.h" <mpi.h> <ATen/ATen.h>',
    }
    includes_by_source |= {f"base/file{index}.h": "" for index in range(19)}
    result = run_check(tmp_path, includes_by_source | {"base/nested/file.h": ""})
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("source", "header", "expected_message"),
    [
        ("model/a.cc", '"data/b.h"', "model/ must not depend on data/"),
        ("data/a.cc", "<dist/b.h>", "data/ must not depend on dist/"),
        ("dist/a.h", '"kernels/b.h"', "dist/ must not depend on kernels/"),
        ("base/a.h", '"kernels/b.h"', "base/ must not depend on kernels/"),
        ("kernels/cuda/a.cu", '"model/b.h"', "kernels/ must not depend on model/"),
        ("trainer/a.cc", '"launch/b.h"', "trainer/ must not depend on launch/"),
        ("launch/a.cc", '"tests/b.h"', "launch/ must not depend on tests/"),
        ("model/a.cc", '"../data/b.h"', "a quoted path must start at the repository's root"),
        ("trainer/a.cc", "<mpi.h>", "MPI is allowed only in dist"),
        ("kernels/a.cc", "<nccl.h>", "NCCL is allowed only in dist"),
        ("dist/a.cc", "<immintrin.h>", "SIMD is allowed only in kernels"),
        ("model/a.cc", "<dnnl.hpp>", "oneDNN is allowed only in kernels"),
        ("base/a.cc", "<pcre2.h>", "PCRE2 is allowed only in data"),
        ("trainer/a.cc", "<parquet/api/reader.h>", "Arrow is allowed only in data"),
        ("launch/a.cc", "<yaml-cpp/yaml.h>", "yaml-cpp is allowed only in trainer"),
        ("model/a.cc", "<highfive/H5File.hpp>", "HDF5 is allowed only in trainer"),
        ("base/logging.h", "<ATen/ATen.h>", "LibTorch is allowed only in"),
        ("data/a.cc", "<c10/util/Half.h>", "LibTorch is allowed only in"),
    ],
)
def test_rejects_a_forbidden_include(tmp_path, source, header, expected_message):
    result = run_check(tmp_path, {source: header})
    assert result.returncode == 1
    assert f"{source}:1 includes {header[1:-1]}: {expected_message}" in result.stdout


@pytest.mark.parametrize(
    "includes_by_source",
    [
        {"data/a.cc": '"data/b.h"', "data/b.cc": '"data/a.h"'},
        {"data/x/a.h": '"data/y/b.h"', "data/y/c.h": '"data/x/d.h"'},
        {"data/a.cc": '"data/x/b.h"', "data/x/c.h": '"data/y/d.h"', "data/y/e.h": '"data/a.h"'},
    ],
)
def test_reports_each_include_of_a_cycle(tmp_path, includes_by_source):
    result = run_check(tmp_path, includes_by_source)
    assert result.returncode == 1
    assert result.stdout.startswith("include cycle: ")
    for source, header in includes_by_source.items():
        assert f"{source}:1 includes {header[1:-1]}" in result.stdout


def test_rejects_too_many_loose_files(tmp_path):
    result = run_check(tmp_path, {f"data/file{index}.h": "" for index in range(21)})
    assert result.returncode == 1
    assert result.stdout == "data/ has 21 loose source files; the limit is 20\n"
