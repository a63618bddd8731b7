- id: skillcage
  name: skillcage check
  description: Checks Agent Skills, their scripts and hooks, and Claude Code's project settings.
  entry: scripts/prebuilt check --changed --
  language: script
  # Any script can be one that a skill runs, and a link has no text.
  types: []
  types_or: [text, symlink, binary]
  require_serial: true
  # Warnings do not fail the hook, and pre-commit otherwise hides the output of one that passes.
  verbose: true
