//! What becomes of an agent's shell command.

use std::path::PathBuf;

use skillcage_engine::policy::{CommandVerdict, Objection, Request, Switch};
use skillcage_engine::{Action, Error, Owner, Plan, Planner, ScriptCall, Subject, remote_of};
use skillcage_shell::programs::is_read_only;
use skillcage_shell::{CommandLine, Environment, Script};

use crate::attribution::{Cause, named_causes};
use crate::session::{Active, is_approved};

/// With these a model would answer for the user.
const USERS_SUBCOMMANDS: &[&str] =
    &["add", "apply", "approve", "install", "remove", "reset", "trust", "undo", "update"];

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
    Confine(Confined),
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
    /// As its own rules say.
    Usual,
    /// A rule of the policy wants one.
    Needed,
}

fn parse(line: &str) -> Option<Script> {
    let mut text = CommandLine::default();
    text.push_text(line, 0);
    Script::parse(text, &Environment::default()).ok().filter(|script| script.hazards.is_empty())
}

pub(crate) fn is_plainly_read_only(line: &str) -> bool {
    let writes = |command: &skillcage_shell::Command| {
        command
            .redirections
            .iter()
            .any(|one| one.operator.ends_with('>') && !one.target.is("/dev/null"))
    };
    parse(line).is_some_and(|script| {
        script.commands.iter().all(|command| is_read_only(&command.words) && !writes(command))
    })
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

/// `plugin_roots` are those that the client has loaded.
pub(crate) fn judge(
    planner: &Planner,
    active: &Active,
    line: &str,
    plugin_roots: &[PathBuf],
) -> Result<Ruling, Error> {
    let words = only_command(line).unwrap_or_default();
    let has_skill = active.all().next().is_some();
    if answers_for_user(line)
        && (!has_skill || words.first().is_some_and(|program| program == "skillcage"))
    {
        return Ok(Ruling::NeedsPerson {
            name: "the model".into(),
            reason: "This changes what skills may do, or writes their changes",
        });
    }
    let mut causes: Vec<_> =
        active.all().map(|skill| Cause::Skill(Box::new(skill.clone()))).collect();
    let (current, named_from) = (active.lingering.len()..causes.len(), causes.len());
    let is_new = |cause: &Cause| {
        active.all().all(|skill| {
            skill.source.path() != cause.owner().path()
                && skill.bundle_root() != cause.owner().path()
        })
    };
    causes.extend(named_causes(planner, line, plugin_roots)?.into_iter().filter(is_new));

    let call = ScriptCall::Line(line.into());
    let mut plans = Vec::new();
    for owner in causes.iter().map(Cause::owner) {
        let plan = planner.plan(Subject { owner, action: Action::AgentCall(&call) })?;
        if let Err(refusal) = plan.permitted() {
            planner.record_decisions(owner, &plan)?;
            return Ok(Ruling::Deny(Error::from(refusal.clone()).to_string()));
        }
        plans.push(planner.plan(Subject { owner, action: Action::ClientCall(&call) })?);
    }
    // An unapproved skill must not get at the grants of another, but through that one's own scripts.
    let unapproved = (0..named_from).rfind(|&index| !is_approved(planner, causes[index].owner()));
    let is_covered = |index: &usize| plans[*index].permitted().is_ok();
    let runs_own_script = |index: &usize| {
        is_covered(index)
            && plans[*index].lines.iter().any(|line| line.decision.runs_bundled_script)
    };
    let covering = current.clone().rfind(is_covered);
    let chosen = (0..causes.len())
        .rfind(runs_own_script)
        .or(unapproved)
        .or(covering)
        .or(causes.len().checked_sub(1));
    let Some(chosen) = chosen else { return Ok(Ruling::Pass) };
    let prompt = match covering {
        _ if plans
            .iter()
            .flat_map(objections)
            .any(|objection| matches!(objection, Objection::Ask { .. })) =>
        {
            Prompt::Needed
        }
        Some(_) => Prompt::Skip,
        None => Prompt::Usual,
    };
    let (plan, cause) = (plans.swap_remove(chosen), causes.swap_remove(chosen));
    let needed = github_grant(planner, &plan, line);
    Ok(match words.iter().map(String::as_str).take(2).collect::<Vec<_>>().as_slice() {
        ["git", "push"] | ["ssh" | "scp", _]
            if needed == Request::default() && plan.grants().credentials.is_empty() =>
        {
            own_key(planner, cause.owner())
        }
        _ => Ruling::Confine(Confined { cause, prompt, needed }),
    })
}

fn github_grant(planner: &Planner, plan: &Plan, line: &str) -> Request {
    let writes =
        ["git push", "gh pr create", "gh pr comment"].iter().any(|words| line.contains(words));
    let is_needed = writes
        && !plan.grants().named.contains("github-write")
        && remote_of(&planner.places).is_some_and(|remote| remote.host == "github.com");
    Request {
        grants: is_needed.then(|| "github-write".into()).into_iter().collect(),
        ..Request::default()
    }
}

fn own_key(planner: &Planner, owner: Owner<'_>) -> Ruling {
    match planner.policy.switched_off(Switch::UnapprovedSkills) {
        Some(setting) => Ruling::Deny(format!(
            "this needs your own key, which no skill gets, and {setting} allows no exception"
        )),
        None => Ruling::NeedsPerson {
            name: owner.name(),
            reason: "This needs your own key, which no grant can give",
        },
    }
}
