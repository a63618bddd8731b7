//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use skillcage_engine::{Arguments, Engine, Error, Launcher, Overrides, Places, Severity};

use crate::status::{FAILED, FINE};
use crate::terminal::{self, Consent};

/// Runs Agent Skills unmodified, under policy, in a kernel sandbox.
#[derive(Parser)]
#[command(name = "skillcage", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a skill's body with its placeholders and `!` commands filled in
    Render(Render),
    /// Run one command on a skill's behalf
    Exec(Exec),
    /// Show the verdict on each command, and the sandbox it would get; run nothing
    Explain(Explain),
    /// List this project's held and applied changes, or show one
    Changes(Changes),
    /// Apply a held change
    Apply(Apply),
    /// Drop a held change
    Discard(ChangeChoice),
    /// Take an applied change back
    Undo(Undo),
    /// Show what is stored for each project, or free it
    Storage(StorageArgs),
    /// Check skills before a commit or in CI; run nothing
    Check(CheckArgs),
    /// Give a verdict on a skill or plugin, or on all that are installed
    Review(Review),
    /// Pin a skill or plugin, as it is now, together with its grants
    Approve(Approve),
    /// Show or change what an agent's everyday commands may do in this project
    Allow(AllowArgs),
    /// Fetch skills or plugins, review them, and install and approve them
    Add(Add),
    /// Show what is new in added skills, and install that
    Update(Update),
    /// Install exactly the versions that the locks pin
    Restore(Consent),
    /// Take an added skill and its approval away
    Remove(Remove),
    /// Let this project's grants, approvals and validators count
    Trust(TrustArgs),
    /// Show or verify the audit log
    Audit(Audit),
    /// List the skills that agents would find here
    List(ListArgs),
    /// Work with WebAssembly helpers
    #[command(subcommand)]
    Wasm(WasmCommand),
    /// Check what this system can enforce, and whether this project is protected
    Doctor(Doctor),
    /// Make an agent run its skills through skillcage
    Install(Install),
    /// Serve skills to an agent over MCP, on stdin and stdout
    Mcp(PolicyFlags),
    /// Start Claude Code so that no project can unload skillcage
    #[command(disable_help_flag = true)]
    Claude {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Answer one request of an agent
    #[command(hide = true)]
    Hook {
        #[arg(value_parser = ["codex", "gemini", "opencode"])]
        agent: Option<String>,
    },
    /// Run an agent's command under the skills that are active in this session
    #[command(hide = true)]
    Confine {
        session: String,
        #[arg(long)]
        agent: Option<String>,
        #[arg(short = 'c', allow_hyphen_values = true)]
        line: String,
    },
    /// Write shell completions or man pages
    #[command(subcommand)]
    Generate(Generate),
}

#[derive(Args)]
pub struct Changes {
    /// Show this change as a diff
    pub id: Option<String>,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Args)]
pub struct ChangeChoice {
    /// The change [default: the latest that is held, or for undo, applied]
    pub id: Option<String>,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    pub choice: ChangeChoice,
    #[command(flatten)]
    pub consent: Consent,
    /// Also approve this version of the skill, with the smallest grant that applies such a change
    #[arg(long)]
    pub always: bool,
    /// Apply the rest, and leave the files that have changed meanwhile as they are
    #[arg(long)]
    pub skip_conflicts: bool,
    /// A preset or a policy file, on top of the usual layers
    #[arg(long, value_name = "PRESET|FILE")]
    pub policy: Option<String>,
}

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    pub choice: ChangeChoice,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub struct StorageArgs {
    /// Remove the data for undo and the skills' own folders, of this project and of deleted ones
    #[arg(long)]
    pub free: bool,
    /// Of every project
    #[arg(long, requires = "free")]
    pub all: bool,
    /// Held changes too
    #[arg(long, requires = "free")]
    pub held: bool,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Subcommand)]
pub enum Generate {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man { dir: PathBuf },
}

#[derive(Args)]
pub struct Install {
    #[arg(value_parser = ["claude-code", "codex", "gemini", "opencode"])]
    pub agent: String,
    #[command(flatten)]
    pub consent: Consent,
    /// Undo the installation
    #[arg(long)]
    pub uninstall: bool,
    /// Print the files that an administrator deploys, and change nothing
    #[arg(long, conflicts_with = "uninstall")]
    pub managed: bool,
    /// Write the managed files below this folder, such as a package's root, or / itself
    #[arg(long, value_name = "DIR", requires = "managed")]
    pub into: Option<PathBuf>,
    /// Where skillcage is on the machines that get the managed files [default: where it is here]
    #[arg(long, value_name = "PATH", requires = "managed")]
    pub binary: Option<PathBuf>,
    /// Run skills' commands confined, though your settings switched them off
    #[arg(long)]
    pub delegate: bool,
    /// The client whose version is checked [default: claude]
    #[arg(long, value_name = "PATH")]
    pub client: Option<PathBuf>,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Subcommand)]
pub enum WasmCommand {
    /// Run a WASI command as a script call would
    Run(WasmRun),
    /// Turn a Python or JavaScript script into a helper
    Build(WasmBuild),
    /// Start a helper or a validator in a new folder
    New(WasmNew),
    /// Try a validator on sample skills
    Test(WasmTest),
}

#[derive(Args)]
pub struct WasmBuild {
    /// A .py, .js, .mjs, .cjs or .ts file
    pub script: PathBuf,
    /// Where the module goes [default: beside the script]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Build a validator from Python, and not a helper
    #[arg(long)]
    pub validator: bool,
    /// A fixed clock makes runs repeatable [default: real if the script reads the time]
    #[arg(long, value_parser = ["fixed", "real"], conflicts_with = "validator")]
    pub clock: Option<String>,
}

#[derive(Args)]
pub struct WasmNew {
    #[arg(value_parser = ["helper", "validator"])]
    pub kind: String,
    /// A folder that does not exist yet
    pub dir: PathBuf,
    /// What to write it in
    #[arg(long, default_value = "python", value_parser = ["python", "rust"])]
    pub language: String,
}

#[derive(Args)]
pub struct WasmTest {
    /// The .wasm file
    pub validator: PathBuf,
    /// A folder with `pass` and `fail`, each of which holds skills
    #[arg(default_value = "samples")]
    pub samples: PathBuf,
}

#[derive(Args)]
pub struct WasmRun {
    /// A .wasm or .wat file, then its arguments
    #[arg(value_name = "MODULE", required = true, trailing_var_arg = true)]
    pub words: Vec<String>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Render {
    /// A folder, a Markdown file or a name
    pub skill: String,
    #[command(flatten)]
    pub arguments: SkillArguments,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Exec {
    /// A folder, a Markdown file or a name
    pub skill: String,
    /// A bash command line
    #[arg(
        short = 'c',
        value_name = "COMMAND LINE",
        allow_hyphen_values = true,
        required_unless_present = "words",
        conflicts_with = "words"
    )]
    pub line: Option<String>,
    /// A program and its arguments, which no shell reads
    #[arg(last = true, value_name = "PROGRAM")]
    pub words: Vec<String>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Explain {
    /// A folder, a Markdown file or a name
    pub skill: String,
    /// Judge this script call instead of the injections
    #[arg(short = 'c', value_name = "COMMAND LINE", allow_hyphen_values = true, conflicts_with_all = ["raw", "words"])]
    pub line: Option<String>,
    #[command(flatten)]
    pub arguments: SkillArguments,
    #[command(flatten)]
    pub output: FormatFlag,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("repair").args(["fix", "diff"]))]
pub struct CheckArgs {
    /// Skills, commands, plugins, folders or changed scripts [default: the project]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Check what git's index holds, and by default only what the commit changes
    #[arg(long, conflicts_with_all = ["fix", "write_baseline"])]
    pub staged: bool,
    /// The paths are changed files: skip those that are no part of a skill
    #[arg(long)]
    pub changed: bool,
    /// A preset or a policy file, on top of the project's
    #[arg(long, value_name = "PRESET|FILE")]
    pub policy: Option<String>,
    /// How to print the findings
    #[arg(long, value_enum, default_value = "text")]
    pub format: CheckFormat,
    /// The least severity that makes the exit status 1
    #[arg(long, value_enum, default_value = "error")]
    pub fail_on: FailOn,
    /// Leave out the findings in this file [default: .skillcage-baseline.json]
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Accept the present findings, by writing them to the baseline
    #[arg(long, conflicts_with = "repair")]
    pub write_baseline: bool,
    /// Make the safe repairs
    #[arg(long)]
    pub fix: bool,
    /// Show the repairs as a diff, and change nothing
    #[arg(long)]
    pub diff: bool,
    /// With --fix or --diff: also cut allowed-tools down to what each skill uses
    #[arg(long, requires = "repair")]
    pub least_privilege: bool,
    /// Print the reference of all rules
    #[arg(long, exclusive = true)]
    pub list_rules: bool,
    /// Say what one rule means, and how to mend its findings
    #[arg(long, value_name = "RULE", exclusive = true)]
    pub explain: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
    Sarif,
    Github,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FailOn {
    Error,
    Warning,
    Note,
    Never,
}

impl FailOn {
    pub fn status(self, mut severities: impl Iterator<Item = Severity>) -> u8 {
        let least = match self {
            Self::Error => Severity::Error,
            Self::Warning => Severity::Warning,
            Self::Note => Severity::Note,
            Self::Never => return FINE,
        };
        if severities.any(|severity| severity >= least) { FAILED } else { FINE }
    }
}

#[derive(Args)]
pub struct Review {
    /// A skill, a plugin, a folder, an archive, or a git `URL#REF:PATH` [default: all that are installed]
    #[arg(value_name = "SKILL")]
    pub subject: Option<String>,
    /// The least severity that makes the exit status 1
    #[arg(long, value_enum, default_value = "error")]
    pub fail_on: FailOn,
    /// Compare with this version instead of the approved one
    #[arg(long, value_name = "OLD", requires = "subject")]
    pub against: Option<String>,
    /// Also try it out in the sandbox, on a copy, with decoy secrets and a stand-in network
    #[arg(long, requires = "subject")]
    pub run: bool,
    /// Show every finding and command, and not only the verdict
    #[arg(long)]
    pub full: bool,
    /// A preset or a policy file to judge it by
    #[arg(long, value_name = "PRESET|FILE")]
    pub policy: Option<String>,
    /// How to print the report
    #[arg(long, value_enum, default_value = "text")]
    pub format: ReviewFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReviewFormat {
    Text,
    Json,
    Markdown,
    Html,
}

#[derive(Args)]
pub struct AllowArgs {
    /// In every project
    #[arg(long)]
    pub everywhere: bool,
    /// Take these grants back, or all if none is given
    #[arg(long)]
    pub revoke: bool,
    #[command(flatten)]
    pub grants: GrantFlags,
}

#[derive(Args)]
pub struct Approve {
    /// A skill, a plugin, an archive, or a git `URL#REF:PATH`
    #[arg(value_name = "SKILL")]
    pub subject: String,
    /// Keep the approval in the project's skillcage.lock
    #[arg(long, conflicts_with = "managed")]
    pub project: bool,
    /// Keep the approval in /etc/skillcage, for every user
    #[arg(long)]
    pub managed: bool,
    /// Also start its hooks, servers and mods that cannot be confined, with your full rights
    #[arg(long)]
    pub unconfined: bool,
    /// Take the approval back
    #[arg(long)]
    pub revoke: bool,
    #[command(flatten)]
    pub approval: ApprovalFlags,
}

#[derive(Args)]
pub struct ApprovalFlags {
    #[command(flatten)]
    pub consent: Consent,
    /// Approve it even though its verdict is "dangerous"
    #[arg(long)]
    pub accept_danger: bool,
    /// Approve it in spite of this one finding
    #[arg(long, value_name = "ID")]
    pub accept: Vec<String>,
    /// First try it out in the sandbox, as `review --run` does
    #[arg(long)]
    pub run: bool,
    /// Show every finding and command, and not only the verdict
    #[arg(long)]
    pub full: bool,
    /// Let the approval end after a time such as 90d, or when a UTC date begins
    #[arg(long, value_name = "WHEN")]
    pub expires: Option<String>,
    /// Keep this text with the approval
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub policy: PolicyFlags,
}

#[derive(Args)]
pub struct Add {
    /// OWNER/REPO, a git `URL#REF:PATH`, a folder's address on GitHub or GitLab, or a .zip, .skill or .tgz archive
    pub source: String,
    /// The skill or plugin to take from it; give this once for each
    #[arg(long, visible_alias = "plugin", value_name = "NAME")]
    pub skill: Vec<String>,
    /// Take all that it holds
    #[arg(long, conflicts_with = "skill")]
    pub all: bool,
    /// Only list what it holds, with descriptions and verdicts
    #[arg(long, conflicts_with_all = ["skill", "all"])]
    pub list: bool,
    /// Install it in this project, and approve it in the project's skillcage.lock
    #[arg(long)]
    pub project: bool,
    /// Whose folder it goes into; the last three share one
    #[arg(long, default_value = "claude-code", value_parser = ["claude-code", "codex", "gemini", "opencode"])]
    pub agent: String,
    #[command(flatten)]
    pub approval: ApprovalFlags,
}

#[derive(Args)]
pub struct Update {
    /// Its name or folder [default: all that `add` installed]
    pub skill: Option<String>,
    /// Go to this branch, tag or commit, and follow it from now on
    #[arg(long, value_name = "REF", requires = "skill")]
    pub to: Option<String>,
    #[command(flatten)]
    pub approval: ApprovalFlags,
}

#[derive(Args)]
pub struct Remove {
    /// Its name or folder
    pub skill: String,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Args)]
pub struct TrustArgs {
    #[command(flatten)]
    pub consent: Consent,
    /// Take the trust back
    #[arg(long)]
    pub revoke: bool,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Audit {
    #[command(subcommand)]
    pub action: Option<AuditAction>,
    /// Only this skill's records
    #[arg(long, value_name = "NAME")]
    pub skill: Option<String>,
    /// Only records of this kind
    #[arg(long, value_parser = ["decision", "outcome", "need", "change", "request", "use", "read", "head-missing", "reset", "answer", "unconfined", "approval", "revocation", "trust"])]
    pub event: Option<String>,
    /// Only records from a duration ago, such as 2h, or from a UTC date or time on
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Only refusals, and runs that were denied something
    #[arg(long)]
    pub denied: bool,
    /// Only records that hold this text, and the later ones of the same run
    #[arg(long, value_name = "TEXT")]
    pub grep: Option<String>,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Subcommand)]
pub enum AuditAction {
    /// Check that no record was edited, removed or reordered
    Verify(FormatFlag),
    /// Set a damaged log aside, and begin a new one
    Reset(Consent),
    /// Show which skills ran where, and what they needed
    Summary(Logs),
    /// Print the smallest policy under which the logged work would pass
    Suggest(Logs),
    /// Send the policy's collector every record that it lacks
    Send,
}

#[derive(Args)]
pub struct Logs {
    /// Log files, or folders with .jsonl files at any depth [default: your own log]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Only records from a duration ago, such as 14d, or from a UTC date or time on
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Args)]
pub struct ListArgs {
    /// A preset or a policy file, on top of the usual layers
    #[arg(long, value_name = "PRESET|FILE")]
    pub policy: Option<String>,
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    pub output: FormatFlag,
}

#[derive(Args)]
pub struct FormatFlag {
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct SkillArguments {
    /// The skill's arguments; put `--` before any that starts with a dash
    #[arg(value_name = "ARG")]
    words: Vec<String>,
    /// The arguments as one string, as typed after the skill's name
    #[arg(
        long = "arguments",
        value_name = "RAW STRING",
        allow_hyphen_values = true,
        conflicts_with = "words"
    )]
    raw: Option<String>,
}

impl SkillArguments {
    pub fn parse(&self) -> Arguments {
        self.raw
            .as_deref()
            .map_or_else(|| Arguments::from_words(self.words.clone()), Arguments::from_raw)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// A preset or a policy file, on top of the usual layers
    #[arg(long, value_name = "PRESET|FILE")]
    policy: Option<String>,
    #[command(flatten)]
    grants: GrantFlags,
}

#[derive(Args)]
pub struct GrantFlags {
    /// Kill each command after this long [default: 120]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// Also allow reading these paths
    #[arg(long, value_name = "GLOB")]
    allow_read: Vec<String>,
    /// Also allow changing these paths
    #[arg(long, value_name = "GLOB")]
    allow_write: Vec<String>,
    /// Allow connections to this host, on ports 80 and 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_net: Vec<String>,
    /// Allow only GET and HEAD requests to this host
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_download: Vec<String>,
    /// Pass on this environment variable
    #[arg(long, value_name = "NAME")]
    allow_env: Vec<String>,
    /// Allow connections to this Unix socket
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<String>,
    /// Allow commands that match this pattern, such as 'python3 *'
    #[arg(long, value_name = "PATTERN")]
    allow_command: Vec<String>,
    /// Add a named grant, such as git-write or project-write
    #[arg(long, value_name = "NAME")]
    grant: Vec<String>,
}

impl GrantFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            policy: None,
            allow_socket: self.allow_socket.clone(),
            allow_command: self.allow_command.clone(),
            timeout_seconds: self.timeout,
            allow_read: self.allow_read.clone(),
            allow_write: self.allow_write.clone(),
            allow_net: self.allow_net.clone(),
            allow_download: self.allow_download.clone(),
            allow_env: self.allow_env.clone(),
            grants: self.grant.clone(),
        }
    }
}

impl PolicyFlags {
    pub fn overrides(&self) -> Overrides {
        Overrides { policy: self.policy.clone(), ..self.grants.overrides() }
    }

    pub fn engine(&self, launcher: Launcher) -> Result<Engine, Error> {
        Ok(Engine::new(launcher, Places::current()?, &self.overrides())?
            .with_progress(terminal::show_progress)
            .with_compile_progress(terminal::show_compiling))
    }
}
