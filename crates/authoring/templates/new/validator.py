"""A skillcage validator that bans force pushes.

`validator.wit`, beside this file, describes each hook and type. The build makes `wit_world` from
the same interface.
"""

import re

from wit_world.exports import hooks  # type: ignore[import-not-found]

Settings = list[tuple[str, list[str]]]

# A span counts bytes of UTF-8, not characters, so this pattern is for bytes.
FORCE_PUSH = re.compile(rb"git push --force\b")


class Hooks:
    def enabled(self, settings: Settings) -> hooks.Hook:
        """The hooks to call, joined by `|`."""
        return hooks.Hook.CHECK_SKILL | hooks.Hook.CHECK_COMMAND

    def check_skill(self, settings: Settings, file: hooks.File) -> list[hooks.Finding]:
        """Findings in one text file. An error in a skill's own file refuses its run."""
        return [
            hooks.Finding(
                rule="force-push",
                severity=hooks.Severity.ERROR,
                message="a force push can destroy the work of others",
                help="push without `--force`",
                span=hooks.Span(start=match.start(), end=match.end()),
            )
            for match in FORCE_PUSH.finditer(file.text.encode())
        ]

    def check_command(self, settings: Settings, command: hooks.Command) -> str | None:
        """A reason against one command."""
        forces = any(word == "-f" or word.startswith(("--force", "+")) for word in command.words)
        return (
            "force pushes are not allowed"
            if command.words[:2] == ["git", "push"] and forces
            else None
        )

    def filter_output(self, settings: Settings, text: str) -> list[hooks.Span]:
        """The stretches of these lines of output to hide."""
        return []
