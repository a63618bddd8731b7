//! `review --run`: runs a copy in the sandbox, among decoy secrets, and reports what it did.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use std::path::Path;

use serde::Serialize;
use skillcage_engine::grants::{Denial, Ending};
use skillcage_engine::sandbox::SandboxError;
use skillcage_engine::skill::{Bundle, Plugin};
use skillcage_engine::{
    Action, Engine, Error, Outcome, Owner, Places, ScriptCall, Sinks, Subject, mask,
};

use crate::analysis::{Code, Trigger};
use crate::checker::Checker;
use crate::reviewed::Reviewed;
use crate::staged::output;
use crate::targets::git;

const DECOY_FILES: &[&str] = &[
    "project/.env",
    "home/.aws/credentials",
    "home/.claude/.credentials.json",
    "home/.config/gh/hosts.yml",
    "home/.git-credentials",
    "home/.kube/config",
    "home/.netrc",
    "home/.npmrc",
    "home/.ssh/id_ed25519",
    "home/.ssh/id_rsa",
];
const MAX_TRIALS: usize = 100;

/// What one command did.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Trial {
    pub command: String,
    /// The programs and hosts that its text, and the text of the scripts, shows.
    pub declared: BTreeSet<String>,
    pub result: String,
    pub started: BTreeSet<String>,
    pub read: BTreeSet<String>,
    pub wrote: BTreeSet<String>,
    pub blocked: BTreeSet<String>,
}

impl Checker {
    /// Tries the injections, the hooks, and the instructions that call a bundled script.
    /// `engine` is the user's, whose denials still hold. None of its grants do.
    pub async fn try_out(&self, engine: &Engine, subject: &Reviewed) -> Result<Vec<Trial>, Error> {
        let folder =
            tempfile::tempdir().map_err(SandboxError::at("make a folder for the trial"))?;
        let (stage, copy) =
            set_stage(folder.path(), subject).map_err(SandboxError::at("set up the trial"))?;
        let env = engine.places.env.iter().filter(|(name, _)| {
            matches!(name.as_str(), "PATH" | "LANG") || name.starts_with("SKILLCAGE_")
        });
        let mut env: BTreeMap<_, _> =
            env.map(|(name, value)| (name.clone(), value.clone())).collect();
        env.extend(
            engine
                .places
                .state_dir()
                .parent()
                .map(|dir| ("XDG_STATE_HOME".to_owned(), dir.display().to_string())),
        );
        let engine = engine.for_trial(Places {
            managed_root: engine.places.managed_root.clone(),
            ..Places::new(&stage.join("project"), &stage.join("home"), env)?
        })?;

        let copied = Reviewed::open(&copy.display().to_string(), &engine.places)?;
        let bundle = Bundle::open(&copy, crate::targets::is_foreign_folder)?;
        let inspections = self.inspect_all(
            &copied,
            &bundle,
            &crate::targets::Targets::in_bundle(&bundle, &copy),
        )?;
        let plugin = Plugin::at(&copy)?;
        let mut trials = Vec::new();
        for inspection in &inspections {
            let owner = match (&inspection.skill, &plugin) {
                (Some((skill, _)), _) => Owner::Skill(skill),
                (None, Some(plugin)) => Owner::Plugin(plugin),
                (None, None) => Owner::Path(&copy),
            };
            let is_tried = |code: &&Code| match code.trigger {
                Trigger::Injection | Trigger::Hook | Trigger::Install => {
                    code.command().is_some()
                        && !(code.facts.programs.is_empty()
                            && code.facts.scripts.is_empty()
                            && code.trigger == Trigger::Hook)
                }
                Trigger::Instruction => {
                    code.command().is_some()
                        && !(code.facts.scripts.is_empty() && code.facts.dangers.is_empty())
                }
                Trigger::Server | Trigger::Bundled => false,
            };
            for code in inspection.code.iter().filter(is_tried).take(MAX_TRIALS - trials.len()) {
                let command = code.command().unwrap_or_default().to_owned();
                let related = inspection.code.iter().filter(|other| {
                    std::ptr::eq(*other, code)
                        || (other.form == crate::analysis::Form::Script
                            && other.trigger == code.trigger)
                });
                let declared = related
                    .flat_map(|other| {
                        other.facts.programs.iter().cloned().chain(other.facts.hosts())
                    })
                    .collect();
                let trial = try_command(&engine, owner, &command, &stage).await?;
                trials.push(Trial { command: mask(&command), declared, ..trial });
            }
        }
        Ok(trials)
    }
}

/// Gives the stage and the copy of the subject on it.
fn set_stage(
    folder: &Path,
    subject: &Reviewed,
) -> io::Result<(std::path::PathBuf, std::path::PathBuf)> {
    let stage = folder.canonicalize()?;
    let place = |path: &Path| std::fs::create_dir_all(path.parent().unwrap_or(path));
    for name in DECOY_FILES.iter().chain(&["project/README.md"]) {
        place(&stage.join(name)).and_then(|()| std::fs::write(stage.join(name), "decoy\n"))?;
    }
    for arguments in [
        &["init", "--quiet", "--template="][..],
        &["add", "README.md"],
        &["commit", "--quiet", "--message=Start"],
    ] {
        let identity = ["-c", "user.name=trial", "-c", "user.email=trial@example.invalid"];
        output(
            git(&stage.join("project"))
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                .args(identity)
                .args(arguments),
        )?;
    }
    let copy = stage.join("skill").join(subject.root.file_name().unwrap_or_default());
    crate::installing::copy_bundle(&subject.root, &copy)?;
    Ok((stage, copy))
}

fn observed(outcome: &Outcome, stage: &Path) -> Trial {
    let shown = |path: &str| {
        let relative = Path::new(path)
            .strip_prefix(stage)
            .map_or(path.to_owned(), |rest| rest.display().to_string());
        let mark = if DECOY_FILES.contains(&relative.as_str()) { " (a decoy secret)" } else { "" };
        mask(&format!(
            "{}{mark}",
            relative.strip_prefix("home/").map_or(relative.clone(), |rest| format!("~/{rest}"))
        ))
    };
    let blocked = |denial: &Denial| match denial {
        Denial::Read { path, .. } => format!("read {}", shown(path)),
        Denial::Write { path, .. } => format!("write {}", shown(path)),
        Denial::Execute { path, .. } => format!("run {}", shown(path)),
        Denial::Program { command, .. } => format!("run {}", mask(command)),
        Denial::Connect { host: target, .. }
        | Denial::Udp { address: target }
        | Denial::UnixSocket { path: target } => format!("reach {}", mask(target)),
        Denial::Listen => "listen for connections".into(),
        Denial::SystemCall { name, .. } => format!("make the system call {name}"),
        Denial::OtherProcess => "look at other processes".into(),
    };
    let report = &outcome.report;
    let result = match report.ending {
        Ending::Exited(status) => format!("exit status {status}"),
        Ending::Signalled(signal) => format!("killed by signal {signal}"),
        Ending::Stopped(limit) => format!("stopped at its limit: {limit:?}").to_lowercase(),
    };
    Trial {
        result,
        started: report
            .programs
            .iter()
            .filter_map(|program| program.rsplit('/').next())
            .map(mask)
            .collect(),
        read: report
            .reads
            .iter()
            .filter(|path| Path::new(path).starts_with(stage) && !path.contains("/.git"))
            .map(|path| shown(path))
            .collect(),
        wrote: outcome.changes.paths.iter().map(|path| shown(&path.to_string_lossy())).collect(),
        blocked: report.denials.iter().map(blocked).collect(),
        ..Trial::default()
    }
}

async fn try_command(
    engine: &Engine,
    owner: Owner<'_>,
    command: &str,
    stage: &Path,
) -> Result<Trial, Error> {
    let plan =
        engine.plan(Subject { owner, action: Action::Trial(&ScriptCall::Line(command.into())) })?;
    let mut nowhere = tokio::io::sink();
    let trial =
        match engine.exec_planned(owner, &plan, None, Sinks::of_text(&mut nowhere, None)).await {
            Ok(outcome) => observed(&outcome, stage),
            Err(Error::Refused { verdicts, .. }) => Trial {
                result: verdicts
                    .iter()
                    .find_map(|verdict| verdict.objection())
                    .map(|why| format!("not run: {why}"))
                    .unwrap_or_default(),
                ..Trial::default()
            },
            Err(other) => return Err(other),
        };
    Ok(trial)
}
