# The named grants that `--grant` and `allow.grants` know without further set-up.
version: 1

grants:
  git-write:
    description: Stage and commit. Hooks and configuration stay closed.
    git: write

  project-write:
    description: Change any file of the project, but for protected paths and secrets.
    write: ["**"]

  github-read:
    description: Read through gh and fetch through git, with your token, which the skill never sees.
    github-read: github.com
