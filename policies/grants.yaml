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

  github-write:
    description: The same, and push a branch, open a pull request and comment, in this project's repository.
    github-write: github.com

  git-sign:
    description: Sign commits and tags with your SSH or GPG key, which stays outside the sandbox.
    signs-commits: true

  open-ports:
    description: Let programs on this machine, such as your browser, reach the servers that a command starts.

  open-pages:
    description: Open an HTML file or a page of the project's servers in your browser, where its scripts run outside the sandbox.

  transcript:
    description: Let a hook read the transcript of the session that has started it.

  anthropic-api:
    description: Send messages to Claude with your ANTHROPIC_API_KEY, which the skill never sees.
    routes:
      - host: api.anthropic.com
        methods: [POST]
        paths: [/v1/messages, /v1/messages/count_tokens]
        headers: [anthropic-beta, anthropic-version, x-api-key]
    credentials:
      - host: api.anthropic.com
        variable: ANTHROPIC_API_KEY
        header: x-api-key
        from-env: [ANTHROPIC_API_KEY]
