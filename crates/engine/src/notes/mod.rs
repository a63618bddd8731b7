//! One-line notes on what the sandbox refused, so that a denial never passes for a fact.

mod changes;
mod downloads;
mod files;
pub(crate) mod routine;
mod variables;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use skillcage_base::{Places, printable};
use skillcage_grants::{Attempt, Denial, Ending, FileReason, HostRule, Limit};
use skillcage_policy::{Grants, LimitKey, Plan, Request};

use self::downloads::only_downloads;
use self::files::Refused;
use crate::outcome::Report;
use crate::output::mask;
use crate::summary::shown_path;

const SERVER_ADVICE: &str = "; a server lasts as long as its call, so run it in the foreground of a call that you leave running";
/// These change git's data and the files, so one grant would only get them half way.
const GIT_COMMANDS_THAT_EDIT: &[&str] = &[
    "cherry-pick",
    "checkout",
    "merge",
    "pull",
    "rebase",
    "revert",
    "stash",
    "switch",
    "worktree",
];
const MAX_NOTES_OF_A_KIND: usize = 5;

pub(crate) struct Notes<'a> {
    pub places: &'a Places,
    pub grants: &'a Grants,
    /// The command line, as bash is given it.
    pub line: &'a str,
    /// The words before a grant's flags, for a reader who cannot add them to this command.
    pub way_to_grant: Option<&'a str>,
    /// Whether a person has had a say in each refused write already.
    pub has_asked_about_writes: bool,
    /// Whether a person has had a say already in each local port on which something listens.
    pub has_asked_about_ports: bool,
    /// Whether the line has listened on a port.
    pub had_server: bool,
    /// All that the notes have suggested.
    pub wanted: RefCell<Request>,
}

/// What happened, and the flags that would allow it.
struct Note {
    text: String,
    flags: Option<String>,
}

impl Note {
    fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), flags: None }
    }
}

/// Paths and commands in a note come from the skill, so it is kept to one masked line.
pub(crate) fn note(text: &str) -> String {
    format!("[skillcage: {}]", printable(&mask(text), &[]))
}

/// `way_to_grant` comes before the flags, for a reader who cannot add them to the command that has run.
pub(crate) fn advice(way_to_grant: Option<&str>, flags: &str) -> String {
    format!("{} {flags}", way_to_grant.unwrap_or("allow it with"))
}

impl<'a> Notes<'a> {
    pub(crate) fn new(places: &'a Places, plan: &'a Plan) -> Self {
        Self {
            places,
            grants: plan.grants(),
            line: "",
            way_to_grant: None,
            has_asked_about_writes: false,
            has_asked_about_ports: false,
            had_server: false,
            wanted: RefCell::default(),
        }
    }

    /// All that the notes on these, and any before them, would suggest.
    pub(crate) fn wanted_for(self, attempts: &[Attempt]) -> Request {
        self.on_denials(attempts, Refused::Writing);
        self.wanted.take()
    }

    /// `attempts` are the denials of `report`, each with its program.
    pub(crate) fn of(&self, report: &Report, attempts: &[Attempt]) -> Vec<String> {
        let mut notes = self.on_denials(attempts, Refused::Writing);
        notes.extend(
            self.on_missing_sign_in(report)
                .filter(|note| notes.iter().all(|known| known.flags != note.flags)),
        );
        if !report.killed.is_empty() {
            notes.push(Note::plain(format!(
                "killed what was still running in the background: {}{}",
                report.killed.join(", "),
                if self.had_server { SERVER_ADVICE } else { "" }
            )));
        }
        if let Ending::Stopped(limit) = report.ending {
            notes.push(Note::plain(self.limit(limit)));
        }
        self.in_words(notes)
    }

    fn in_words(&self, notes: Vec<Note>) -> Vec<String> {
        let words = |Note { text, flags }| match flags {
            Some(flags) => note(&format!("{text}; {}", self.advice(&flags))),
            None => note(&text),
        };
        notes.into_iter().map(words).collect()
    }

    fn advice(&self, flags: &str) -> String {
        advice(self.way_to_grant, flags)
    }

    fn want(&self, add: impl FnOnce(&mut Request)) {
        let mut more = Request::default();
        add(&mut more);
        self.wanted.replace(self.wanted.take().with(more));
    }

    fn named_grant(&self, name: &str) -> String {
        self.want(|request| request.grants.push(name.into()));
        format!("--grant {name}")
    }

    fn write_grant(&self, name: &str) -> String {
        if self.has_asked_about_writes { format!("--grant {name}") } else { self.named_grant(name) }
    }

    fn github_grant(&self) -> String {
        let writes =
            [" push", "pr create", "pr comment"].iter().any(|words| self.line.contains(words));
        self.named_grant(if writes { "github-write" } else { "github-read" })
    }

    /// These programs give up before they try anything that could be refused.
    fn on_missing_sign_in(&self, report: &Report) -> Option<Note> {
        let ran =
            |name: &str| report.programs.iter().any(|path| path.ends_with(&format!("/{name}")));
        let has_token = !self.grants.credentials.is_empty()
            || self.grants.passes_env("GH_TOKEN")
            || self.grants.passes_env("GITHUB_TOKEN");
        if report.ending == Ending::Exited(0) {
            None
        } else if ran("gh") && !has_token {
            Some(Note { text: "gh has no sign-in here".into(), flags: Some(self.github_grant()) })
        } else if ran("git") && (ran("gpg") || ran("ssh-keygen")) && !self.grants.signs_commits {
            Some(Note {
                text: "git has no key to sign with".into(),
                flags: Some(self.named_grant("git-sign")),
            })
        } else {
            None
        }
    }

    pub(crate) fn limit(&self, limit: Limit) -> String {
        let limits = self.grants.limits();
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let (amount, key, name) = match limit {
            Limit::NewSecret => {
                return "ended the command, since a secret file appeared or was replaced while it ran; what it printed or stored from then on is dropped, so run it again".into();
            }
            Limit::Time => {
                (format!("{} s", limits.time.as_secs_f64()), LimitKey::Seconds, "seconds")
            }
            Limit::Processes => {
                (format!("{} processes", limits.processes), LimitKey::Processes, "processes")
            }
            Limit::Memory => (
                format!("{} MiB of memory", mib(limits.memory_bytes)),
                LimitKey::MemoryMib,
                "memory-mib",
            ),
            Limit::Written => (
                format!("{} MiB written", mib(limits.written_bytes)),
                LimitKey::WrittenMib,
                "written-mib",
            ),
            Limit::Output => (
                format!("{} MiB of output", mib(limits.output_bytes)),
                LimitKey::OutputMib,
                "output-mib",
            ),
        };
        let advice = match self.grants.limit_bound_by(key) {
            Some(setting) => format!("it is set at {setting}"),
            None if limit == Limit::Time => "raise it with --timeout".into(),
            None => format!("raise limits.{name} in your policy"),
        };
        match limit {
            Limit::Time => format!("timed out: killed at the time limit of {amount}; {advice}"),
            _ => format!("killed at the limit of {amount}; {advice}"),
        }
    }

    fn on_denial(
        &self,
        Attempt { denial, argv }: &Attempt,
        write: Refused,
        all: &[&Denial],
    ) -> Note {
        match denial {
            Denial::Read { path, reason } => self.on_file(Refused::Reading, path, reason, all),
            Denial::Write { path, reason } => self.on_file(write, path, reason, all),
            Denial::Execute { path, reason } => self.on_file(Refused::Running, path, reason, all),
            Denial::Program { command, objection } => {
                Note::plain(format!("killed `{command}`: {objection}"))
            }
            Denial::Connect { host, port } => {
                self.on_connection(host, *port, denial.is_local(), argv)
            }
            Denial::Udp { address } => Note::plain(format!(
                "blocked network access to {address}: only TCP can be granted, with --allow-net"
            )),
            Denial::UnixSocket { path } => Note {
                text: format!("blocked a connection to the Unix socket {}", self.shown(path)),
                flags: path
                    .starts_with('/')
                    .then(|| format!("--allow-socket {}", quoted(&self.shown(path)))),
            },
            Denial::Listen => {
                Note::plain("blocked listening on a Unix socket there; put it in $TMPDIR")
            }
            Denial::SystemCall { name, program } => {
                let remedy = if ["shmget", "semget"].contains(&name.as_str()) {
                    "it works only in the private view, and `skillcage doctor` says how to get that"
                } else {
                    "no grant allows it"
                };
                Note::plain(format!(
                    "{program} failed after the system call {name} was blocked; {remedy}"
                ))
            }
            Denial::OtherProcess => {
                Note::plain("blocked access to processes outside the sandbox; no grant allows it")
            }
        }
    }

    fn on_connection(
        &self,
        host: &str,
        port: Option<u16>,
        is_local: bool,
        argv: &[String],
    ) -> Note {
        let grant = HostRule::for_target(host, port);
        let text = format!("blocked network access to {grant}");
        let flags = match self.grants.hosts.denial(host, port) {
            Some(rule) => return Note::plain(format!("{text}: it is denied by {rule}")),
            None if host == "api.github.com"
                || (host == "github.com" && self.line.contains("git ")) =>
            {
                self.github_grant()
            }
            None if self.has_asked_about_ports && is_local => {
                format!("--allow-net {}", quoted(&grant.to_string()))
            }
            None if only_downloads(argv) && !grant.names_other_port() => {
                self.want(|request| request.download.push(grant.to_string()));
                format!("--allow-download {}", quoted(&grant.to_string()))
            }
            None => {
                self.want(|request| request.network.push(grant.to_string()));
                format!("--allow-net {}", quoted(&grant.to_string()))
            }
        };
        Note { text, flags: Some(flags) }
    }

    /// One note for each grant, so that probes of one folder cannot crowd out another cause.
    fn on_denials(&self, attempts: &[Attempt], write: Refused) -> Vec<Note> {
        let all: Vec<_> = attempts.iter().map(|attempt| &attempt.denial).collect();
        let (in_project, others): (Vec<_>, Vec<_>) =
            attempts.iter().partition(|attempt| match &attempt.denial {
                Denial::Write { reason: FileReason::NotApplied, path } => {
                    Path::new(path).starts_with(&self.places.project)
                }
                denial => matches!(denial, Denial::Write { reason: FileReason::GitData, .. }),
            });
        let mut notes = Vec::from_iter(self.on_refused_edits(&in_project));
        let (mut left_out, mut counts) = (0, HashMap::new());
        for attempt in others {
            let note = self.on_denial(attempt, write, &all);
            if note.flags.is_some() && notes.iter().any(|known| known.flags == note.flags) {
                continue;
            }
            let count: &mut usize =
                counts.entry(std::mem::discriminant(&attempt.denial)).or_default();
            *count += 1;
            if *count <= MAX_NOTES_OF_A_KIND { notes.push(note) } else { left_out += 1 }
        }
        if left_out > 0 {
            notes.push(Note::plain(format!("blocked at least {left_out} more")));
        }
        notes
    }

    /// A live call mostly stops at its first refusal, so only a grant for all that may follow converges.
    fn on_refused_edits(&self, attempts: &[&Attempt]) -> Option<Note> {
        let Denial::Write { path, .. } = &attempts.first()?.denial else { return None };
        let grant = |attempt: &&Attempt| match attempt.denial {
            Denial::Write { reason: FileReason::GitData, .. } => self.write_grant("git-write"),
            _ => self.write_grant("project-write"),
        };
        let mut grants: BTreeSet<_> = attempts.iter().map(grant).collect();
        if self.line.contains("git ")
            && self.line.split_whitespace().any(|word| GIT_COMMANDS_THAT_EDIT.contains(&word))
        {
            let lacking = [
                ("git-write", self.grants.writes_git),
                ("project-write", self.grants.writes_project()),
            ];
            grants.extend(
                lacking
                    .iter()
                    .filter(|(_, is_granted)| !is_granted)
                    .map(|(name, _)| self.write_grant(name)),
            );
        }
        let grants = Vec::from_iter(grants);
        let text = format!("blocked writing {}{}", self.shown(path), and_more(attempts.len()));
        Some(Note { text, flags: Some(grants.join(" ")) })
    }

    fn shown(&self, path: &str) -> String {
        shown_path(Path::new(path), self.places)
    }
}

/// What follows the first of `count` things.
fn and_more(count: usize) -> String {
    if count > 1 { format!(" and {} more", count - 1) } else { String::new() }
}

pub(crate) fn quoted(text: &str) -> String {
    let (home, rest) = text.strip_prefix("~/").map_or(("", text), |rest| ("~/", rest));
    format!("{home}{}", shlex::try_quote(rest).unwrap_or_default())
}
