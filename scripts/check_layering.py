"""Checks that includes only go down the layers, and that the library leaves its process alone."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

ENGINE = {"core", "topology", "algorithms", "runtime"}
# The other folders whose headers each folder may include.
MAY_INCLUDE = {
    "core": set(),
    "topology": {"core"},
    "algorithms": {"core", "topology"},
    "cuda": {"core"},
    "runtime": ENGINE | {"cuda", "proto"},
    "bindings": ENGINE,
    "cli": ENGINE | {"cuda"},
    "daemon": ENGINE | {"bindings"},
}
# Each pattern, why it is forbidden, and the paths in which it is forbidden.
FORBIDDEN = [
    (
        r"#include <(torch|ATen|c10)/",
        "the engine never includes libtorch",
        (*ENGINE, "cuda", "cli"),
    ),
    (
        r"#include <(chrono|thread|fstream|iostream|filesystem|unistd\.h|grpc)",
        "the protocol does no I/O and reads no clock",
        ("algorithms",),
    ),
    (
        r"\b(setenv|unsetenv|putenv|mallopt|malloc_trim|_?exit)\(",
        "a library does not change its process",
        (*ENGINE, "cuda", "bindings"),
    ),
]
# Only the commands call this file.
COMMANDS_ONLY = Path("runtime/util/command.cpp")


def folder_of(header: str) -> str | None:
    """The top-level folder that an included header is in, if it is one of ours."""
    if header.startswith("rumor/"):
        return next(it for it in MAY_INCLUDE if any((ROOT / it).rglob(f"include/{header}")))
    folder = header.split("/")[0]
    return folder if (ROOT / folder).is_dir() else None


def problems_in(path: Path) -> list[str]:
    own = path.parts[0]
    problems = []
    for number, line in enumerate((ROOT / path).read_text().splitlines(), 1):
        include = re.match(r'#include [<"](.+)[>"]', line)
        folder = folder_of(include[1]) if include else None
        if folder is not None and folder not in MAY_INCLUDE[own] | {own}:
            problems.append(f"{path}:{number}: {own} may not include from {folder}.")
        for pattern, reason, places in FORBIDDEN:
            if own in places and path != COMMANDS_ONLY and re.search(pattern, line):
                problems.append(f"{path}:{number}: {reason}.")
    return problems


def main() -> None:
    sources = [
        path.relative_to(ROOT)
        for folder in MAY_INCLUDE
        for path in sorted((ROOT / folder).rglob("*"))
        if path.suffix in {".h", ".cpp", ".cu", ".cuh"}
    ]
    sys.exit("\n".join(problem for path in sources for problem in problems_in(path)) or None)


if __name__ == "__main__":
    main()
