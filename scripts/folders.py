"""Checks the named C files against the table of folders in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = Path("docs/architecture.md")
MOST_FILES = 32
MAY_BE_LONG = {"graph/ops", "tests/property/cases"}
LAYERED = ("base", "codelets", "graph", "include", "onnx", "sched", "src")
# Includes that the table's order would allow, as (from, to).
FORBIDDEN = [("codelets/", "graph/"), ("onnx/", "codelets/"), ("sched/", "onnx/")]
# These use the library through weft.h alone.
OUTSIDE = ("src/cli/", "src/settings/")


def read_table() -> dict[str, str]:
    """Each folder, from the lowest to the highest, with the file to start reading at."""
    return dict(re.findall(r"^\| `(\S+)/` \| `(\S+)` \|", TABLE.read_text(), re.MULTILINE))


def may_include(source: str, header: str, order: list[str]) -> bool:
    if any(source.startswith(a) and header.startswith(b) for a, b in FORBIDDEN):
        return False
    if source.startswith(OUTSIDE) and not header.startswith(OUTSIDE):
        return False
    folder = str(Path(header).parent)
    return folder in order and order.index(folder) <= order.index(str(Path(source).parent))


def find_faults(sources: list[Path]) -> Iterator[str]:
    table = read_table()
    for folder in sorted({source.parent for source in sources}):
        count = len(list(folder.glob("*.[ch]")))
        if count > MOST_FILES and str(folder) not in MAY_BE_LONG:
            yield f"{folder}/ has {count} C files, and may have {MOST_FILES}: split it"
        if folder.parts[0] not in LAYERED:
            continue
        if str(folder) not in table:
            yield f"{folder}/ is not in the table of {TABLE}"
            continue
        start = folder / table[str(folder)]
        if not start.is_file() or not start.read_text().startswith("/*"):
            yield f"{start} must open with what its folder is for"
        for source in (source for source in sources if source.parent == folder):
            for header in re.findall(r'^# *include "(\S+/\S+)"', source.read_text(), re.MULTILINE):
                if not may_include(str(source), header, list(table)):
                    yield f"{source} must not include {header}: see the table of {TABLE}"


def main() -> int:
    faults = list(find_faults([Path(name) for name in sys.argv[1:]]))
    for fault in faults:
        print(fault)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
