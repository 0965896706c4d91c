"""Runs clang-tidy on those of the given sources that a build compiles, from the source root.

Most of clang-tidy's time goes to the headers, so the sources of a unity group are checked together.
They are concatenated, because some checks skip included files.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from clang_commands import find_precompiled_header, get_clang_arguments, precompile_header

# Precompiling a header takes as long as it saves on two or three jobs.
MIN_JOB_COUNT_FOR_PCH = 3
# readability-duplicate-include forgets the preceding includes at a macro directive.
SOURCE_SEPARATOR = "#define BATON_SOURCE_SEPARATOR"


@dataclass
class Job:
    command: str
    sources: list[Path]
    concatenated_path: Path  # Written only if there are several sources.


def read_compile_commands(build_directory: Path) -> dict[Path, str]:
    entries = json.loads((build_directory / "compile_commands.json").read_text())
    return {Path(entry["file"]): entry["command"] for entry in entries}


def list_unit_sources(unit: Path) -> list[Path]:
    """Returns the sources that a unity file includes, or else `unit` itself."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', unit.read_text())]


def has_unreferenced_using_declaration(source: Path) -> bool:
    """misc-unused-using-decls would miss such a declaration if another source used the name."""
    code = re.sub(r"//.*", "", source.read_text())
    names = re.findall(r"^using [\w:]+::(\w+);", code, re.M)
    return any(not re.search(rf"(?<!::)\b{name}\b", code) for name in names)


def plan_jobs(commands: dict[Path, str], sources: set[Path]) -> list[Job]:
    """Returns jobs that check, once each, those of `sources` that `commands` compile."""
    remaining, jobs = set(sources), []
    for unit, command in commands.items():
        group = [source for source in list_unit_sources(unit) if source in remaining]
        remaining -= set(group)
        if any(map(has_unreferenced_using_declaration, group)):
            jobs += [Job(command, [source], source) for source in group]
        elif group:
            jobs.append(Job(command, group, unit.with_suffix(".tidy.cc")))
    return jobs


def run_job(job: Job, precompiled_headers: list[str]) -> bool:
    """Prints the diagnostics with the lines of the sources, and returns whether there are none."""
    path, locations = job.sources[0], []
    if len(job.sources) > 1:
        path, lines = job.concatenated_path, []
        for source in job.sources:
            source_lines = [*source.read_text().splitlines(), SOURCE_SEPARATOR]
            locations += [f"{source}:{index + 1}" for index in range(len(source_lines))]
            lines += source_lines
        path.write_text("\n".join([*lines, ""]))

    _, *options = get_clang_arguments(job.command)
    options.append(f"--embed-dir={job.sources[0].parent}")  # A concatenation is in another one.
    if (header := find_precompiled_header(job.command)) in precompiled_headers:
        options += ["-include-pch", f"{header}.clang"]
    result = subprocess.run(
        ["clang-tidy", "--quiet", "--config-file=.clang-tidy", str(path), "--", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    output = result.stdout
    if locations:
        pattern = rf"{re.escape(str(path))}:(\d+)"
        output = re.sub(pattern, lambda match: locations[int(match[1]) - 1], output)
    print(output, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_directory", type=Path)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--list-uncompiled",
        action="store_true",
        help="only print the sources that the build doesn't compile",
    )
    options = parser.parse_args()

    commands = read_compile_commands(options.build_directory)
    jobs = plan_jobs(commands, {source.resolve() for source in options.sources})
    if options.list_uncompiled:
        compiled = {source for job in jobs for source in job.sources}
        sys.stdout.writelines(f"{s}\n" for s in options.sources if s.resolve() not in compiled)
        return 0

    counts = Counter(find_precompiled_header(job.command) for job in jobs)
    headers = [name for name, count in counts.items() if name and count >= MIN_JOB_COUNT_FOR_PCH]
    # CMake compiles cmake_pch.hxx through an empty source file, cmake_pch.hxx.cxx.
    header_commands = [commands[Path(f"{header}.cxx")] for header in headers]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(precompile_header, headers, header_commands))
        results = list(pool.map(lambda job: run_job(job, headers), jobs))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
