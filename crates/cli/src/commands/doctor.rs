//! `skillcage doctor`.

use serde_json::json;
use skillcage_agents::claude_code::protection;
use skillcage_agents::others::{Agent, install};
use skillcage_engine::sandbox::{Capability, SandboxError, probe};
use skillcage_engine::{
    Action, Engine, Error, Launcher, Overrides, Owner, Places, Subject, shown_path,
};

use crate::args::{Doctor, Format};
use crate::status::{BAD_INPUT, FAILED, FINE, Failure, NO_SANDBOX};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Doctor) -> Result<u8, Failure> {
    let places = Places::current()?;
    let mut checks = sandbox_checks(launcher, &places)?;
    let has_sandbox = checks.iter().all(|check| check.remedy.is_none());

    let found = match places.is_grantable(&places.project) {
        true => format!("{} is readable, but for its secret files", places.project.display()),
        false => format!(
            "{} is closed to skills but for what you grant: it holds the home or credentials, or belongs to the system",
            places.project.display()
        ),
    };
    checks.push(Capability { name: "project", found, remedy: None });
    let engine = Engine::new(launcher, places, &Overrides::default());
    checks.push(match &engine {
        Ok(engine) => Capability {
            name: "policy",
            found: engine
                .policy
                .files
                .iter()
                .map(|file| file.display().to_string())
                .collect::<Vec<_>>()
                .join(", "),
            remedy: None,
        },
        Err(error) => Capability {
            name: "policy",
            found: error.to_string(),
            remedy: Some("correct that file; until then nothing runs"),
        },
    });

    checks.extend(engine.as_ref().ok().and_then(history_check));
    let view = engine.as_ref().ok().filter(|_| has_sandbox).map(view_check);
    let has_sandbox = has_sandbox && view.as_ref().is_none_or(|check| check.remedy.is_none());
    checks.extend(view);
    let of_agents = |engine: &Engine| {
        let others =
            Agent::ALL.into_iter().filter_map(|agent| install::check(agent, &engine.places));
        protection::checks(engine).into_iter().flatten().chain(others).collect::<Vec<_>>()
    };
    let protection = engine.as_ref().ok().map(of_agents).filter(|checks| !checks.is_empty());
    let is_protected =
        protection.as_ref().map(|checks| checks.iter().all(|check| check.remedy.is_none()));
    checks.extend(protection.unwrap_or_else(|| {
        let found = "not connected; `skillcage install claude-code` makes it use skillcage".into();
        engine
            .is_ok()
            .then_some(Capability { name: "claude code", found, remedy: None })
            .into_iter()
            .collect()
    }));

    match args.output.format {
        Format::Json => terminal::print_json(
            &json!({ "sandbox_available": has_sandbox, "protected": has_sandbox && is_protected == Some(true), "checks": checks }),
        )?,
        Format::Text => terminal::print(&checks.iter().map(describe).collect::<String>())?,
    }
    Ok(if !has_sandbox {
        NO_SANDBOX
    } else if engine.is_err() {
        BAD_INPUT
    } else if is_protected == Some(false) {
        FAILED
    } else {
        FINE
    })
}

fn describe(check: &Capability) -> String {
    let (name, found) = (check.name, terminal::line(&check.found));
    match check.remedy {
        None => format!("ok    {name:12} {found}\n"),
        Some(remedy) => format!("FAIL  {name:12} {found}\n      {:12} to mend it, {remedy}\n", ""),
    }
}

fn sandbox_checks(launcher: Launcher, places: &Places) -> Result<Vec<Capability>, Failure> {
    let mut checks = probe(Some(&places.project), places.max_landlock_abi());
    if checks.iter().all(|check| check.remedy.is_none()) {
        checks.push(match skillcage_agents::block_on(Engine::try_sandbox(launcher, places))? {
            Ok(()) => Capability {
                name: "trial run",
                found: "a confined command ran, and could not read a planted file".into(),
                remedy: None,
            },
            Err(error) => Capability {
                name: "trial run",
                found: error.to_string(),
                remedy: Some(remedy_for(&error)),
            },
        });
    }
    Ok(checks)
}

fn remedy_for(error: &Error) -> &'static str {
    match error {
        Error::Audit(_) => {
            "make that folder writable and free some space, or run `skillcage audit reset`"
        }
        Error::Sandbox(SandboxError::Unavailable(cause)) if cause.starts_with("ptrace") => {
            "run skillcage outside any debugger, in a container profile that allows ptrace"
        }
        _ => "remove the cause that is named here",
    }
}

/// git's packs cannot be closed file by file.
fn history_check(engine: &Engine) -> Option<Capability> {
    const MAX_NAMED: usize = 5;
    let project =
        engine.places.granted_project().filter(|project| project.join(".git").exists())?;
    let subject = Subject { owner: Owner::Path(&project.join("any")), action: Action::FileTool };
    let access = engine.plan(subject).and_then(|plan| engine.file_access(&plan)).ok()?;
    let (stashed, tracked) = access.readable_through_git();
    let shown = |path| shown_path(path, &engine.places);
    let stashed = stashed.iter().map(|path| format!("{} in the packed stash", shown(path)));
    let files: Vec<_> = stashed.chain(tracked.into_iter().map(|path| shown(path))).collect();
    let found = match files.chunks(MAX_NAMED).next() {
        None => {
            "no closed file was found in it; a secret in an old commit would stay readable".into()
        }
        Some(named) => format!(
            "git's packed history cannot be hidden, so skills can read {}",
            named.join(", ")
        ),
    };
    Some(Capability { name: "git history", found, remedy: None })
}

fn view_check(engine: &Engine) -> Capability {
    use skillcage_engine::grants::View;
    let required = engine.policy.view.as_ref().map(|(view, _)| *view);
    let (found, remedy) = match engine.private_view_objection(required) {
        None => ("private: commands finish in a copy, and their changes can be held".into(), None),
        Some(cause) => {
            let remedy = (required == Some(View::Private))
                .then_some("allow user namespaces, or remove `view: private` from the policy");
            (format!("brokered, since {cause}"), remedy)
        }
    };
    Capability { name: "view", found, remedy }
}
