# Skills are text only: each injection becomes a placeholder, and script calls are refused.
version: 1
shell: false
