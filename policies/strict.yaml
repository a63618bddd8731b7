# Only approved skills, only narrow rules, and no writes outside the private directories.
# Every shell command of an agent is confined. In a managed policy, only that policy grants.
version: 1
unapproved-skills: false
broad-rules: false
bundled-scripts: false
new-files: false
confine-all: true
user-grants: false
ceiling:
  write: []
