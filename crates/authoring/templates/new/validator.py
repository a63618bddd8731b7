"""A skillcage validator that bans force pushes. The build makes `wit_world` from the interface."""

from wit_world.exports import hooks  # type: ignore[import-not-found]

Settings = list[tuple[str, list[str]]]


class Hooks:
    def enabled(self, settings: Settings) -> hooks.Hook:
        """The hooks to call, joined by `|`."""
        return hooks.Hook.CHECK_COMMAND

    def check_skill(self, settings: Settings, file: hooks.File) -> list[hooks.Finding]:
        """Findings in one text file. A span counts bytes of UTF-8."""
        return []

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
