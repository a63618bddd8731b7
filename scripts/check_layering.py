#!/usr/bin/env python3
"""Fails if a pure crate can reach the system, or if the files of a crate import in a circle."""

import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PURE = ("grants", "policy")
FORBIDDEN = {"tokio", *(f"skillcage-{name}" for name in ("files", "proxy", "sandbox", "wasm"))}
USE = r"\buse ((?:crate|super)::[^;]+);"
INLINE = r"\b(?:crate|super)(?:::\w+)+"
REEXPORT = r"\bpub\S* use (?:self::)?([^;]+);"


def dependencies(crate: str) -> set[str]:
    tree = ["cargo", "tree", "--locked", "--edges=normal", "--prefix=none"]
    tree += ["--package", f"skillcage-{crate}"]
    lines = subprocess.run(tree, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return {line.split()[0] for line in lines.splitlines()}


def expanded(tree: str) -> list[list[str]]:
    """Each path that a tree such as `a::{b, c::{d, e}}` spells."""
    paths: list[list[str]] = []
    stack: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            stack.append(stack[-1] + path)
        elif token not in ",}":
            path.append(token)
            continue
        elif path:
            paths.append(stack[-1] + path)
        if token == "}":
            stack.pop()
        path = []
    return paths


def code_of(file: Path) -> str:
    text = file.read_text().partition("#[cfg(test)]")[0]
    return re.sub(r"(?m)^\s*//.*|pub\(in [^)]*\)", "", text)


def defining_file(folder: Path, names: list[str]) -> Path | None:
    """Follows a path from the module in `folder`, also through what a module re-exports."""
    if not names:
        return None
    first, *rest = names
    if (folder / f"{first}.rs").is_file():
        return folder / f"{first}.rs"
    if (folder / first).is_dir():
        return defining_file(folder / first, rest)
    gathering = [file for file in (folder / "mod.rs", folder / "lib.rs") if file.is_file()]
    for tree in (tree for file in gathering for tree in re.findall(REEXPORT, code_of(file))):
        for path in expanded(tree):
            if path[-1] == first and len(path) > 1:
                return defining_file(folder, path)
    return None


def imports(file: Path, source: Path) -> set[Path]:
    """The files that it names, in `use` lines or inline. A `mod.rs` only gathers its files."""
    found = set()
    text = code_of(file)
    for tree in re.findall(USE, text) + re.findall(INLINE, re.sub(USE, "", text)):
        for path in expanded(tree):
            ups = path.count("super")
            folder = source if path[0] == "crate" else file.parents[ups - (file.name != "mod.rs")]
            found.add(defining_file(folder, path[max(ups, 1) :]))
    return {other for other in found if other and other != file}


def main() -> int:
    faults = [
        f"{crate} depends on {name}" for crate in PURE for name in dependencies(crate) & FORBIDDEN
    ]
    for source in ROOT.glob("crates/*/src"):
        graph = {file: imports(file, source) for file in source.rglob("*.rs")}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circle = " -> ".join(str(file.relative_to(ROOT)) for file in error.args[1])
            faults.append(f"these files import each other: {circle}")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
