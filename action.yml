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
runs:
  using: composite
  steps:
    - name: Find the version
      id: version
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        files=$(find Cargo.* crates integrations policies -type f -print0 | sort -z | xargs -0 sha256sum)
        digest=$(sha256sum <<<"${ImageOS:-} $files" | cut -c1-32)
        echo "digest=$digest" >> "$GITHUB_OUTPUT"
    - name: Restore the binary
      id: cache
      uses: actions/cache@v4
      with:
        path: ${{ runner.temp }}/skillcage
        key: skillcage-${{ runner.os }}-${{ runner.arch }}-${{ steps.version.outputs.digest }}
    - name: Build the binary
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      # From the action's folder, so that the checked project's cargo configuration has no say.
      run: cd "$GITHUB_ACTION_PATH" && cargo install --quiet --locked --path . --root "$RUNNER_TEMP/skillcage"
    - name: Check
      shell: bash
      env:
        TARGET: ${{ inputs.path }}
        POLICY: ${{ inputs.policy }}
        FAIL_ON: ${{ inputs.fail-on }}
        SARIF_FILE: ${{ inputs.sarif-file }}
      run: |
        check=("$RUNNER_TEMP/skillcage/bin/skillcage" check --policy "$POLICY")
        if [[ -n $SARIF_FILE ]]; then
          "${check[@]}" --format sarif --fail-on never -- "$TARGET" > "$SARIF_FILE"
        fi
        "${check[@]}" --format github --fail-on "$FAIL_ON" -- "$TARGET"
