"""Tools that edit the project: their change is held or refused, applied, and undone."""

import json
import shutil

import pytest
from workplace import HELD, Workplace, snapshot

private = pytest.mark.parametrize("view", ["private"])
brokered = pytest.mark.parametrize("view", ["brokered"])

UNTIDY = "import os\nimport sys\n\nprint(sys.argv)\n"
TIDY = "import sys\n\nprint(sys.argv)\n"
RUFF = ("ruff", "check", "--fix")
OFFLINE = ("--offline", "--no-audit", "--no-update-notifier")
NPM = ("npm", "install", *OFFLINE, "./greet-1.0.0.tgz")


@private
def test_ruff_fix_is_held_applied_and_undone(place: Workplace) -> None:
    place.commit({"main.py": UNTIDY})
    before = snapshot(place.project)

    result = place.job(*RUFF, status=HELD)

    assert "1 fixed" in result.stdout
    assert snapshot(place.project) == before
    change = place.change_id("held")
    assert f"skillcage apply {change}" in result.stderr
    assert place.paths_of(change) == {"main.py": "changed"}

    place.skillcage("apply", change, "--yes")
    assert snapshot(place.project) == before | {"main.py": (before["main.py"][0], TIDY.encode())}
    assert place.change_id("applied") == change

    place.skillcage("undo", change, "--yes")
    assert snapshot(place.project) == before


@brokered
def test_ruff_fix_is_refused(place: Workplace) -> None:
    place.commit({"main.py": UNTIDY})
    before = snapshot(place.project)

    result = place.job(*RUFF, status=1)

    assert "--grant project-write" in result.stderr
    assert snapshot(place.project) == before


def test_ruff_fix_under_a_grant_is_applied_and_undone(place: Workplace) -> None:
    place.commit({"main.py": UNTIDY})
    before = snapshot(place.project)

    place.job(*RUFF, grant="project-write")

    # The cache is written for real, and `undo` leaves it.
    shutil.rmtree(place.project / ".ruff_cache")
    assert snapshot(place.project) == before | {"main.py": (before["main.py"][0], TIDY.encode())}
    place.skillcage("undo", place.change_id("applied"), "--yes")
    assert snapshot(place.project) == before


def add_tarball(place: Workplace) -> None:
    source = place.root / "greet"
    package = {"name": "greet", "version": "1.0.0", "bin": "cli.js"}
    place.write(
        {
            f"{source}/package.json": json.dumps(package),
            f"{source}/index.js": "module.exports = 'hello';\n",
            f"{source}/cli.js": "#!/usr/bin/env node\nconsole.log(require('.'));\n",
        }
    )
    place.run("npm", "pack", *OFFLINE, str(source))
    place.commit({"package.json": '{"name": "app", "version": "1.0.0"}\n'})


def assert_installed(place: Workplace) -> None:
    assert place.run("node_modules/.bin/greet").stdout == "hello\n"
    package = json.loads((place.project / "package.json").read_text())
    assert package["dependencies"] == {"greet": "file:greet-1.0.0.tgz"}
    lock = json.loads((place.project / "package-lock.json").read_text())
    assert lock["packages"]["node_modules/greet"]["version"] == "1.0.0"


@private
def test_npm_install_is_held_applied_and_undone(place: Workplace) -> None:
    add_tarball(place)
    before, users_cache = snapshot(place.project), snapshot(place.home / ".npm")

    place.job(*NPM, status=HELD)

    assert snapshot(place.project) == before
    change = place.change_id("held")
    paths = place.paths_of(change)
    assert paths["package.json"] == "changed"
    assert paths["node_modules/greet/index.js"] == "created"
    later = place.job("node", "--print", "require('greet')", status=1)
    assert f"still held; `skillcage apply {change}`" in later.stderr

    place.skillcage("apply", change, "--yes")
    assert_installed(place)

    place.skillcage("undo", change, "--yes")
    assert snapshot(place.project) == before
    assert snapshot(place.home / ".npm") == users_cache


@brokered
def test_npm_install_is_refused(place: Workplace) -> None:
    add_tarball(place)
    before = snapshot(place.project)

    # npm exits with the negated errno, here that of EACCES.
    result = place.job(*NPM, status=256 - 13)

    assert "--grant project-write" in result.stderr
    assert snapshot(place.project) == before


def test_npm_install_under_a_grant_is_applied_and_undone(place: Workplace) -> None:
    add_tarball(place)
    before = snapshot(place.project)

    place.job(*NPM, grant="project-write")

    assert_installed(place)
    place.skillcage("undo", place.change_id("applied"), "--yes")
    assert snapshot(place.project) == before
