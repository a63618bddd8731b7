# Only approved skills run. Under them, the agent edits, builds and commits as usual, and people
# can answer questions, but no answer lets anything write outside the project and /tmp.
version: 1
unapproved-skills: false
exceptions: true
everyday:
  grants: [project-write, git-write]
ceiling:
  write: ["**", "/tmp/**"]
  grants:
    - anthropic-api
    - git-sign
    - git-write
    - github-read
    - github-write
    - open-pages
    - open-ports
    - project-write
    - transcript
