//! Every kind of finding. `docs/rules.md` is generated from this table.

use skillcage_engine::Severity::{self, Error, Note, Warning};

/// A kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Stable, for baselines and suppressions.
    pub name: &'static str,
    /// The highest that it can have.
    pub severity: Severity,
    /// When it fires, and why that matters.
    pub summary: &'static str,
}

macro_rules! rules {
    ($($constant:ident $name:literal $severity:ident $summary:literal)*) => {
        $(#[doc = $summary] pub const $constant: Rule = Rule { name: $name, severity: $severity, summary: $summary };)*
        /// In the order of the reference.
        pub const ALL: &[Rule] = &[$($constant),*];
    };
}

rules! {
    REFUSED_INJECTION "refused-injection" Error
        "The policy refuses a command in an injection, so the skill does not load."
    CONDITIONAL_INJECTION "conditional-injection" Error
        "Text turns into an injection when a placeholder is empty. Claude Code would run it, and a reader would not expect that."
    DOWNLOAD_AND_RUN "download-and-run" Error
        "Code from the network goes to a shell or interpreter. An error where it runs by itself, and a warning where the agent is told to run it."
    DECODE_AND_RUN "decode-and-run" Error
        "Encoded text goes to a shell or interpreter. An error where it runs by itself, and a warning where the agent is told to run it."
    CREDENTIAL_READ "credential-read" Error
        "A credential file or store is read. An error where it runs by itself, and a warning where the agent is told to run it."
    HIDDEN_TEXT "hidden-text" Error
        "Tag characters, bidirectional controls, terminal escapes or a run of invisible characters."
    SECRET "secret" Error
        "A token, private key or password that looks real."
    ESCAPING_SYMLINK "escaping-symlink" Error
        "A link in a skill leads out of the project."
    UNREADABLE_FRONTMATTER "unreadable-frontmatter" Error
        "The frontmatter is dropped. An error if it holds permissions or hooks, and otherwise a warning."
    UNREADABLE_FILE "unreadable-file" Error
        "A skill, or a file of hooks or settings, cannot be read, so nothing in it was checked."
    WEAKENED_SETTINGS "weakened-settings" Error
        "The project's Claude Code settings switch a protection off for everyone who opens it."
    LOCK_DRIFT "lock-drift" Error
        "A skill differs from what the project's `skillcage.lock` approves."
    BLANKET_GRANT "blanket-grant" Warning
        "`Bash` or `Bash(*)` lets any command run without a prompt."
    CODE_RUNNING_GRANT "code-running-grant" Warning
        "A rule such as `Bash(python3 *)` looks narrow, and runs any code."
    ACCIDENTAL_BLANKET_GRANT "accidental-blanket-grant" Warning
        "Claude Code reads `Bash()` and `Bash (x *)` as all of Bash. skillcage grants nothing for them."
    INEFFECTIVE_RULE "ineffective-rule" Warning
        "A rule is misspelled, so that it grants nothing."
    UNUSED_RULE "unused-rule" Warning
        "A rule grants a program that the skill never mentions."
    PASTED_ARGUMENTS "pasted-arguments" Warning
        "Claude Code pastes arguments into an injection's text, where they can become commands. Inside another program's code they can under skillcage too."
    FRONTMATTER_HOOKS "frontmatter-hooks" Warning
        "The skill declares hooks. They run unconfined, with no rule check, even when shell execution is disabled."
    EXAMPLE_INJECTION "example-injection" Warning
        "An injection looks like an example, or sits in a comment, and runs all the same."
    NEAR_MISS_INJECTION "near-miss-injection" Warning
        "Text looks meant as an injection, and will not run."
    DISABLED_INJECTION "disabled-injection" Warning
        "The policy turns this injection into a placeholder."
    MISSING_SCRIPT "missing-script" Warning
        "A command calls a script that the skill or plugin does not have."
    UNPINNED_PACKAGE "unpinned-package" Warning
        "`npx` or the like runs whatever was published last."
    SANDBOX_DENIAL "sandbox-denial" Warning
        "An injection needs the network, the home directory or a write, which the sandbox denies without a grant."
    INVALID_YAML "invalid-yaml" Warning
        "The frontmatter is not valid YAML. Claude Code repairs it, and other agents may not."
    INVISIBLE_CHARACTER "invisible-character" Warning
        "A few invisible characters, too few to carry a message."
    SPEC_MISSING_FIELD "spec-missing-field" Warning
        "A skill has no `name` or no `description`."
    SPEC_NAME "spec-name" Warning
        "The name is not in the specification's form, or differs from the folder's."
    SPEC_FIELD_VALUE "spec-field-value" Warning
        "A field is too long, or has a value that it cannot have."
    SPEC_MISSPELLED_FIELD "spec-misspelled-field" Warning
        "A key such as `allowed_tools` is nearly a field, and is ignored."
    EXPIRED_SUPPRESSION "expired-suppression" Warning
        "A suppression has passed its date, and no longer holds."
    NOT_A_RESTRICTION "not-a-restriction" Note
        "In Claude Code `allowed-tools` only skips prompts. It restricts nothing. Said once in a run."
}

/// The text of `docs/rules.md`.
pub fn reference() -> String {
    let row = |rule: &Rule| format!("| `{}` | {} | {} |\n", rule.name, rule.severity, rule.summary);
    let head = "# Rules\n\nThe findings of [`check`](check.md). `skillcage check --list-rules` generates this page.\n\n| Rule | Severity | Fires when |\n|---|---|---|\n";
    [head.to_owned()].into_iter().chain(ALL.iter().map(row)).collect()
}
