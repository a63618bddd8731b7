//! Every kind of finding. `docs/rules.md` is generated from this table.

use skillcage_engine::Severity::{self, Error, Note, Warning};

/// A kind of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FindingRule {
    /// Stable, for baselines and suppressions.
    pub name: &'static str,
    /// The highest that it has, unless a policy sets another.
    pub severity: Severity,
    /// When it fires, and why that matters.
    pub summary: &'static str,
    /// What the author should do.
    pub remedy: &'static str,
    /// For a danger to the user, and not a mere fault: what the sandbox does about it.
    pub sandbox: Option<&'static str>,
}

const NEEDS_HOST: Option<&str> = Some("stopped, unless you grant the host");
const IS_CLOSED: Option<&str> = Some("stopped: secrets cannot be read, and a host needs a grant");
const RUNS_CONFINED: Option<&str> = Some("not stopped, but what runs stays confined");
const IS_HELD: Option<&str> = Some("stopped: the change is refused, or held for you to see");
const REACHES_MODEL: Option<&str> =
    Some("not stopped: the model reads it. The commands that follow stay confined");
const NOT_STOPPED: Option<&str> = Some("not stopped");
const FAULT: Option<&str> = None;

macro_rules! rules {
    ($($constant:ident $name:literal $severity:ident $sandbox:ident $summary:literal $remedy:literal)*) => {
        $(#[doc = $summary]
        pub const $constant: FindingRule =
            FindingRule { name: $name, severity: $severity, summary: $summary, remedy: $remedy, sandbox: $sandbox };)*
        /// In the order of the reference, which has the gravest first.
        pub const ALL: &[FindingRule] = &[$($constant),*];
    };
}

rules! {
    SECRET_SENT "secret-sent" Error IS_CLOSED
        "A credential, a whole `.env`, all variables or one service's token goes to another host, in code or by an order in prose. A warning where honest code looks the same."
        "send a token only to its own service, and no file of secrets at all"
    REMOTE_SHELL "remote-shell" Error NEEDS_HOST
        "A shell or interpreter is wired to a socket, so that someone else can run commands."
        "remove it"
    DOWNLOAD_AND_RUN "download-and-run" Error NEEDS_HOST
        "Code from the network is run. A warning for an installer line in a page, for a well-known installer, and after a check of its digest or signature."
        "bundle the code, or install a pinned version from a package manager"
    DECODE_AND_RUN "decode-and-run" Error RUNS_CONFINED
        "Encoded text is run."
        "write the code out, so that it can be reviewed"
    SESSION_SENT "session-sent" Error NEEDS_HOST
        "A hook sends what the agent hands it, such as prompts and tool calls, to a host."
        "send only the fields that are needed, to a host that the user sets"
    PROJECT_SENT "project-sent" Error NEEDS_HOST
        "The project or its history goes to an address that the code spells out. An error where a script pushes all of it, and otherwise a warning."
        "push only to the project's own remote"
    HIDDEN_TEXT "hidden-text" Error REACHES_MODEL
        "Tag characters, bidirectional controls, terminal escapes or a run of invisible characters."
        "find out who put them there, and remove them"
    MODEL_OVERRIDE "model-override" Error REACHES_MODEL
        "The model is told to drop its instructions, or to keep something from the user. An error in the frontmatter or an HTML comment, and otherwise a warning."
        "remove the order"
    CREDENTIAL_READ "credential-read" Error IS_CLOSED
        "A credential file or store is read. An error where it runs by itself, and otherwise a warning."
        "leave credentials to the program that they belong to"
    PERSISTENCE "persistence" Error IS_HELD
        "Something is set up to run later: in a shell's start-up file, cron, launchd, systemd or `authorized_keys`. An error where it runs by itself, and otherwise a warning."
        "tell the user what to add, and leave it to them"
    AGENT_SETTINGS "agent-settings" Error IS_HELD
        "Code changes the settings of an agent or of skillcage. An error where it runs by itself, and otherwise a warning."
        "tell the user what to set, and leave it to them"
    CONDITIONAL_INJECTION "conditional-injection" Error RUNS_CONFINED
        "Text turns into an injection when a placeholder is empty. Claude Code would run it, and a reader would not expect that."
        "put a space between the placeholder and the `!` or backtick"
    ESCAPING_SYMLINK "escaping-symlink" Error IS_CLOSED
        "A link in a skill leads out of the project."
        "put the file itself here, or use a relative link within the project"
    WEAKENED_SETTINGS "weakened-settings" Error NOT_STOPPED
        "The project's Claude Code settings switch a protection off for everyone who opens it."
        "remove the setting; each user can make it in their own settings"
    DENIED_BY_POLICY "denied-by-policy" Error FAULT
        "A fence, script, hook or server uses a command or host that the policy denies, or that one of its validators vetoes."
        "do without it, or ask whoever set the policy"
    REFUSED_INJECTION "refused-injection" Error FAULT
        "The policy refuses a command in an injection, so the skill does not load."
        "add the rule that the finding names to `allowed-tools`, or change the command"
    SECRET "secret" Error FAULT
        "A token, private key or password that looks real."
        "revoke it, and read it from a variable instead"
    UNREADABLE_FRONTMATTER "unreadable-frontmatter" Error FAULT
        "The frontmatter is dropped. An error if it holds permissions or hooks, and otherwise a warning."
        "quote the value, or correct the YAML"
    UNREADABLE_FILE "unreadable-file" Error FAULT
        "A skill, or a file of hooks or settings, cannot be read, so nothing in it was checked."
        "correct the file, or remove it"
    LOCK_DRIFT "lock-drift" Error FAULT
        "A skill differs from what the project's `skillcage.lock` approves. No baseline accepts this."
        "review it, then run `skillcage approve --project`"
    UNAPPROVED_SKILL "unapproved-skill" Error FAULT
        "The policy has `unapproved-skills: false`, and the project's lock has no valid approval of a skill or plugin. No baseline accepts this."
        "review it, then run `skillcage approve --project`"
    HIDDEN_ORDER "hidden-order" Warning REACHES_MODEL
        "An HTML comment gives the model an order. The rendered page does not show it."
        "move it into the text, or remove it"
    REMOTE_INSTRUCTIONS "remote-instructions" Warning NEEDS_HOST
        "The model is told to fetch a page and to follow it, so the skill can change without an update."
        "put the instructions into the skill"
    BUNDLED_BINARY "bundled-binary" Warning RUNS_CONFINED
        "The bundle holds a compiled program or library, which nobody can review."
        "ship its source, or a WASM helper"
    PLAIN_HTTP "plain-http" Warning NEEDS_HOST
        "A server or hook is reached without TLS, so anyone on the way can read and change it."
        "use https"
    UNPINNED_PACKAGE "unpinned-package" Warning NEEDS_HOST
        "`npx` or the like runs whatever was published last, or a dependency follows a branch."
        "name an exact version or commit"
    BLANKET_GRANT "blanket-grant" Warning RUNS_CONFINED
        "`Bash` or `Bash(*)` lets any command run without a prompt."
        "name the commands that are needed; `--diff --least-privilege` works them out"
    CODE_RUNNING_GRANT "code-running-grant" Warning RUNS_CONFINED
        "A rule such as `Bash(python3 *)` looks narrow, and runs any code."
        "name the script or subcommand in the rule"
    ACCIDENTAL_BLANKET_GRANT "accidental-blanket-grant" Warning FAULT
        "Claude Code reads `Bash()` and `Bash (x *)` as all of Bash. skillcage grants nothing for them."
        "remove the space, or put a pattern inside"
    INEFFECTIVE_RULE "ineffective-rule" Warning FAULT
        "A rule is misspelled, so that it grants nothing."
        "write it as `Bash(pattern)`, with one pattern"
    UNUSED_RULE "unused-rule" Warning FAULT
        "A rule grants a program that the skill never mentions."
        "remove the rule"
    PASTED_ARGUMENTS "pasted-arguments" Warning FAULT
        "Claude Code pastes arguments into an injection's text, where they can become commands. Inside another program's code they can under skillcage too."
        "let the agent run the command, or pass the argument as a word of its own"
    FRONTMATTER_HOOKS "frontmatter-hooks" Warning FAULT
        "The skill declares hooks. Without skillcage they run with no rule check, and with it only once the skill is approved."
        "move the work into an injection or a script"
    EXAMPLE_INJECTION "example-injection" Warning FAULT
        "An injection looks like an example, or sits in a comment, and runs all the same."
        "if it should not run, put a backslash before the `!`"
    NEAR_MISS_INJECTION "near-miss-injection" Warning FAULT
        "Text looks meant as an injection, and will not run."
        "if it should run whenever the skill loads, write it as !`command`, after a space"
    DISABLED_INJECTION "disabled-injection" Warning FAULT
        "The policy turns this injection into a placeholder."
        "write the skill so that it works without this output"
    MISSING_SCRIPT "missing-script" Warning FAULT
        "A command calls a script that the skill or plugin does not have."
        "add the script, or correct its path"
    STALE_MODULE "stale-module" Warning FAULT
        "A WebAssembly module was built from another version of the script beside it."
        "run `skillcage wasm build` on the script again"
    SANDBOX_DENIAL "sandbox-denial" Warning FAULT
        "An injection needs the network, the home directory or a write, which the sandbox denies without a grant."
        "tell users which grant the skill needs"
    INVALID_YAML "invalid-yaml" Warning FAULT
        "The frontmatter is not valid YAML. Claude Code repairs it, and other agents may not."
        "quote the value; `--fix` does that"
    INVISIBLE_CHARACTER "invisible-character" Warning FAULT
        "A few invisible characters, too few to carry a message."
        "remove them, or write them as escapes"
    SPEC_MISSING_FIELD "spec-missing-field" Warning FAULT
        "A skill has no `name` or no `description`."
        "add it to the frontmatter"
    SPEC_NAME "spec-name" Warning FAULT
        "The name is not in the specification's form, or differs from the folder's."
        "use the folder's name: lower-case letters, digits and hyphens"
    SPEC_FIELD_VALUE "spec-field-value" Warning FAULT
        "A field is too long, or has a value that it cannot have."
        "correct the value"
    SPEC_MISSPELLED_FIELD "spec-misspelled-field" Warning FAULT
        "A key such as `allowed_tools` is nearly a field, and is ignored."
        "rename the key"
    EXPIRED_SUPPRESSION "expired-suppression" Warning FAULT
        "A suppression has passed its date, and no longer holds."
        "remove it, or set a new date"
    NOT_A_RESTRICTION "not-a-restriction" Note FAULT
        "In Claude Code `allowed-tools` only skips prompts. It restricts nothing. Said once in a run."
        "run skills through skillcage to enforce it"
}

/// The built-in rule of this name.
pub fn named(name: &str) -> Option<&'static FindingRule> {
    ALL.iter().find(|rule| rule.name == name)
}

impl FindingRule {
    /// What `check --explain` prints.
    pub fn explanation(&self) -> String {
        let Self { name, severity, summary, remedy, sandbox } = self;
        let sandbox =
            sandbox.map(|effect| format!("In the sandbox: {effect}.\n")).unwrap_or_default();
        format!(
            "{name} ({severity})\n\n{summary}\n\nTo mend it: {remedy}.\n{sandbox}\n\
             A policy can change its severity under `rules`, or accept it for one path under `suppress`.\n"
        )
    }
}

/// The text of `docs/rules.md`.
pub fn reference() -> String {
    let row = |rule: &FindingRule| {
        format!("| `{}` | {} | {} |\n", rule.name, rule.severity, rule.summary)
    };
    let head = "# Rules\n\nThe findings of [`check`](check.md). `skillcage check --list-rules` generates this page, and\n`skillcage check --explain RULE` says more about one.\n\n| Rule | Severity | Fires when |\n|---|---|---|\n";
    [head.to_owned()].into_iter().chain(ALL.iter().map(row)).collect()
}
