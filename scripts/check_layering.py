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


def dependencies(crate: str) -> set[str]:
    tree = ["cargo", "tree", "--locked", "--edges=normal", "--prefix=none"]
    tree += ["--package", f"skillcage-{crate}"]
    lines = subprocess.run(tree, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return {line.split()[0] for line in lines.splitlines()}


def imports(file: Path, source: Path) -> set[Path]:
    """The files that its `use` lines name. A folder's own `mod.rs` only gathers its files."""
    found = set()
    text = file.read_text().partition("#[cfg(test)]")[0]
    pattern = r"(?m)^(?:pub\S* )?use (crate::|(?:super::)+)((?:[a-z_\d]+::)*)(\{[^}]*|\w+)"
    for start, modules, names in re.findall(pattern, text):
        up = start.count("super") - (file.name != "mod.rs")
        folder = (source if start == "crate::" else file.parents[up]) / modules.replace("::", "/")
        for path in (folder, *(folder / name for name in re.findall(r"\w+", names))):
            if path.with_suffix(".rs").is_file():
                found.add(path.with_suffix(".rs"))
    return found - {file}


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
