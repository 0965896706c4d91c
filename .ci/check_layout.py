"""Checks the layout of the C++ sources, and prints one line per violation.

- Includes between top-level directories follow LAYER_DEPENDENCIES.
- Within a top-level directory, includes form no cycle between its components. A component is a
  subdirectory, or the loose files that share a stem (model.h and model.cc).
- Each library of LIBRARY_RULES is included only by the directories listed for it.
- A top-level directory has at most MAX_LOOSE_FILE_COUNT source files outside its subdirectories.

Only the last rule applies to tests/.
"""

import argparse
import graphlib
import itertools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

MAX_LOOSE_FILE_COUNT = 20
SOURCE_SUFFIXES = {".h", ".cc", ".cu", ".cuh"}
INCLUDE_DIRECTIVE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')

# The other top-level directories that each one may include.
LAYER_DEPENDENCIES: dict[str, set[str]] = {
    "base": set(),
    "kernels": {"base"},
    "model": {"base", "kernels"},
    "data": {"base"},
    "dist": {"base"},
    "trainer": {"base", "kernels", "model", "data", "dist"},
    "launch": {"base", "kernels", "model", "data", "dist", "trainer"},
}
TOP_LEVEL_DIRECTORIES = [*LAYER_DEPENDENCIES, "tests"]

# Library name: (pattern for the start of its header paths, directories that may include them).
LIBRARY_RULES = {
    "MPI": (r"mpi(-ext)?\.h", {"dist"}),
    "NCCL": (r"nccl", {"dist"}),
    "SIMD": (r"hwy/|\w+intrin\.h|arm_\w+\.h", {"kernels"}),
    "oneDNN": (r"dnnl|oneapi/", {"kernels"}),
    "cuDNN": (r"cudnn", {"kernels"}),
    "PCRE2": (r"pcre2", {"data"}),
    "Arrow": (r"arrow/|parquet/", {"data"}),
    "yaml-cpp": (r"yaml-cpp/", {"trainer"}),
    "QuickJS": (r"quickjs/", {"trainer"}),
    "HDF5": (r"hdf5|H5|highfive/", {"trainer"}),
    "LibTorch": (r"ATen/|c10/|torch/", {"kernels", "model", "trainer", "launch"}),
}
# (source, header). logging.h replaces LibTorch's logging macros, only in targets that link it.
LIBRARY_EXEMPTIONS = {("base/logging.h", "c10/util/Logging.h")}


@dataclass(frozen=True)
class Include:
    source: PurePath  # Relative to the repository's root.
    line_number: int
    header: PurePath
    is_quoted: bool

    def __str__(self) -> str:
        return f"{self.source}:{self.line_number} includes {self.header}"


def list_sources(root: Path) -> list[Path]:
    """Returns the C++ and CUDA files of TOP_LEVEL_DIRECTORIES, relative to `root`."""
    paths = (path for name in TOP_LEVEL_DIRECTORIES for path in (root / name).rglob("*"))
    return sorted(path.relative_to(root) for path in paths if path.suffix in SOURCE_SUFFIXES)


def read_includes(root: Path, source: Path) -> Iterator[Include]:
    lines = (root / source).read_text(encoding="utf-8").splitlines()
    for line_number, line in enumerate(lines, start=1):
        if match := INCLUDE_DIRECTIVE.match(line):
            yield Include(source, line_number, PurePath(match[2]), is_quoted=match[1] == '"')


def check_layers(include: Include) -> Iterator[str]:
    source_layer, header_layer = include.source.parts[0], include.header.parts[0]
    if header_layer not in TOP_LEVEL_DIRECTORIES or ".." in include.header.parts:
        # A relative path would hide a dependency from the other checks.
        if include.is_quoted:
            yield f"{include}: a quoted path must start at the repository's root"
    elif header_layer not in {source_layer, *LAYER_DEPENDENCIES[source_layer]}:
        yield f"{include}: {source_layer}/ must not depend on {header_layer}/"


def check_libraries(include: Include) -> Iterator[str]:
    if (str(include.source), str(include.header)) in LIBRARY_EXEMPTIONS:
        return
    for library, (pattern, allowed_layers) in LIBRARY_RULES.items():
        if re.match(pattern, str(include.header)) and include.source.parts[0] not in allowed_layers:
            yield f"{include}: {library} is allowed only in {', '.join(sorted(allowed_layers))}"


def get_component(path: PurePath) -> str:
    """Returns "model/io/" for model/io/hub.h, and "model/block" for model/block.h."""
    layer, name, *remainder = path.parts
    return f"{layer}/{name}/" if remainder else f"{layer}/{path.stem}"


def check_cycles(layer: str, includes: list[Include]) -> Iterator[str]:
    """Reports one cycle between the components of `layer`, with an include for each edge."""
    edges: dict[str, dict[str, Include]] = defaultdict(dict)
    for include in includes:
        if include.source.parts[0] == include.header.parts[0] == layer:
            dependent, dependency = get_component(include.source), get_component(include.header)
            if dependent != dependency:
                edges[dependent].setdefault(dependency, include)
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]  # graphlib lists each dependency before its dependent.
        details = "".join(f"\n  {edges[a][b]}" for a, b in itertools.pairwise(cycle))
        yield f"include cycle: {' -> '.join(cycle)}{details}"


def check_loose_file_counts(sources: list[Path]) -> Iterator[str]:
    file_counts = Counter(source.parts[0] for source in sources if len(source.parts) == 2)
    for directory, file_count in file_counts.items():
        if file_count > MAX_LOOSE_FILE_COUNT:
            yield (
                f"{directory}/ has {file_count} loose source files; "
                f"the limit is {MAX_LOOSE_FILE_COUNT}"
            )


def find_violations(root: Path) -> Iterator[str]:
    sources = list_sources(root)
    product_sources = [source for source in sources if source.parts[0] != "tests"]
    includes = [include for source in product_sources for include in read_includes(root, source)]
    for include in includes:
        yield from check_layers(include)
        yield from check_libraries(include)
    for layer in LAYER_DEPENDENCIES:
        yield from check_cycles(layer, includes)
    yield from check_loose_file_counts(sources)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parents[1])
    violations = list(find_violations(parser.parse_args().root))
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
