"""A throwaway home and git project with one skill, and the ways to run commands there."""

import json
import os
import shutil
import stat
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HELD = 123
SKILL = "---\nname: job\ndescription: Does a job.\nallowed-tools: Bash\n---\n\nDo the job.\n"

Result = subprocess.CompletedProcess[str]
Snapshot = dict[str, tuple[str, bytes]]


def tools() -> Path:
    return Path(os.environ["SKILLCAGE_TOOLS"])


def folder_of(program: str) -> Path:
    found = shutil.which(program)
    assert found, f"{program} is not on PATH"
    return Path(found).parent


def snapshot(root: Path) -> Snapshot:
    """The type, mode and content of everything below `root`."""
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        content = b""
        if stat.S_ISLNK(mode):
            content = bytes(path.readlink())
        elif stat.S_ISREG(mode):
            content = path.read_bytes()
        found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


@dataclass
class Workplace:
    root: Path
    view: str
    environment: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        # Nothing is inherited, so the developer's keys, proxies and settings stay out.
        path = [tools() / "python/bin", folder_of("node"), Path("/usr/bin"), Path("/bin")]
        self.environment = {
            "HOME": str(self.home),
            "PATH": ":".join(map(str, dict.fromkeys(path))),
            "LANG": "C.UTF-8",
        }
        if self.view == "brokered":
            self.environment["SKILLCAGE_VIEW"] = self.view
        self.home.mkdir(mode=0o700)
        self.project.mkdir()
        (self.home / ".gitconfig").write_text("[user]\nname = User\nemail = user@example.com\n")
        self.run("git", "init", "--quiet")
        self.commit({".claude/skills/job/SKILL.md": SKILL})

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def project(self) -> Path:
        return self.root / "project"

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            path = self.project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def commit(self, files: dict[str, str]) -> None:
        self.write(files)
        self.run("git", "add", "--", *files)
        self.run("git", "commit", "--quiet", "--message", "Add files")

    def run(self, *command: str, status: int = 0) -> Result:
        """Runs a command as the user does, unconfined."""
        result = subprocess.run(
            command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        output = result.stdout + result.stderr
        assert result.returncode == status, f"{command} exited {result.returncode}:\n{output}"
        return result

    def skillcage(self, *arguments: str, status: int = 0) -> Result:
        return self.run(os.environ["SKILLCAGE"], *arguments, status=status)

    def job(self, *command: str, grant: str | None = None, status: int = 0) -> Result:
        """Runs a command as the skill does."""
        options = ["--grant", grant] if grant else []
        return self.skillcage("exec", *options, "job", "--", *command, status=status)

    def changes(self, *arguments: str) -> Any:
        return json.loads(self.skillcage("changes", "--format", "json", *arguments).stdout)

    def change_id(self, status: str) -> str:
        """The id of the project's only change, which must have that status."""
        (change,) = self.changes()
        assert change["status"] == status
        return str(change["id"])

    def paths_of(self, change_id: str) -> dict[str, str]:
        """What a change does to each path of the project."""
        return {
            str(Path(entry["path"]).relative_to(self.project)): entry["change"]
            for entry in self.changes(change_id)["paths"]
        }
