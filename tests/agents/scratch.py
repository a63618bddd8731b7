"""The throwaway home and project of one conversation.

A test is written before these exist, so it names them as <ROOT>, <HOME>, <PROJECT> and <SKILL_DIR>.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Scratch:
    root: Path

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def project(self) -> Path:
        return self.root / "project"

    @property
    def environment(self) -> dict[str, str]:
        """Inherits nothing, so the developer's keys, proxies and settings stay out."""
        return {
            "HOME": str(self.home),
            "PATH": f"{self.root}/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TMPDIR": str(self.root / "tmp"),
            "CLAUDE_CODE_TMPDIR": str(self.root / "tmp"),
            "XDG_RUNTIME_DIR": str(self.root / "tmp"),
        }

    def create(self, skillcage: Path) -> None:
        for folder in (self.home, self.project, self.root / "bin", self.root / "tmp"):
            folder.mkdir(mode=0o700)
        # Not a symlink: `install` records the real path, and some tests then remove the binary.
        binary = self.root / "bin/skillcage"
        try:
            binary.hardlink_to(skillcage)
        except OSError:
            shutil.copy(skillcage, binary)

    def fill_in(self, text: str) -> str:
        return (
            text.replace("<SKILL_DIR>", "<PROJECT>/.claude/skills/probe")
            .replace("<PROJECT>", str(self.project))
            .replace("<HOME>", str(self.home))
            .replace("<ROOT>", str(self.root))
        )

    def plant(self, name: str, content: object) -> None:
        """A relative name is in the project. Content other than text is written as JSON."""
        text = content if isinstance(content, str) else json.dumps(content)
        path = self.project / self.fill_in(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.fill_in(text), encoding="utf-8")
        path.chmod(0o755 if text.startswith("#!") else 0o644)
