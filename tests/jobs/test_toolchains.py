"""Each tool builds and tests a project offline, from the caches that the user has filled."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from registry import registry
from workplace import Workplace, snapshot, tools

NODE_TEST = {
    "package.json": '{"name": "app", "version": "1.0.0", "dependencies": {"double": "1.0.0"},'
    ' "scripts": {"test": "node test.js"}}',
    "test.js": 'console.log("answer", require("double")(21))\n',
}
PYTHON_TEST = 'from double import double\n\nprint("answer", double(21))\n'
PYTHON_PROJECT = (
    '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["double"]\n'
)
JAVA_ANSWER = (
    'System.out.println("answer " + new java.util.Scanner('
    'Thread.currentThread().getContextClassLoader().getResourceAsStream("double.txt")).next());'
)
DEBIAN_REPOSITORY = Path("/usr/share/maven-repo")


@dataclass
class Job:
    """`online` fills the caches. `offline` must then do all again once `built` is removed."""

    online: str
    offline: str
    files: dict[str, str]
    built: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)


def link_into_path(place: Workplace, program: Path) -> None:
    """As pipx, Poetry's installer and `npm install --global` leave a program."""
    folder = place.home / ".local/bin"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / program.name).symlink_to(program)
    place.environment["PATH"] = f"{folder}:{place.environment['PATH']}"


def copy_into_path(place: Workplace, program: Path, folder: str) -> None:
    """As uv's install script leaves it."""
    (place.home / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(program, place.home / folder)
    place.environment["PATH"] = f"{place.home / folder}:{place.environment['PATH']}"


def activate_conda(place: Workplace) -> None:
    place.environment["PATH"] = f"{tools()}/conda/bin:{place.environment['PATH']}"


def pnpm(place: Workplace, url: str) -> Job:
    link_into_path(place, tools() / "node/node_modules/.bin/pnpm")
    files = NODE_TEST | {f"{place.home}/.npmrc": f"registry={url}/\n"}
    offline = "pnpm install --offline && pnpm test"
    return Job(
        "pnpm install", offline, files, ["node_modules"], [".local/share/pnpm", ".cache/pnpm"]
    )


def yarn(place: Workplace, url: str) -> Job:
    link_into_path(place, tools() / "node/node_modules/.bin/yarn")
    # Otherwise root's yarn leaves the scratch home.
    for kind, folder in {"CACHE": ".cache", "CONFIG": ".config", "DATA": ".local/share"}.items():
        place.environment[f"XDG_{kind}_HOME"] = str(place.home / folder)
    files = NODE_TEST | {".yarnrc": f'registry "{url}/"\ndisable-self-update-check true\n'}
    offline = "yarn install --offline && yarn test"
    return Job("yarn install", offline, files, ["node_modules"], [".cache/yarn"])


def bun(place: Workplace, url: str) -> Job:
    link_into_path(place, tools() / "conda/bin/bun")
    files = NODE_TEST | {f"{place.home}/.npmrc": f"registry={url}/\n"}
    return Job(
        "bun install", "bun install && bun test.js", files, ["node_modules"], [".bun/install"]
    )


def uv(place: Workplace, url: str) -> Job:
    copy_into_path(place, tools() / "python/bin/uv", ".local/bin")
    index = f'[[index]]\nurl = "{url}/simple" # ours\ndefault = true\n'
    files = {"pyproject.toml": PYTHON_PROJECT, "test.py": PYTHON_TEST}
    files[f"{place.home}/.config/uv/uv.toml"] = index
    offline = "uv sync --offline && uv run --offline test.py"
    return Job("uv sync", offline, files, [".venv"], [".cache/uv"])


def poetry(place: Workplace, url: str) -> Job:
    link_into_path(place, tools() / "poetry/bin/poetry")
    source = f'[[tool.poetry.source]]\nname = "ours"\nurl = "{url}/simple"\n'
    project = f"{PYTHON_PROJECT}[tool.poetry]\npackage-mode = false\n{source}"
    files = {"pyproject.toml": project, "test.py": PYTHON_TEST}
    offline = "poetry install && poetry run python test.py"
    return Job("poetry install", offline, files, caches=[".cache/pypoetry"])


def mise(place: Workplace, _: str) -> Job:
    link_into_path(place, tools() / "conda/bin/mise")
    installed = place.home / ".local/share/mise/installs/node/20.0.0/bin"
    installed.mkdir(parents=True)
    (installed / "node").write_text('#!/bin/sh\necho "answer $ANSWER"\n')
    (installed / "node").chmod(0o755)
    settings = '[tools]\nnode = "20.0.0"\n[env]\nANSWER = "42"\n[tasks.test]\nrun = "node"\n'
    return Job("mise trust", "mise run test", {"mise.toml": settings}, caches=[".local/share/mise"])


def go(place: Workplace, url: str) -> Job:
    activate_conda(place)
    place.environment |= {"GOPROXY": url, "GONOSUMDB": "example.test", "GOFLAGS": "-modcacherw"}
    test = (
        'package app\n\nimport (\n"fmt"\n"testing"\n"example.test/double"\n)\n\n'
        'func TestIt(t *testing.T) { fmt.Println("answer", double.Double(21)) }\n'
    )
    module = "module app\n\ngo 1.22\n\nrequire example.test/double v1.0.0\n"
    files = {"go.mod": module, "app_test.go": test}
    return Job("go mod tidy", "go test -count=1 -v", files, caches=["go", ".cache/go-build"])


def gradle(place: Workplace, url: str) -> Job:
    activate_conda(place)
    place.environment["GRADLE_USER_HOME"] = str(place.home / ".gradle")
    build = (
        "plugins { id 'application' }\napplication { mainClass = 'App' }\n"
        f"repositories {{ maven {{ url = '{url}' }} }}\n"
        "dependencies { implementation 'test:double:1.0' }\n"
    )
    main = f"public class App {{ public static void main(String[] a) {{ {JAVA_ANSWER} }} }}\n"
    files = {"build.gradle": build, "settings.gradle": "", "src/main/java/App.java": main}
    online, offline = "gradle --no-daemon run", "gradle --no-daemon --offline run"
    return Job(online, offline, files, ["build"], [".gradle/caches/modules-2"])


def maven_plugin(name: str) -> str:
    folder = DEBIAN_REPOSITORY / f"org/apache/maven/plugins/maven-{name}-plugin"
    version = next(jar for jar in folder.glob("*/*.jar") if not jar.is_symlink()).parent.name
    return f"<plugin><artifactId>{folder.name}</artifactId><version>{version}</version></plugin>"


def maven(place: Workplace, url: str) -> Job:
    # Java takes the home from the user database, and not from HOME.
    place.environment["MAVEN_OPTS"] = f"-Duser.home={place.home}"
    dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    pom = f"""<project><modelVersion>4.0.0</modelVersion>
        <groupId>test</groupId><artifactId>app</artifactId><version>1</version>
        <properties><maven.compiler.source>11</maven.compiler.source>
        <maven.compiler.target>11</maven.compiler.target></properties>
        <repositories><repository><id>ours</id><url>{url}</url></repository></repositories>
        <dependencies>{dependency.format("test", "double", "1.0")}
        {dependency.format("junit", "junit", "4.x")}</dependencies>
        <build><plugins>{"".join(map(maven_plugin, ["compiler", "resources", "surefire"]))}</plugins></build>
        </project>"""
    mirror = f"<id>debian</id><mirrorOf>central</mirrorOf><url>{DEBIAN_REPOSITORY.as_uri()}</url>"
    settings = f"<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"
    test = f"public class AppTest {{ @org.junit.Test public void it() {{ {JAVA_ANSWER} }} }}\n"
    files = {"pom.xml": pom, "src/test/java/AppTest.java": test}
    files[f"{place.home}/.m2/settings.xml"] = settings
    return Job("mvn -q test", "mvn -q --offline test", files, ["target"], [".m2"])


def cmake(_: Workplace, __: str) -> Job:
    lists = (
        "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nadd_executable(app app.c)\n"
        "enable_testing()\nadd_test(NAME it COMMAND app)\n"
    )
    code = '#include <stdio.h>\nint main(void) { puts("answer 42"); }\n'
    offline = "cmake -B build && cmake --build build && ctest --test-dir build --verbose"
    return Job("true", offline, {"CMakeLists.txt": lists, "app.c": code}, ["build"])


@pytest.mark.parametrize("tool", [pnpm, yarn, bun, uv, poetry, mise, go, gradle, maven, cmake])
def test_offline_build(place: Workplace, tool: Callable[[Workplace, str], Job]) -> None:
    with registry(place.root / "registry") as url:
        job = tool(place, url)
        place.write(job.files | {".gitignore": "\n".join([*job.built, ".gradle"])})
        place.run("bash", "-c", job.online)
    assert "answer 42" in place.run("bash", "-c", job.offline).stdout
    place.run("git", "add", "--all")
    for folder in job.built:
        shutil.rmtree(place.project / folder)
    caches = [snapshot(place.home / cache) for cache in job.caches]
    assert all(caches)

    result = place.job("bash", "-c", job.offline, grant="project-write")

    assert "answer 42" in result.stdout
    assert "[skillcage:" not in result.stderr
    assert place.run("git", "diff", "--name-only").stdout == ""
    assert place.run("git", "ls-files", "--others", "--exclude-standard").stdout == ""
    spoil = 'for dir; do find ~/"$dir"/ -type f | head -50 | xargs truncate -s0; done; true'
    arguments = ["exec", "job", "--", "bash", "-c", spoil, tool.__name__, *job.caches]
    place.run("sh", "-c", '"$@" || true', "sh", os.environ["SKILLCAGE"], *arguments)
    assert [snapshot(place.home / cache) for cache in job.caches] == caches

    shutil.rmtree(place.home / ".local/state/skillcage")
    assert "answer 42" in place.run("bash", "-c", job.offline).stdout
