"""Test runners work on caches that the user made, and change them only under a grant."""

import os
import shutil
from pathlib import Path

import pytest
from workplace import Workplace, folder_of, snapshot

SIGN = 'def sign(n):\n    if n < 0:\n        return "minus"\n    return "plus"\n'
TEST_SIGN = 'from sign import sign\n\ndef test_plus():\n    assert sign(1) == "plus"\n'
TEST_MINUS = '\ndef test_minus():\n    assert sign(-1) == "minus"\n'
PYTEST = ("pytest", "--cov=sign")


def test_pytest_with_coverage(place: Workplace) -> None:
    place.commit({"sign.py": SIGN, "test_sign.py": TEST_SIGN})
    assert "75%" in place.run(*PYTEST).stdout
    place.commit({"test_sign.py": TEST_SIGN + TEST_MINUS})
    before = snapshot(place.project)
    assert {".coverage", ".pytest_cache", "__pycache__"} <= before.keys()

    result = place.job(*PYTEST)

    assert "2 passed in" in result.stdout
    assert "100%" in result.stdout
    assert snapshot(place.project) == before
    assert place.changes() == []
    assert place.run("coverage", "report", "--format=total").stdout == "75\n"

    place.job(*PYTEST, grant="project-write")

    assert place.run("coverage", "report", "--format=total").stdout == "100\n"


def manifest(name: str) -> str:
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'


def rust_test(name: str, number: int) -> str:
    return f"#[test]\nfn {name}() {{ assert_eq!(double::double({number}), {2 * number}); }}\n"


def install_rust(place: Workplace, layout: str) -> None:
    """Gives the scratch user the developer's rustup, where people have it."""
    rustup = folder_of("rustup") / "rustup"
    cargo_home = place.home / ".cargo" if layout == "home" else place.root / "opt/cargo"
    (cargo_home / "bin").mkdir(parents=True)
    shutil.copy(rustup, cargo_home / "bin")
    for proxy in ("cargo", "rustc", "rustdoc"):
        (cargo_home / "bin" / proxy).symlink_to("rustup")
    place.environment["PATH"] = f"{cargo_home}/bin:{place.environment['PATH']}"
    rustup_home = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
    if layout == "home":
        (place.home / ".rustup").symlink_to(rustup_home)
    else:
        place.environment |= {"CARGO_HOME": str(cargo_home), "RUSTUP_HOME": str(rustup_home)}


@pytest.mark.parametrize("layout", ["home", "variables"])
def test_cargo_test(place: Workplace, layout: str) -> None:
    install_rust(place, layout)
    # A git dependency fills Cargo's download cache without a network.
    upstream = place.root / "double"
    place.write(
        {
            f"{upstream}/Cargo.toml": manifest("double"),
            f"{upstream}/src/lib.rs": "pub fn double(n: u32) -> u32 { 2 * n }\n",
        }
    )
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the crate"]):
        place.run("git", "-C", str(upstream), *arguments)
    dependency = f'[dependencies]\ndouble = {{ git = "{upstream.as_uri()}" }}\n'
    place.commit({"Cargo.toml": manifest("tiny") + dependency, "src/lib.rs": rust_test("one", 1)})
    assert "1 passed" in place.run("cargo", "test").stdout
    shutil.rmtree(upstream)
    place.commit({"src/lib.rs": rust_test("one", 1) + rust_test("two", 2)})
    before = snapshot(place.project)
    assert "target/CACHEDIR.TAG" in before

    ungranted = place.job("cargo", "test")

    assert "2 passed" in ungranted.stdout
    assert "Compiling tiny" in ungranted.stderr
    # Elsewhere the dependency has another path, so Cargo builds it once more.
    if (place.view, layout) == ("private", "home"):
        assert "Compiling double" not in ungranted.stderr
    assert snapshot(place.project) == before
    assert place.changes() == []

    first, second = (place.job("cargo", "test", grant="project-write") for _ in range(2))

    assert "Compiling tiny" in first.stderr
    assert "2 passed" in second.stdout
    assert "Compiling" not in second.stderr
    assert place.changes() == []
