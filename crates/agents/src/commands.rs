//! What becomes of an agent's shell command.

use std::path::{Path, PathBuf};

use skillcage_engine::policy::{CommandVerdict, Mode, Objection, Request, Switch};
use skillcage_engine::{
    Action, Error, Need, Owner, Plan, Planner, ScriptCall, Subject, needs_key_to_push, remote_of,
};
use skillcage_shell::programs::{is_read_only, script_operand};
use skillcage_shell::{Command, CommandLine, Environment, Script};

use crate::active::{Active, is_approved};
use crate::attribution::{Cause, named_causes, named_paths};

/// The subcommands with which a model would answer for the user.
const USERS_SUBCOMMANDS: &[&str] = &[
    "add", "allow", "apply", "approve", "install", "remove", "reset", "restore", "trust", "undo",
    "update",
];

/// These have a value only for a skill or plugin.
const OWN_VARIABLES: [&str; 2] = ["CLAUDE_SKILL_DIR", "CLAUDE_PLUGIN_"];

/// What the client should do with it.
pub(crate) enum Ruling {
    /// Whatever it would do without skillcage.
    Pass,
    Deny(String),
    /// Only the person can let it run, and it then runs outside the sandbox.
    NeedsPerson {
        name: String,
        reason: &'static str,
    },
    Confine(Box<Confined>),
}

pub(crate) struct Confined {
    pub cause: Cause,
    pub prompt: Prompt,
    /// What it is sure to be denied, so that half of it is not run for nothing.
    pub needed: Request,
}

/// Whether the client asks before a confined command.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Prompt {
    /// The skill's rules cover it, and the sandbox takes the place of the prompt.
    Skip,
    /// The client prompts as its own rules say.
    Usual,
    /// A rule of the policy wants one.
    Needed,
}

fn parse(line: &str) -> Option<Script> {
    let mut text = CommandLine::default();
    text.push_text(line, 0);
    Script::parse(text, &Environment::default()).ok().filter(|script| script.hazards.is_empty())
}

fn only_reads(command: &Command) -> bool {
    let mut redirections = command.redirections.iter();
    is_read_only(&command.words)
        && !redirections.any(|one| one.operator.ends_with('>') && !one.target.is("/dev/null"))
}

fn is_plainly_read_only(line: &str) -> bool {
    parse(line).is_some_and(|script| script.commands.iter().all(only_reads))
}

/// Whether each command of the line only reads, changes the directory, or is a script of that bundle.
fn only_calls_scripts(planner: &Planner, line: &str, bundle: &Path) -> bool {
    let mut paths = named_paths(line, &planner.places);
    paths.retain(|path| path.starts_with(bundle) && path.is_file());
    let is_script = |command: &Command| {
        let Some(word) = command.words.get(script_operand(&command.words).unwrap_or(0)) else {
            return false;
        };
        let word = word.to_string();
        let in_bundle = |variable| word.contains(variable) && !word.contains("..");
        let end =
            word.trim_start_matches("~/").trim_start_matches("$HOME/").trim_start_matches("./");
        OWN_VARIABLES.iter().any(in_bundle) || paths.iter().any(|path| path.ends_with(end))
    };
    let is_cd = |command: &Command| {
        command.words.first().is_some_and(|word| word.is("cd")) && command.redirections.is_empty()
    };
    parse(line).is_some_and(|script| {
        script.commands.iter().all(|one| only_reads(one) || is_cd(one) || is_script(one))
    })
}

/// The words of an unapproved skill must not get other commands run with an approved one's grants.
fn borrows_grants(
    planner: &Planner,
    active: &Active,
    owner: Owner<'_>,
    plan: &Plan,
) -> Option<String> {
    let has_grants = owner.everyday().is_none()
        && plan.approval.requests.iter().any(|(_, request)| *request != Request::default());
    if !has_grants || only_calls_scripts(planner, plan.text.text(), owner.bundle_root()) {
        return None;
    }
    let is_stranger = |other: &Owner<'_>| {
        other.bundle_root() != owner.bundle_root() && !is_approved(planner, *other)
    };
    let stranger = active.all().find(is_stranger)?;
    Some(format!(
        "{} is active and not approved, so only the scripts of {} get its grants. \
         Call its script by its path, in a line of its own, and run the other commands apart",
        stranger.name(),
        owner.name(),
    ))
}

/// The words of a line that is one command, and hides nothing.
fn only_command(line: &str) -> Option<Vec<String>> {
    let script = parse(line)?;
    let [command] = script.commands.as_slice() else { return None };
    let is_plain = command.assignments.is_empty()
        && command.redirections.iter().all(|one| one.operator.ends_with(">&"));
    let word = |word: &skillcage_shell::Word| match word.pieces.as_slice() {
        [skillcage_shell::Piece::Home, ..] if !line.contains(['$', '`']) => Some(word.to_string()),
        _ => word.literal().map(str::to_owned),
    };
    command.words.iter().map(word).collect::<Option<_>>().filter(|_| is_plain)
}

fn answers_for_user(line: &str) -> bool {
    let line = line.replace(['"', '\'', '\\'], "");
    let words: Vec<_> = line
        .split(|c: char| c.is_whitespace() || ";&|()`".contains(c))
        .filter(|word| !word.is_empty() && *word != "audit")
        .collect();
    words.windows(2).any(|pair| {
        pair[0].rsplit('/').next() == Some("skillcage") && USERS_SUBCOMMANDS.contains(&pair[1])
    })
}

fn objections(plan: &Plan) -> impl Iterator<Item = &Objection> {
    plan.lines.iter().flat_map(|line| &line.decision.verdicts).filter_map(CommandVerdict::objection)
}

/// What the agent's client tells about a call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Client<'a> {
    /// The plugins that it has loaded.
    pub plugin_roots: &'a [PathBuf],
    /// Whether its mode lets the model edit files unasked.
    pub may_edit: bool,
}

pub(crate) fn judge(
    planner: &Planner,
    active: &Active,
    line: &str,
    client: Client<'_>,
) -> Result<Ruling, Error> {
    let words = only_command(line).unwrap_or_default();
    let is_confined = !active.owners.is_empty() || planner.policy.confines_all();
    if answers_for_user(line)
        && (!is_confined || words.first().is_some_and(|program| program == "skillcage"))
    {
        let reason = "This changes what skills may do, or writes their changes";
        return Ok(match planner.policy.switched_off(Switch::UserGrants) {
            Some(setting) => {
                Ruling::Deny(format!("{reason}, which {setting} leaves to the administrator"))
            }
            None => Ruling::NeedsPerson { name: "the model".into(), reason },
        });
    }
    let ruling = planner.reading_bundles_once(|| judge_enforced(planner, active, line, client))?;
    Ok(match (planner.policy.mode(), ruling) {
        (Mode::Enforce, ruling) => ruling,
        // Nothing is confined, so the client's prompt must stay as it is.
        (Mode::Report, Ruling::Confine(confined)) => Ruling::Confine(Box::new(Confined {
            prompt: Prompt::Usual,
            needed: Request::default(),
            ..*confined
        })),
        // The client applies its own rules, and the log already has the refusal.
        (Mode::Report, _) => Ruling::Pass,
    })
}

fn judge_enforced(
    planner: &Planner,
    active: &Active,
    line: &str,
    client: Client<'_>,
) -> Result<Ruling, Error> {
    let call = ScriptCall::Line(line.into());
    let plan_of = |owner| planner.plan(Subject { owner, action: Action::AgentCall(&call) });
    let named = named_causes(planner, line, client.plugin_roots)?;
    let by_rules = |owner| planner.plan(Subject { owner, action: Action::ClientCall(&call) });

    let (mut covering, mut is_asked_for) = (None, false);
    for skill in active.of_this_turn() {
        let plan = by_rules(Owner::Skill(skill))?;
        is_asked_for |= has_ask_rule(&plan);
        covering = plan.permitted().is_ok().then_some(skill).or(covering);
    }
    let everyday = active.everyday(planner, client.may_edit, covering);
    let everyday = everyday.map(|everyday| Cause::Everyday(Box::new(everyday)));
    let Some(cause) = own_code(active, &named, line).or(everyday.as_ref()) else {
        return Ok(Ruling::Pass);
    };

    // Only a policy that shuts skills out can object to one that takes no part in the command.
    let shuts_out = planner.policy.switched_off(Switch::UnapprovedSkills).is_some()
        || !planner.policy.blocks.is_empty();
    let bystanders = active.all().filter(|_| shuts_out);
    let others = named.iter().chain(&everyday).filter(|other| !std::ptr::eq(*other, cause));
    let plan = plan_of(cause.owner())?;
    for owner in
        active.of_this_turn().map(Owner::Skill).chain(bystanders).chain(others.map(Cause::owner))
    {
        let other_plan = plan_of(owner)?;
        if let Some(refusal) = refusal(planner, owner, &other_plan)? {
            return Ok(refusal);
        } else if other_plan.permitted().is_err() && owner.path() != cause.owner().path() {
            planner.record_need(owner, &other_plan, &Need::of_plan(&other_plan))?;
        }
    }
    if let Some(refusal) = refusal(planner, cause.owner(), &plan)? {
        return Ok(refusal);
    }

    let is_enforced = planner.policy.mode() == Mode::Enforce;
    if let Some(reason) = borrows_grants(planner, active, cause.owner(), &plan) {
        planner.record_need(cause.owner(), &plan, &Need::refused(&reason))?;
        if is_enforced {
            return Ok(Ruling::Deny(reason));
        }
    }

    if active.of_this_turn().next().is_none() {
        is_asked_for = has_ask_rule(&by_rules(cause.owner())?);
    }
    let prompt = if is_asked_for {
        Prompt::Needed
    } else if covering.is_some() {
        Prompt::Skip
    } else {
        Prompt::Usual
    };
    let needed = github_grant(planner, &plan, line);
    if needed == Request::default()
        && plan.grants().credentials.is_empty()
        && needs_users_key(planner, &only_command(line).unwrap_or_default())
    {
        planner.record_need(
            cause.owner(),
            &plan,
            &Need::refused("a command needs the user's own SSH key"),
        )?;
        return Ok(own_key(planner, cause.owner()));
    }
    Ok(Ruling::Confine(Box::new(Confined { cause: cause.clone(), prompt, needed })))
}

fn has_ask_rule(plan: &Plan) -> bool {
    objections(plan).any(|objection| matches!(objection, Objection::Ask { .. }))
}

/// A refusal is recorded here, since no run will record it.
fn refusal(planner: &Planner, owner: Owner<'_>, plan: &Plan) -> Result<Option<Ruling>, Error> {
    let Err(refusal) = plan.lines_to_run() else { return Ok(None) };
    planner.record_decisions(owner, plan)?;
    Ok(Some(Ruling::Deny(Error::from(refusal.clone()).to_string())))
}

/// Whose code the line may run. A line that names a skill's files could run them in any way.
fn own_code<'a>(active: &'a Active, named: &'a [Cause], line: &str) -> Option<&'a Cause> {
    let as_active = |cause: &Cause| {
        let path = cause.owner().path();
        let causes = active.owners.iter().map(|active| &active.cause);
        let same = causes.clone().rfind(|own| own.owner().path() == path);
        same.or_else(|| causes.clone().rfind(|own| own.owner().bundle_root() == path))
    };
    if let Some(inactive) = named.iter().rfind(|cause| as_active(cause).is_none()) {
        Some(inactive)
    } else if let Some(cause) = named.last().filter(|_| !is_plainly_read_only(line)) {
        as_active(cause)
    } else {
        let has_own_variable = OWN_VARIABLES.iter().any(|name| line.contains(name));
        active.owners.last().map(|active| &active.cause).filter(|_| has_own_variable)
    }
}

fn needs_users_key(planner: &Planner, words: &[String]) -> bool {
    match Vec::from_iter(words.iter().map(String::as_str)).as_slice() {
        ["git", "push", arguments @ ..] => {
            let remote = arguments.iter().find(|word| !word.starts_with('-'));
            needs_key_to_push(&planner.places, remote.unwrap_or(&"origin"))
        }
        ["ssh" | "scp", _, ..] => true,
        _ => false,
    }
}

fn github_grant(planner: &Planner, plan: &Plan, line: &str) -> Request {
    let writes =
        ["git push", "gh pr create", "gh pr comment"].iter().any(|words| line.contains(words));
    let is_needed = writes
        && !plan.grants().named.contains("github-write")
        && remote_of(&planner.places).is_some_and(|remote| remote.host == "github.com");
    Request::named(if is_needed { &["github-write"] } else { &[] })
}

fn own_key(planner: &Planner, owner: Owner<'_>) -> Ruling {
    match planner.policy.forbidding_exceptions() {
        Some(setting) => Ruling::Deny(format!(
            "this needs your own key, which no skill gets, and {setting} allows no exception"
        )),
        None => Ruling::NeedsPerson {
            name: owner.name(),
            reason: "This needs your own key, which no grant can give",
        },
    }
}
