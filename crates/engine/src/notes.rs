//! One-line notes on what the sandbox refused, so that a denial never passes for a fact.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillcage_base::{Places, SourceFile, printable};
use skillcage_changes::{Settlement, Status};
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{Denial, Ending, FileReason, HostRule, Kind, Limit, View};
use skillcage_policy::{Grants, LimitKey, Overrides, PermittedLine, Request};
use skillcage_sandbox::Report;

use crate::applying::{literal_glob, smallest_grant};
use crate::outcome::ChangeReport;
use crate::output::mask;
use crate::summary::{shown_path, summarise};

const MAX_NOTES_OF_A_KIND: usize = 5;
/// The sandbox sets these itself, or they only describe the caller's terminal.
const OWN_VARIABLES: &[&str] =
    &["HOME", "OLDPWD", "PWD", "SHLVL", "TMPDIR", "COLORTERM", "HOSTNAME", "IFS", "_"];

pub(crate) struct Notes<'a> {
    pub places: &'a Places,
    pub grants: &'a Grants,
    /// As bash is given it.
    pub line: &'a str,
    /// All that the notes have suggested.
    pub wanted: RefCell<Request>,
}

/// Paths and commands in a note come from the skill, so it is kept to one masked line.
pub(crate) fn note(text: &str) -> String {
    format!("[skillcage: {}]", printable(&mask(text), &[]))
}

impl Notes<'_> {
    pub(crate) fn of(&self, report: &Report) -> Vec<String> {
        let mut notes = self.denials(&report.denials);
        notes.extend(self.on_missing_sign_in(report).filter(|note| {
            !notes.iter().any(|known| known.rsplit(' ').next() == note.rsplit(' ').next())
        }));
        if !report.killed.is_empty() {
            notes.push(format!(
                "killed what was still running in the background: {}",
                report.killed.join(", ")
            ));
        }
        if let Ending::Stopped(limit) = report.ending {
            notes.push(self.limit(limit));
        }
        notes.iter().map(|text| note(text)).collect()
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

    fn github_grant(&self) -> String {
        let writes =
            [" push", "pr create", "pr comment"].iter().any(|words| self.line.contains(words));
        self.named_grant(if writes { "github-write" } else { "github-read" })
    }

    /// These programs give up before they try anything that could be refused.
    fn on_missing_sign_in(&self, report: &Report) -> Option<String> {
        let ran =
            |name: &str| report.programs.iter().any(|path| path.ends_with(&format!("/{name}")));
        let has_token = !self.grants.credentials.is_empty()
            || self.grants.passes_env("GH_TOKEN")
            || self.grants.passes_env("GITHUB_TOKEN");
        if report.ending == Ending::Exited(0) {
            None
        } else if ran("gh") && !has_token {
            Some(format!("gh has no sign-in here; allow it with {}", self.github_grant()))
        } else if ran("git") && (ran("gpg") || ran("ssh-keygen")) && !self.grants.signs_commits {
            Some(format!(
                "git has no key to sign with; allow it with {}",
                self.named_grant("git-sign")
            ))
        } else {
            None
        }
    }

    pub(crate) fn limit(&self, limit: Limit) -> String {
        let limits = self.grants.limits();
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let (amount, key, name) = match limit {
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

    fn denial(&self, denial: &Denial, all: &[Denial]) -> String {
        match denial {
            Denial::Read { path, reason } => self.file("reading", path, reason, all),
            Denial::Write { path, reason } => self.file("writing", path, reason, all),
            Denial::Execute { path, reason } => self.file("running", path, reason, all),
            Denial::Program { command, objection } => format!("killed `{command}`: {objection}"),
            Denial::Connect { host, port, only_downloads } => {
                let grant = HostRule::for_target(host, *port);
                match self.grants.hosts.denial(host, *port) {
                    Some(rule) => {
                        format!("blocked network access to {grant}: it is denied by {rule}")
                    }
                    None if host == "api.github.com"
                        || (host == "github.com" && self.line.contains("git ")) =>
                    {
                        format!(
                            "blocked network access to {grant}; allow it with {}",
                            self.github_grant()
                        )
                    }
                    None if *only_downloads && !grant.names_other_port() => {
                        self.want(|request| request.download.push(grant.to_string()));
                        format!(
                            "blocked network access to {grant}; allow it with --allow-download {}",
                            quoted(&grant.to_string())
                        )
                    }
                    None => {
                        self.want(|request| request.network.push(grant.to_string()));
                        format!(
                            "blocked network access to {grant}; allow it with --allow-net {}",
                            quoted(&grant.to_string())
                        )
                    }
                }
            }
            Denial::Udp { address } => format!(
                "blocked network access to {address}: only TCP can be granted, with --allow-net"
            ),
            Denial::UnixSocket { path } => {
                format!(
                    "blocked a connection to the Unix socket {}; a named grant can list it under `sockets`",
                    self.shown(path)
                )
            }
            Denial::Listen => {
                "blocked listening for network connections; no grant allows it".into()
            }
            Denial::OtherProcess => {
                "blocked access to processes outside the sandbox; no grant allows it".into()
            }
        }
    }

    /// One note for each grant, so that probes of one folder cannot crowd out another cause.
    fn denials(&self, denials: &[Denial]) -> Vec<String> {
        let (grantable, others): (Vec<_>, Vec<_>) = denials.iter().partition(|denial| {
            matches!(
                denial,
                Denial::Write { reason: FileReason::NotApplied | FileReason::GitData, .. }
            )
        });
        let mut notes = Vec::from_iter(self.refused_change(&grantable));
        let (mut left_out, mut counts) = (0, std::collections::HashMap::new());
        for denial in others {
            let text = self.denial(denial, denials);
            let advice = text.rsplit_once("; allow").map(|(_, advice)| advice);
            if advice
                .is_some_and(|advice| notes.iter().any(|known: &String| known.ends_with(advice)))
            {
                continue;
            }
            let count: &mut usize = counts.entry(std::mem::discriminant(denial)).or_default();
            *count += 1;
            if *count <= MAX_NOTES_OF_A_KIND { notes.push(text) } else { left_out += 1 }
        }
        notes
            .into_iter()
            .chain((left_out > 0).then(|| format!("blocked at least {left_out} more")))
            .collect()
    }

    /// The brokered view stops at the first refusal, so only a grant for all that may follow converges.
    fn refused_change(&self, denials: &[&Denial]) -> Option<String> {
        let Some(Denial::Write { path, .. }) = denials.first() else { return None };
        let grant = |denial: &&Denial| match denial {
            Denial::Write { reason: FileReason::GitData, .. } => self.named_grant("git-write"),
            _ => self.named_grant("project-write"),
        };
        let grants: Vec<_> =
            denials.iter().map(grant).collect::<BTreeSet<_>>().into_iter().collect();
        let more = if denials.len() > 1 {
            format!(" and {} more", denials.len() - 1)
        } else {
            String::new()
        };
        Some(format!(
            "blocked writing {}{more}; allow it with {}",
            self.shown(path),
            grants.join(" ")
        ))
    }

    /// `all` tells whether a folder would serve better than this one file.
    fn file(&self, action: &str, path: &str, reason: &FileReason, all: &[Denial]) -> String {
        let (shown, real) = (self.shown(path), Path::new(path));
        let flag = if action == "writing" { "--allow-write" } else { "--allow-read" };
        let grant = |path: &Path| {
            let under = |dir: &Path, start: &str| {
                Some(format!("{start}{}", path.strip_prefix(dir).ok()?.display()))
            };
            let in_project = self.places.granted_project().and_then(|project| under(project, "./"));
            let glob = literal_glob(
                &in_project
                    .or(under(&self.places.home, "~/"))
                    .unwrap_or(path.display().to_string()),
            );
            // Nobody should be talked into opening a secret or a protected path by one keystroke.
            if !matches!(reason, FileReason::Secret | FileReason::Protected) {
                self.want(|request| {
                    if action == "writing" {
                        request.write.push(glob)
                    } else {
                        request.read.push(glob)
                    }
                });
            }
            format!(
                "allow it with {flag} {}",
                quoted(&literal_glob(&shown_path(path, self.places)))
            )
        };
        let is_credential =
            self.places.credentials.iter().any(|credential| real.starts_with(credential));
        let name = real.file_name().unwrap_or_default().as_encoded_bytes();
        let is_key = name.starts_with(b"id_")
            || [".key", ".pem", ".p12", ".pfx", ".ppk"]
                .iter()
                .any(|end| name.ends_with(end.as_bytes()));
        let why = match reason {
        _ if real.starts_with(self.places.home.join(".config/gh")) => return format!("blocked gh's own sign-in; allow it with {}", self.github_grant()),
        FileReason::Rule(rule) => format!(": it is denied by {rule}"),
        _ if is_credential || (*reason == FileReason::NotGranted && has_secret_name(name)) => ", which holds credentials".into(),
        FileReason::NotGranted if self.places.home.starts_with(real) => "; only folders within it should be granted".into(),
        FileReason::NotGranted | FileReason::NotApplied | FileReason::GitData => format!("; {}", grant(self.folder_to_grant(real, all))),
        FileReason::Secret if is_key => ", a private key".into(),
        FileReason::Secret if action == "writing" => format!(", a secret file; {} --allow-read {}", grant(real), quoted(&literal_glob(&shown))),
        FileReason::Secret => format!(", a secret file, which reads as empty; {}", grant(real)),
        FileReason::Protected => format!(", a protected path that only a grant of that very file opens; {}", grant(real)),
        FileReason::Reserved => "; no grant allows it".into(),
        FileReason::NotOwned => format!(", which this skill did not create or which has changed since; {}", grant(real)),
        FileReason::HardLinked => ", which has or would get other hard links; copy or replace it instead".into(),
        FileReason::Mode => ": its owner and mode forbid it, even to root; run skillcage as the project's owner".into(),
        FileReason::LinkTarget(target) => format!(" as a link to {}, which is closed", self.shown(target)),
        FileReason::Special => ": devices, FIFOs and sockets are closed outside $TMPDIR".into(),
        FileReason::NewProgram => ": a new program in /tmp, or in a folder above a closed file, cannot start in the call that made it; use $TMPDIR or its interpreter".into(),
    };
        format!("blocked {action} {shown}{why}")
    }

    /// A tool that needs one file of its own folder, or of a repository, needs the others next.
    fn folder_to_grant<'p>(&self, path: &'p Path, all: &[Denial]) -> &'p Path {
        let home = &self.places.home;
        let is_shared = |dir: &Path| {
            home.starts_with(dir)
                || [".cache", ".claude", ".config", ".local", ".local/share"]
                    .iter()
                    .any(|name| dir == home.join(name))
        };
        let is_tools_own = |dir: &&Path| {
            dir.parent().is_some_and(|above| {
                is_shared(above)
                    && above.starts_with(home)
                    && (above != home
                        || dir
                            .file_name()
                            .is_some_and(|name| name.as_encoded_bytes().starts_with(b".")))
            })
        };
        let is_repository =
            |dir: &&Path| dir.join("HEAD").is_file() && dir.join("objects").is_dir();
        let has_others = |dir: &&Path| {
            all.iter().any(|denial| matches!(denial, Denial::Read { path: other, .. } | Denial::Write { path: other, .. } if Path::new(other) != path && Path::new(other).parent() == Some(dir)))
        };
        let mut folders = path.ancestors().skip(1).filter(|dir| {
            !is_shared(dir) && self.places.is_grantable(dir) && *dir != Path::new("/tmp")
        });
        folders
            .find(|dir| is_tools_own(dir) || is_repository(dir) || has_others(dir))
            .unwrap_or(path)
    }

    fn shown(&self, path: &str) -> String {
        shown_path(Path::new(path), self.places)
    }

    /// One for each variable that the caller has, that the line or its scripts name, and that it did not get.
    pub(crate) fn on_variables(
        &self,
        line: &PermittedLine,
        passed: &BTreeMap<String, String>,
    ) -> Vec<String> {
        let scripts = line
            .scripts()
            .iter()
            .filter_map(|path| SourceFile::read(path).ok())
            .map(|file| file.text().to_owned());
        let mut used = BTreeSet::new();
        for text in scripts.chain([line.shell_text().to_owned()]) {
            for mark in [
                "$",
                "${",
                "env.",
                "environ[",
                "environ.get(",
                "getenv(",
                "env[",
                "ENV[",
                "ENV{",
                "printenv ",
            ] {
                let rests = text.split(mark).skip(1).map(|rest| {
                    if mark.starts_with('$') {
                        rest
                    } else {
                        rest.trim_start_matches(['"', '\'', '\\'])
                    }
                });
                let names = rests.filter_map(|rest| {
                    rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
                });
                let is_dropped = |name: &&str| {
                    self.places.env.contains_key(*name)
                        && !passed.contains_key(*name)
                        && !OWN_VARIABLES.contains(name)
                };
                used.extend(
                    names
                        .filter(is_dropped)
                        .filter(|name| !text.contains(&format!("{name}=")))
                        .map(str::to_owned),
                );
            }
        }
        let describe = |name: String| {
            self.want(|request| request.env.push(name.clone()));
            note(&format!("the variable {name} is not passed on; allow it with --allow-env {name}"))
        };
        used.into_iter().take(MAX_NOTES_OF_A_KIND).map(describe).collect()
    }

    pub(crate) fn on_settlement(
        &self,
        settlement: &Settlement,
        overtaken: &[PathBuf],
    ) -> Vec<String> {
        let overtaken = overtaken.first().map(|path| {
        format!("{} has changed since this skill's held change to it, so the skill saw your version", shown_path(path, self.places))
    });
        let dropped = self
            .denials(&settlement.dropped)
            .into_iter()
            .map(|text| text.replacen("blocked writing", "dropped the change to", 1));
        dropped.chain(overtaken).map(|text| note(&text)).collect()
    }

    pub(crate) fn report(&self, settlement: &Settlement, view: View) -> ChangeReport {
        let mut report = ChangeReport { view: Some(view), ..ChangeReport::default() };
        if let Some((header, change)) = &settlement.change {
            let (id, summary) = (&header.id, summarise(change, self.places));
            let indented = summary.iter().map(|line| format!("  {line}"));
            report.lines = match header.status {
                Status::Applied => summary.clone(),
                Status::RolledBack => {
                    ["a part of the change was blocked, so the rest was rolled back:".to_owned()]
                        .into_iter()
                        .chain(indented)
                        .collect()
                }
                _ => {
                    let wanted = change.entries().filter(|entry| {
                        !entry.follows && !self.is_granted(entry.path(), entry.kind)
                    });
                    let grant = self.flags(&smallest_grant(
                        wanted.map(|entry| (entry.path(), entry.kind)),
                        self.places,
                    ));
                    let cause = settlement
                        .failure
                        .as_ref()
                        .map(|error| format!(", since {}", printable(&error.to_string(), &[])));
                    let cause = cause
                        .or(header.interrupted.then(|| ", since a call was interrupted".into()))
                        .unwrap_or_default();
                    let unasked = Some(grant).filter(|grant| {
                        cause.is_empty()
                            && !grant.is_empty()
                            && change.entries().all(|entry| entry.objection.is_none())
                    });
                    let unasked = unasked
                        .map(|grant| format!("; next time, allow it with {grant}"))
                        .unwrap_or_default();
                    let advice = format!(
                        "`skillcage changes {id}` shows it, and `skillcage apply {id}` applies it{unasked}"
                    );
                    [format!("held, and not applied{cause}:")]
                        .into_iter()
                        .chain(indented)
                        .chain([advice])
                        .collect()
                }
            };
            (report.id, report.status) = (Some(id.clone()), Some(header.status));
            report.paths = change.entries().map(|entry| entry.path().to_owned()).collect();
        }
        if let [first, rest @ ..] = settlement.kept.as_slice() {
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            report.lines.push(format!(
                "kept for this skill alone: {}{more}",
                shown_path(first, self.places)
            ));
        }
        report
    }

    fn is_granted(&self, path: &Path, kind: Kind) -> bool {
        match kind {
            Kind::Git => self.grants.writes_git,
            Kind::Protected => self.grants.write.iter().any(|grant| grant.names(path)),
            _ => self.grants.write.iter().any(|grant| grant.matches(path)),
        }
    }

    fn flags(&self, grant: &Overrides) -> String {
        let paths = grant
            .allow_write
            .iter()
            .map(|path| format!("--allow-write {}", quoted(&self.shown(path))));
        let flags: Vec<_> =
            grant.grants.iter().map(|name| format!("--grant {name}")).chain(paths).collect();
        if flags.len() > MAX_NOTES_OF_A_KIND { String::new() } else { flags.join(" ") }
    }
}

pub(crate) fn quoted(text: &str) -> String {
    let (home, rest) = text.strip_prefix("~/").map_or(("", text), |rest| ("~/", rest));
    format!("{home}{}", shlex::try_quote(rest).unwrap_or_default())
}
