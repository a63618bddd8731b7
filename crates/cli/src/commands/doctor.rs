//! `skillcage doctor`: reports what this system can enforce, and whether this project is protected.

use serde_json::{Value, json};
use skillcage_agents::Protection;
use skillcage_agents::claude_code::protection;
use skillcage_agents::others::{Agent, install};
use skillcage_engine::base::agents::CLAUDE_CODE;
use skillcage_engine::base::sha256_hex;
use skillcage_engine::policy::{Mode, Policy, Switch};
use skillcage_engine::sandbox::{Capability, SandboxError, probe};
use skillcage_engine::{
    Action, Engine, Error, Launcher, Origin, Overrides, Owner, Places, Subject, shown_path,
    timestamp,
};

use crate::args::{Doctor, Format};
use crate::status::{BAD_INPUT, FAILED, FINE, Failure, NO_SANDBOX};
use crate::terminal;

/// Each agent by name, with what protects it, if anything does.
type Agents = Vec<(&'static str, Option<Protection>)>;

fn all_pass<'a>(checks: impl IntoIterator<Item = &'a Capability>) -> bool {
    checks.into_iter().all(|check| check.remedy.is_none())
}

pub fn run(launcher: Launcher, args: &Doctor) -> Result<u8, Failure> {
    let places = Places::current()?;
    let mut checks = sandbox_checks(launcher, &places)?;
    let mut has_sandbox = all_pass(&checks);
    checks.push(project_check(&places));
    let (mut agents, mut view, mut is_well) = (Agents::new(), None, false);
    let engine = Engine::new(launcher, places.clone(), &Overrides::default());
    match &engine {
        Ok(engine) => {
            let others = Agent::ALL.map(|agent| (agent.name(), install::check(agent, &places)));
            agents =
                [(CLAUDE_CODE.name, protection::check(engine))].into_iter().chain(others).collect();
            let of_policy = policy_checks(engine);
            let of_agents = agent_checks(&agents, engine.policy.mode());
            is_well = all_pass(of_policy.iter().chain(&of_agents));
            view = has_sandbox.then(|| view_check(engine));
            has_sandbox &= all_pass(&view);
            checks.extend(
                of_policy
                    .into_iter()
                    .chain(history_check(engine))
                    .chain(view.clone())
                    .chain(of_agents),
            );
        }
        Err(error) => checks.push(Capability {
            name: "policy",
            found: error.to_string(),
            remedy: Some("correct that file; until then nothing runs"),
        }),
    }
    match args.output.format {
        Format::Text => terminal::print(&checks.iter().map(describe).collect::<String>())?,
        Format::Json => {
            let mut facts = machine_facts(&places, engine.as_ref().ok(), &agents, has_sandbox);
            facts["view"] =
                json!(view.as_ref().and_then(|check| check.found.split([':', ',']).next()));
            facts["checks"] = json!(checks);
            terminal::print_json(&facts)?;
        }
    }
    Ok(match engine {
        _ if !has_sandbox => NO_SANDBOX,
        Err(_) => BAD_INPUT,
        Ok(_) if is_well => FINE,
        Ok(_) => FAILED,
    })
}

/// The machine's facts as JSON, for an inventory tool. `engine` is `None` if the policy cannot be read.
fn machine_facts(
    places: &Places,
    engine: Option<&Engine>,
    agents: &Agents,
    has_sandbox: bool,
) -> Value {
    let is_enforcing =
        has_sandbox && engine.is_some_and(|engine| engine.policy.mode() == Mode::Enforce);
    let installed = || agents.iter().filter_map(|(_, protection)| protection.as_ref());
    let is_protected =
        is_enforcing && installed().count() > 0 && installed().all(|one| all_pass(&one.checks));
    let exporting = engine.filter(|engine| engine.policy.collector.is_some());
    let mut facts = json!(Origin::current(places));
    facts["version"] = json!(1);
    facts["time"] = json!(timestamp());
    facts["sandbox_available"] = json!(has_sandbox);
    facts["protected"] = json!(is_protected);
    facts["policy"] = json!(engine.map(|engine| policy_facts(&engine.policy)));
    facts["agents"] = agents
        .iter()
        .map(|(name, protection)| agent_facts(name, protection.as_ref(), is_enforcing))
        .collect();
    facts["unsent_records"] = json!(exporting.map(|engine| engine.audit_log().unsent_count()));
    facts
}

fn policy_facts(policy: &Policy) -> Value {
    let file = |path: &std::path::PathBuf| json!({"path": path, "sha256": std::fs::read(path).ok().map(|bytes| sha256_hex(&bytes))});
    json!({
        "mode": policy.mode(),
        "confine_all": policy.confines_all(),
        "user_grants": policy.switched_off(Switch::UserGrants).is_none(),
        "files": Vec::from_iter(policy.files.iter().map(file)),
    })
}

fn agent_facts(name: &str, protection: Option<&Protection>, is_enforcing: bool) -> Value {
    json!({
        "name": name,
        "installed": protection.map_or("no", |one| if one.is_managed { "managed" } else { "user" }),
        "protected": is_enforcing && protection.is_some_and(|one| all_pass(&one.checks)),
    })
}

fn project_check(places: &Places) -> Capability {
    let found = match places.is_grantable(&places.project) {
        true => format!("{} is readable, but for its secret files", places.project.display()),
        false => format!(
            "{} is closed to skills but for what you grant: it holds the home or credentials, or belongs to the system",
            places.project.display()
        ),
    };
    Capability { name: "project", found, remedy: None }
}

fn policy_checks(engine: &Engine) -> Vec<Capability> {
    let policy = &engine.policy;
    let files: Vec<_> = policy.files.iter().map(|file| file.display().to_string()).collect();
    let mut checks = vec![Capability { name: "policy", found: files.join(", "), remedy: None }];
    checks.extend(policy.overruled.iter().map(|setting| Capability {
        name: "policy",
        found: setting.to_string(),
        remedy: None,
    }));
    checks.extend(policy.reported_by.iter().map(|setting| Capability {
        name: "mode",
        found: format!("report, set at {setting}: NOTHING is confined, and the log gets what would be refused"),
        remedy: Some("set `mode: enforce` there, once `skillcage audit suggest` has shown what the work needs"),
    }));
    if let Some((collector, sent)) = policy.collector.as_ref().zip(engine.send_records()) {
        let unsent = engine.audit_log().unsent_count();
        checks.push(match sent {
            Ok(_) => {
                Capability { name: "collector", found: collector.endpoint.clone(), remedy: None }
            }
            Err(error) => Capability {
                name: "collector",
                found: format!("{error}; {unsent} records are not sent yet"),
                remedy: Some("make that collector take them; they are kept until then"),
            },
        });
    }
    checks
}

fn agent_checks(agents: &Agents, mode: Mode) -> Vec<Capability> {
    let mut checks: Vec<_> = agents
        .iter()
        .flat_map(|(_, protection)| protection)
        .flat_map(|one| one.checks.clone())
        .collect();
    for check in checks
        .iter_mut()
        .filter(|check| mode == Mode::Report && check.found.starts_with("protected"))
    {
        check.found = "connected, and only reporting".into();
    }
    if checks.is_empty() {
        let found = "not connected; `skillcage install claude-code` makes it use skillcage".into();
        checks.push(Capability { name: "claude code", found, remedy: None });
    }
    checks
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
