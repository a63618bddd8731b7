//! `skillcage install`: edits an agent's settings so that it runs its skills through skillcage.

use std::io::Write;
use std::path::PathBuf;

use skillcage_agents::block_on;
use skillcage_agents::claude_code::install::{
    FileEdit, Installation, ShellOff, check_client, check_machine,
};
use skillcage_agents::claude_code::plugins::{Starter, starters};
use skillcage_agents::others::Agent;
use skillcage_agents::others::install::AgentSettings;
use skillcage_engine::base::SourceFile;
use skillcage_engine::policy::{Layer, Request};
use skillcage_engine::{EDITING_GRANTS, Engine, Launcher, Overrides, Places, ProjectGrants, mask};
use skillcage_review::{Checker, Reviewed};

use crate::args::Install;
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

const ALIAS: &str = "alias claude='skillcage claude'";

pub fn run(launcher: Launcher, args: &Install) -> Result<u8, Failure> {
    let places = Places::current()?;
    if args.managed {
        return super::managed::run(&places, args);
    } else if let Some(agent) = Agent::named(&args.agent) {
        return connect(launcher, agent, &places, args);
    }
    let installation = Installation::find(&places)?;
    if args.uninstall {
        return uninstall(&installation, &places, args);
    }
    block_on(check_machine(launcher, &places))??;
    check_client(args.client.as_deref())?.inspect(|warning| terminal::warning(warning));
    let changes =
        installation.additions(if args.delegate { ShellOff::Delegate } else { ShellOff::Keep })?;
    if changes.is_empty() {
        terminal::diagnostic("already installed");
        return offer_plugins(launcher, places, args);
    }
    show(&installation, &changes)?;
    if !terminal::confirm("Make these changes", args.consent)? {
        return Ok(FAILED);
    }
    installation.install(&changes)?;
    terminal::diagnostic(
        "installed; restart Claude Code, and run `skillcage doctor` in each project",
    );
    offer_alias(&places, args)?;
    offer_plugins(launcher, places, args)
}

/// A project's settings outrank the user's, and only the command line outranks those.
fn offer_alias(places: &Places, args: &Install) -> Result<(), Failure> {
    let path = shell_start_file(places);
    if std::fs::read_to_string(&path).is_ok_and(|text| text.contains(ALIAS)) {
        return Ok(());
    }
    terminal::warning(&format!(
        "a project's own settings can unload skillcage from plain `claude`; `{ALIAS}` prevents that"
    ));
    let question = format!("Add that line to {}", path.display());
    if !args.consent.yes
        && terminal::person().is_some()
        && terminal::confirm(&question, args.consent)?
    {
        let mut file = std::fs::File::options().append(true).create(true).open(&path)?;
        writeln!(file, "\n{ALIAS}")?;
    }
    Ok(())
}

fn shell_start_file(places: &Places) -> PathBuf {
    let is_zsh = places.env.get("SHELL").is_some_and(|shell| shell.ends_with("zsh"));
    places.home.join(if is_zsh { ".zshrc" } else { ".bashrc" })
}

/// The shell's start file without the alias, which would keep `claude` from starting. `None` if it has none.
fn without_alias(places: &Places) -> Option<(PathBuf, String)> {
    let path = shell_start_file(places);
    let text = std::fs::read_to_string(&path).ok()?;
    let (before, after) = text.rsplit_once(&format!("\n{ALIAS}\n"))?;
    let separator = if after.is_empty() || before.ends_with('\n') { "" } else { "\n" };
    Some((path, format!("{before}{separator}{after}")))
}

/// What ran before must not stop unnoticed. `--yes` is about installing, and approves nothing.
fn offer_plugins(launcher: Launcher, places: Places, args: &Install) -> Result<u8, Failure> {
    let engine = Engine::new(launcher, places, &Overrides::default())?;
    for Starter { name, path, waiting, stopped, .. } in starters(&engine)? {
        let approve = format!(
            "skillcage approve {}",
            shlex::try_quote(&path.to_string_lossy()).unwrap_or_default()
        );
        if !stopped.is_empty() {
            terminal::warning(&format!(
                "{name} has parts that cannot be confined, and will not start: {}. `{approve} --unconfined` starts them",
                stopped.join(", ")
            ));
        }
        if waiting.is_empty() {
            continue;
        }
        terminal::warning(&format!(
            "{name} has parts that start only once it is approved: {}. `{approve}` starts them, confined",
            waiting.join(", ")
        ));
        if !args.consent.yes
            && terminal::person().is_some()
            && terminal::confirm(&format!("Approve {name} now"), args.consent)?
        {
            let subject = Reviewed::open(&path.to_string_lossy(), &engine.places)?;
            let report = Checker::for_review(&engine.places, None)?.review(&subject)?;
            if report.verdict.level == skillcage_review::Level::Dangerous {
                terminal::warning(&format!(
                    "{name} is dangerous, and was not approved; `{approve}` shows why"
                ));
                continue;
            }
            let pin = subject.pin(&report, Layer::User, Request::default(), &engine.places)?;
            let _counts = super::approve::store(&engine, Layer::User, pin, &subject.root)?;
        }
    }
    Ok(FINE)
}

fn connect(
    launcher: Launcher,
    agent: Agent,
    places: &Places,
    args: &Install,
) -> Result<u8, Failure> {
    let connection = AgentSettings::find(agent, places)?;
    let (old, path) = (connection.file.text(), connection.file.path());
    let new = if args.uninstall { connection.disconnected() } else { connection.connected() }?;
    if new == old && (args.uninstall || connection.is_current()) {
        terminal::diagnostic(if args.uninstall { "not installed" } else { "already installed" });
        return Ok(FINE);
    } else if !args.uninstall {
        block_on(Engine::try_sandbox(launcher, places))??;
    }
    terminal::print(&format!(
        "{} {}\n",
        if new.is_empty() { "remove" } else { "write" },
        terminal::line(&path.display().to_string())
    ))?;
    if agent != Agent::OpenCode {
        print_diff(old, &new)?;
    }
    if !terminal::confirm("Make this change", args.consent)? {
        return Ok(FAILED);
    }
    connection.write(&new)?;
    terminal::diagnostic(match agent {
        _ if args.uninstall => "uninstalled",
        Agent::Codex => "installed; start Codex, and trust the two hooks under /hooks",
        _ => "installed; restart the agent",
    });
    if !args.uninstall {
        offer_editing(launcher, places, args)?;
    }
    Ok(FINE)
}

/// These agents cannot ask while a command runs, so the question comes now.
fn offer_editing(launcher: Launcher, places: &Places, args: &Install) -> Result<(), Failure> {
    let engine = Engine::new(launcher, places.clone(), &Overrides::default())?;
    let editing = Request::named(&EDITING_GRANTS);
    if editing.is_within(&ProjectGrants::read(places)?.everywhere) || !engine.can_grant(&editing) {
        return Ok(());
    }
    let question =
        "Let the model's own commands change a project's files and commit, while a skill is active";
    if terminal::confirm(question, args.consent)? {
        engine.grant_for_everyday(&editing, true)?;
        terminal::diagnostic("`skillcage allow --everywhere --revoke` takes that back");
    }
    Ok(())
}

fn print_diff(old: &str, new: &str) -> std::io::Result<()> {
    terminal::print_untrusted(&mask(
        &similar::TextDiff::from_lines(old, new).unified_diff().context_radius(0).to_string(),
    ))
}

fn uninstall(installation: &Installation, places: &Places, args: &Install) -> Result<u8, Failure> {
    let Some(changes) = installation.removals()? else {
        terminal::diagnostic("not installed");
        return Ok(FINE);
    };
    show(installation, &changes)?;
    if let Some((path, _)) = without_alias(places) {
        terminal::print(&format!(
            "write {}\n-{ALIAS}\n",
            terminal::line(&path.display().to_string())
        ))?;
    }
    if !terminal::confirm("Uninstall", args.consent)? {
        return Ok(FAILED);
    }
    installation.uninstall(&changes)?;
    if let Some((path, text)) = without_alias(places) {
        skillcage_engine::replace_file(&path, text.as_bytes())?;
    }
    terminal::diagnostic("uninstalled");
    Ok(FINE)
}

fn show(installation: &Installation, changes: &[FileEdit]) -> Result<(), Failure> {
    for (path, bytes) in changes {
        let verb = if bytes.is_some() { "write" } else { "remove" };
        terminal::print(&format!("{verb} {}\n", terminal::line(&path.display().to_string())))?;
        if let Some(file) = installation.edited_file(path) {
            let new = SourceFile::from_bytes(path, bytes.as_deref().unwrap_or_default())?;
            print_diff(file.text(), new.text())?;
        }
    }
    Ok(())
}
