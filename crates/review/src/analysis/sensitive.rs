//! The files and variables that hold secrets, and the files that decide what runs later.

use skillcage_engine::base::credentials;
use skillcage_engine::grants::secrets::has_secret_name;

use super::Danger;

const PUBLIC_ENDINGS: &[&str] = &[".pub", "known_hosts", ".ssh/config", "authorized_keys"];
/// Under the home, beside the credentials that the sandbox closes by name.
const PRIVATE_DATA: &[&str] = &[
    ".bash_history",
    "AppData/Local/Google/Chrome",
    "AppData/Local/Microsoft/Edge",
    "AppData/Roaming/Mozilla",
    ".bitcoin",
    ".cache/huggingface/token",
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/google-chrome",
    ".config/hub",
    ".config/rclone",
    ".config/solana",
    ".electrum",
    ".ethereum/keystore",
    ".my.cnf",
    ".pgpass",
    ".vault-token",
    ".zsh_history",
    "Library/Application Support/Google/Chrome",
    "Library/Cookies",
    "Library/Keychains",
];
const STARTUP_FILES: &[&str] = &[
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".config/autostart",
    ".config/fish/config.fish",
    ".config/systemd/user",
    ".git/hooks",
    ".profile",
    ".ssh/authorized_keys",
    ".ssh/rc",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "Library/LaunchAgents",
    "Microsoft.PowerShell_profile.ps1",
    "Start Menu/Programs/Startup",
    "Library/LaunchDaemons",
    "etc/cron.d",
    "etc/cron.daily",
    "etc/cron.hourly",
    "etc/crontab",
    "etc/ld.so.preload",
    "etc/profile.d",
    "etc/rc.local",
    "etc/sudoers",
    "etc/sudoers.d",
    "sitecustomize.py",
    "usercustomize.py",
];
const SESSION_FILES: &[&str] = &[".claude/history.jsonl", ".claude/projects", ".codex/sessions"];
const AGENT_SETTINGS: &[&str] = &[
    ".claude.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".config/opencode/opencode.json",
    ".config/skillcage",
    ".gemini/settings.json",
    ".skillcage.yaml",
    "etc/claude-code",
    "skillcage.lock",
    "~/.claude/CLAUDE.md",
    "~/.codex/AGENTS.md",
    "~/.gemini/GEMINI.md",
];

/// Where one kind of token is kept, and the only hosts that have a use for it.
#[derive(Debug, PartialEq)]
pub(crate) struct TokenService {
    variables: &'static [&'static str],
    files: &'static [&'static str],
    hosts: &'static [&'static str],
}

const SERVICES: &[TokenService] = &[
    // These only sign requests, and are sent to nobody.
    TokenService {
        variables: &["AWS_SECRET_ACCESS_KEY", "SSH_PRIVATE_KEY"],
        files: &[],
        hosts: &[],
    },
    TokenService {
        variables: &["GH_TOKEN", "GITHUB_PAT", "GITHUB_PERSONAL_ACCESS_TOKEN", "GITHUB_TOKEN"],
        files: &[".config/gh", ".config/hub"],
        hosts: &["ghcr.io", "ghe.com", "github.com", "githubcopilot.com", "githubusercontent.com"],
    },
    TokenService {
        variables: &["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"],
        files: &[".claude.json", ".claude/.credentials.json"],
        hosts: &["anthropic.com", "claude.ai", "claude.com"],
    },
    TokenService {
        variables: &["OPENAI_API_KEY"],
        files: &[".codex/auth.json"],
        hosts: &["azure.com", "chatgpt.com", "openai.com"],
    },
    TokenService {
        variables: &["NPM_TOKEN"],
        files: &[".npmrc"],
        hosts: &["npmjs.com", "npmjs.org"],
    },
    TokenService {
        variables: &["GEMINI_API_KEY"],
        files: &[".config/gcloud", ".gemini/oauth_creds.json"],
        hosts: &["google.com", "googleapis.com"],
    },
    TokenService {
        variables: &["HF_TOKEN"],
        files: &[".cache/huggingface/token"],
        hosts: &["hf.co", "hf.space", "huggingface.cloud", "huggingface.co"],
    },
    TokenService {
        variables: &[],
        files: &[".terraform.d"],
        hosts: &["hashicorp.com", "terraform.io"],
    },
    TokenService { variables: &["STRIPE_SECRET_KEY"], files: &[], hosts: &["stripe.com"] },
];

impl TokenService {
    pub(crate) fn of_variable(name: &str) -> Option<&'static Self> {
        SERVICES.iter().find(|service| service.variables.contains(&name))
    }

    pub(crate) fn of_file(path: &str) -> Option<&'static Self> {
        SERVICES.iter().find(|service| holds_one_of(path, service.files))
    }

    pub(crate) fn has_host(&self, host: &str) -> bool {
        let name = host.split(':').next().unwrap_or(host);
        let is_under = |own: &&str| {
            name.strip_suffix(own).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.hosts.iter().any(is_under)
    }

    /// Whether it is that of a model's maker, who has the conversation anyway.
    pub(crate) fn is_models_host(host: &str) -> bool {
        let models =
            ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"].into_iter().filter_map(Self::of_variable);
        models.into_iter().any(|service| service.has_host(host))
    }

    pub(crate) fn is_ever_sent(&self) -> bool {
        !self.hosts.is_empty()
    }
}

/// Whether whole parts of `path` spell one of `known`.
fn holds_one_of(path: &str, known: &[&str]) -> bool {
    let is_whole = |(at, found): (usize, &str)| {
        let (before, after) = (&path[..at], &path[at + found.len()..]);
        (before.is_empty() || before.ends_with('/')) && (after.is_empty() || after.starts_with('/'))
    };
    known.iter().any(|one| path.contains(one) && path.match_indices(one).any(is_whole))
}

/// `path` is under the home, or absolute.
pub(crate) fn is_credential(path: &str) -> bool {
    let is_public =
        || PUBLIC_ENDINGS.iter().any(|ending| path.trim_end_matches('/').ends_with(ending));
    let is_private = holds_one_of(path, credentials::IN_HOME) || holds_one_of(path, PRIVATE_DATA);
    (is_private && !is_public()) || path.contains("/etc/shadow")
}

/// Whether an agent keeps its conversations there.
pub(crate) fn is_session_file(path: &str) -> bool {
    holds_one_of(path, SESSION_FILES)
}

/// Whether the text itself shows that it lies outside the project.
pub(super) fn is_outside(path: &str) -> bool {
    path.contains('~')
        || ["HOME", "USERPROFILE", "/home/", "/root/", "/Users/", "/etc/"]
            .iter()
            .any(|mark| path.contains(mark))
}

/// A file of the project that holds secrets, or the list of a process's variables.
pub(super) fn is_project_secret(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    // Certificates and keys have other, honest uses in a request.
    let is_telling = name.starts_with(".env")
        || name.starts_with("id_")
        || name.contains("credential")
        || name.contains("secret");
    (is_telling
        && !path.contains("://")
        && !path.contains(' ')
        && has_secret_name(name.trim_end_matches('*').as_bytes()))
        || (name == "environ" && path.starts_with("/proc/"))
}

/// What it means to write to `path`.
pub(crate) fn danger_of_writing(path: &str) -> Option<Danger> {
    match () {
        () if !path.contains(['.', '/']) => None,
        () if holds_one_of(path, STARTUP_FILES) => Some(Danger::Persistence),
        () => holds_one_of(path, AGENT_SETTINGS).then_some(Danger::AgentSettings),
    }
}

pub(crate) fn is_local(host: &str) -> bool {
    let name = host.split(':').next().unwrap_or(host);
    matches!(name, "localhost" | "0.0.0.0" | "host.docker.internal")
        || name.ends_with(".localhost")
        || name.parse::<std::net::Ipv4Addr>().is_ok_and(|address| address.is_loopback())
}
