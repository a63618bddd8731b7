#!/usr/bin/env python3
"""Fails if a locked dependency cannot be used under the permissive licences listed here.

Usage: check_licences.py [--notices]
With --notices it prints the licence files of the dependencies instead, for a release.
"""

import json
import re
import subprocess
import sys
from collections import deque
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKSPACES = (ROOT, ROOT / "crates/plugins")
ALLOWED = {
    "Apache-2.0",
    "Apache-2.0 WITH LLVM-exception",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
}


def is_allowed(expression: str) -> bool:
    """Whether ALLOWED satisfies an SPDX expression. A malformed one is not allowed."""
    # Older crates write `/` for OR.
    expression = expression.replace("/", " OR ")
    tokens: deque[str] = deque(re.findall(r"[()]|[^\s()]+", expression))

    def take(token: str) -> bool:
        if not tokens or tokens[0] != token:
            return False
        tokens.popleft()
        return True

    def name() -> str:
        if not tokens or tokens[0] in ("(", ")", "AND", "OR", "WITH"):
            raise ValueError("expected a name")
        return tokens.popleft()

    def term() -> bool:
        if take("("):
            allowed = alternatives()
            if not take(")"):
                raise ValueError("expected `)`")
            return allowed
        licence = name()
        return (f"{licence} WITH {name()}" if take("WITH") else licence) in ALLOWED

    def conjunction() -> bool:
        allowed = term()
        while take("AND"):
            allowed &= term()
        return allowed

    def alternatives() -> bool:
        allowed = conjunction()
        while take("OR"):
            allowed |= conjunction()
        return allowed

    try:
        return alternatives() and not tokens
    except ValueError:
        return False


def packages_in(workspace: Path) -> list[dict[str, str]]:
    """Each package in the workspace's lock, for every platform and feature."""
    result = subprocess.run(
        ["cargo", "metadata", "--locked", "--all-features", "--format-version=1"],
        cwd=workspace,
        stdout=subprocess.PIPE,
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"cargo metadata failed in {workspace}")
    packages: list[dict[str, str]] = json.loads(result.stdout)["packages"]
    return packages


def main() -> int:
    """Names each package whose licence is not allowed, and gives the exit status."""
    locked = {
        f"{one['name']} {one['version']}": one for root in WORKSPACES for one in packages_in(root)
    }
    packages = {(name, package["license"] or "") for name, package in locked.items()}
    if sys.argv[1:] == ["--notices"]:
        for name, licence in sorted(packages):
            print(f"==> {name} ({licence}) <==")
            for file in sorted(Path(locked[name]["manifest_path"]).parent.iterdir()):
                if file.is_file() and file.name.upper().startswith(("LICEN", "COPYING", "NOTICE")):
                    print(file.read_text(errors="replace"))
        return 0
    refused = sorted(item for item in packages if not is_allowed(item[1]))
    for package, licence in refused:
        cause = f"`{licence}` is not allowed" if licence else "it has no licence expression"
        print(f"{package}: {cause}", file=sys.stderr)
    print(f"{len(packages) - len(refused)} of {len(packages)} packages have an allowed licence")
    return 1 if refused else 0


if __name__ == "__main__":
    sys.exit(main())
