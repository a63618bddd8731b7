name: skillcage check
description: Checks Agent Skills, their scripts and hooks, and annotates the pull request.
inputs:
  path:
    description: The skill, plugin or folder to check.
    default: .
  policy:
    description: A preset or a policy file.
    default: standard
  fail-on:
    description: The least severity that fails the step (error, warning, note or never).
    default: error
  sarif-file:
    description: Also write SARIF here, for code scanning.
    default: ""
  sha256:
    description: The digest that the release's SHA256SUMS must have.
    default: ""
runs:
  using: composite
  steps:
    - name: Check
      shell: bash
      env:
        TARGET: ${{ inputs.path }}
        POLICY: ${{ inputs.policy }}
        FAIL_ON: ${{ inputs.fail-on }}
        SARIF_FILE: ${{ inputs.sarif-file }}
        SKILLCAGE_SHA256: ${{ inputs.sha256 }}
        REPOSITORY: ${{ github.action_repository }}
      run: |
        version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml" | head -n1)
        export SKILLCAGE_DIST=${SKILLCAGE_DIST:-$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v$version}
        check=("$GITHUB_ACTION_PATH/scripts/prebuilt" check --policy "$POLICY")
        if [[ -n $SARIF_FILE ]]; then
          "${check[@]}" --format sarif --fail-on never -- "$TARGET" > "$SARIF_FILE"
        fi
        "${check[@]}" --format github --fail-on "$FAIL_ON" -- "$TARGET"
