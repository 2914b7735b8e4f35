"""Runs clang-tidy on every C++ file of a build directory, once each: a kernel is listed once for every instruction set.

Most of its time goes to the system's headers, so files are checked several at a time.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

MAX_GROUP_FILE_COUNT = 48
# Declarations that may be repeated: aliases, and the overloads that each kernel file adds.
REPEATABLE_NAMES = {"Json", "max", "run", "is_active"}


@dataclass
class Group:
    """Files with the same flags, and no name in common at their top level."""

    command: str
    files: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def list_sources(file: str) -> list[str]:
    """Returns the files that a unity file includes, or else the file itself."""
    return re.findall(r'#include "(.*)"', Path(file).read_text()) if "/Unity/" in file else [file]


@cache
def get_gcc_directory(compiler: str) -> Path:
    """By default, Clang uses the headers of the distribution's GCC, which may be older."""
    return Path(subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True).strip()).parent.resolve()


def read_compile_commands(build: Path) -> dict[str, str]:
    """Returns each file's command without file names. For a kernel, that of the widest instruction set is kept."""
    entries = json.loads((build / "compile_commands.json").read_text())
    # nanobind brings sources of its own. The two flags and the precompiled headers are for GCC alone.
    return {
        file: re.sub(r"-mtls-dialect=gnu2|-fvect-cost-model=\w+|-include \S*cmake_pch.hxx| -o .*", "", entry["command"])
        for entry in entries
        for file in list_sources(entry["file"])
        if file.endswith(".cpp") and "site-packages" not in file
    }


def group_files(commands: dict[str, str]) -> list[Group]:
    groups: list[Group] = []
    for file, command in commands.items():
        declared = r"^(?!namespace|template|TEST|RUN_ON|using testing)\w[^=({\n]*? \**&?(\w+)(?: final)?(?:\(| [=:{])"
        names = set(re.findall(declared, Path(file).read_text(), re.MULTILINE)) - REPEATABLE_NAMES
        candidates = (g for g in groups if g.command == command and len(g.files) < MAX_GROUP_FILE_COUNT)
        if (group := next((g for g in candidates if not g.names & names), None)) is None:
            groups.append(group := Group(command))
        group.files.append(file)
        group.names |= names
    return groups


def collect_diagnostics(files: list[str], command: str) -> list[str]:
    """Returns the output for each group of files that is not clean."""
    config = Path(__file__).parents[1] / ".clang-tidy"
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unity_file:
        unity_file.write("".join(f'#include "{file}"  // NOLINT(bugprone-suspicious-include)\n' for file in files))
        unity_file.flush()
        compiler, flags = command.split(maxsplit=1)
        flags += f" --gcc-install-dir='{get_gcc_directory(compiler)}'"
        line = f"clang-tidy-22 --quiet --config-file='{config}' {unity_file.name} -- {flags}"
        result = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode == 0:
        return []
    # A compiler error may come from a name that two of the files declare.
    if len(files) == 1 or "clang-diagnostic-error" not in result.stdout:
        return [result.stdout]
    return collect_diagnostics(files[::2], command) + collect_diagnostics(files[1::2], command)


def main(build: Path) -> int:
    commands = read_compile_commands(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(lambda group: collect_diagnostics(group.files, group.command), group_files(commands))
        failures = [text for texts in results for text in texts]
    print(*failures, f"clang-tidy: {len(commands)} files, {len(failures)} groups with findings", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
