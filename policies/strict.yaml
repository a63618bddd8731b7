# Only approved skills, only narrow rules, and no writes outside the private directories.
version: 1
unapproved-skills: false
broad-rules: false
bundled-scripts: false
new-files: false
ceiling:
  write: []
