# The default, and the base of every other policy.
version: 1

allow:
  # These describe the user's language and toolchains, and hold no secret.
  env:
    - CI
    - COLUMNS
    - CONDA_PREFIX
    - GOROOT
    - JAVA_HOME
    - LANG
    - LANGUAGE
    - LC_*
    - LOGNAME
    - NO_COLOR
    - NVM_DIR
    - PATH
    - PYENV_ROOT
    - PYENV_VERSION
    - RUSTUP_HOME
    - RUSTUP_TOOLCHAIN
    - TZ
    - USER
    - VIRTUAL_ENV

limits:
  seconds: 120
  processes: 256
  memory-mib: 4096
  written-mib: 2048
  output-mib: 256
  wasm-memory-mib: 512
  wasm-fuel-millions: 20000
