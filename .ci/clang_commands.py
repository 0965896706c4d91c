"""Translates CMake's compile commands for GCC into commands for Clang.

Clang can't read GCC's precompiled headers, so precompile_header() compiles them again.
"""

import functools
import re
import shlex
import subprocess
from pathlib import Path

CLANG = "clang++-22"
GCC_PCH_OPTIONS = re.compile(r' -Winvalid-pch (?:-x c\+\+-header )?-include ("[^"]+"|\S+)')


@functools.cache
def get_toolchain_options(compiler: str) -> tuple[str, ...]:
    """Returns the options that make Clang use the standard library and sysroot of GCC."""

    def query_compiler(option: str) -> str:
        return subprocess.check_output([compiler, option], text=True).strip()

    return (
        f"--gcc-install-dir={Path(query_compiler('-print-libgcc-file-name')).parent}",
        f"--sysroot={query_compiler('-print-sysroot')}",
        # conda's GCC searches its environment's include directory by default.
        f"-idirafter{Path(compiler).parents[1] / 'include'}",
        "--no-default-config",
        "-w",  # Compiler warnings are left to GCC, whose flags these are.
    )


def find_precompiled_header(command: str) -> str | None:
    match = GCC_PCH_OPTIONS.search(command)
    return match[1].strip('"') if match else None


def get_clang_arguments(command: str) -> list[str]:
    """Translates a GCC command, without its precompiled header, input and output."""
    compiler, *options = shlex.split(GCC_PCH_OPTIONS.sub("", command))
    return [CLANG, *get_toolchain_options(compiler), *options[: options.index("-o")]]


def precompile_header(header: str, command: str) -> None:
    options = ["-fpch-instantiate-templates", "-xc++-header", header, "-o", f"{header}.clang"]
    subprocess.run([*get_clang_arguments(command), *options], check=True)
