//! What becomes of an agent's other tool calls while skills are active. The client carries those out.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use skillcage_engine::base::{expand_home, real_path};
use skillcage_engine::files::{Access, Ledger};
use skillcage_engine::grants::{Denial, FileReason, HostRule, target_of};
use skillcage_engine::policy::{Everyday, Mode, Request, ToolRule};
use skillcage_engine::{Action, Error, Need, Owner, Plan, Planner, Skill, Subject, output_dir};

use crate::active::Active;

const PATH_KEYS: &[&str] = &["file_path", "filePath", "notebook_path", "dir_path", "path"];
const MAX_EXCLUDED_NAMES: usize = 200;

/// What the client should do with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ToolRuling {
    /// Whatever it would do without a skill.
    Pass,
    /// The call passes, and makes a file in `/tmp` that everyday commands may then use.
    MakesTempFile(PathBuf),
    /// No prompt, since the file holds the output of one of the model's own commands.
    Allow,
    /// Prompt, even if a skill or a rule has switched the prompt off.
    Ask(String),
    Deny(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FileTool {
    Read,
    Search,
    Write,
}

/// The kind of a file tool, going by the names that Claude Code, Gemini CLI and OpenCode use.
fn file_tool(tool: &str) -> Option<FileTool> {
    match tool.to_ascii_lowercase().as_str() {
        "read" | "glob" | "lsp" | "read_file" | "list_directory" => Some(FileTool::Read),
        "grep" | "grep_search" | "search_file_content" => Some(FileTool::Search),
        "write" | "edit" | "multiedit" | "notebookedit" | "write_file" | "replace" => {
            Some(FileTool::Write)
        }
        _ => None,
    }
}

fn plan_of(planner: &Planner, everyday: &Everyday) -> Result<Plan, Error> {
    planner.plan(Subject { owner: Owner::Everyday(everyday), action: Action::FileTool })
}

/// While a skill is active, the file tools get what everyday commands get.
pub(crate) fn judge(
    planner: &Planner,
    active: &Active,
    tool: &str,
    input: &Value,
    may_edit: bool,
) -> Result<ToolRuling, Error> {
    let is_output =
        || real_path(&given_path(planner, input)).starts_with(output_dir(&planner.places));
    if file_tool(tool) == Some(FileTool::Read) && is_output() {
        return Ok(ToolRuling::Allow);
    }
    let runs_command = input["command"].is_string() && !tool.starts_with("mcp_");
    let everyday = active
        .everyday(planner, may_edit, None)
        .filter(|_| !active.owners.is_empty() || runs_command);
    let Some(everyday) = everyday else { return Ok(ToolRuling::Pass) };
    let (plan, path) = (plan_of(planner, &everyday)?, given_path(planner, input));
    let ruling = match (file_tool(tool), input["url"].as_str()) {
        (Some(kind), _) => judge_file(planner, active, &plan, (tool, kind), &path)?,
        (None, Some(url)) if tool.eq_ignore_ascii_case("WebFetch") => {
            match plan.grants().hosts.allows_url(url) {
                Ok(true) => ToolRuling::Pass,
                Ok(false) => ToolRuling::Ask(format!("it needs {url}")),
                Err(rule) => ToolRuling::Deny(format!("{url} is denied by {rule}")),
            }
        }
        _ if runs_command => ToolRuling::Ask(format!("{tool} cannot be confined")),
        _ => ToolRuling::Pass,
    };
    if let ToolRuling::Ask(lack) | ToolRuling::Deny(lack) = &ruling {
        let need = match ruling {
            ToolRuling::Ask(_) => need_of(planner, &plan, tool, input)?,
            _ => None,
        };
        planner.record_need(
            Owner::Everyday(&everyday),
            &plan,
            &need.unwrap_or_else(|| Need::refused(lack)),
        )?;
        if planner.policy.mode() == Mode::Report {
            return Ok(ToolRuling::Pass);
        }
    }
    let ToolRuling::Ask(lack) = ruling else { return Ok(ruling) };
    let fact = format!("this is beyond what is granted while {} is active: {lack}", plan.owner().0);
    Ok(match planner.policy.forbidding_exceptions() {
        Some(setting) => ToolRuling::Deny(format!("{fact}, and {setting} allows no exception")),
        None => ToolRuling::Ask(fact),
    })
}

/// The grant that would let the call pass unasked. `None` for a tool that no grant is about.
fn need_of(
    planner: &Planner,
    plan: &Plan,
    tool: &str,
    input: &Value,
) -> Result<Option<Need>, Error> {
    let Some(kind) = file_tool(tool) else {
        let host = input["url"]
            .as_str()
            .and_then(target_of)
            .map(|(host, port)| HostRule::for_target(&host, Some(port)));
        let wanted =
            host.map(|host| Request { network: vec![host.to_string()], ..Request::default() });
        return Ok(wanted.map(|wanted| Need { wanted, ..Need::default() }));
    };
    let (access, real) = (planner.file_access(plan)?, real_path(&given_path(planner, input)));
    let path = real.display().to_string();
    let denial = file_objection(&access, &real, kind).map(|reason| match (kind, reason) {
        (FileTool::Write, _) if access.rules.is_protected(&real) => {
            Denial::Write { path, reason: FileReason::Protected }
        }
        (FileTool::Write, reason) => Denial::Write { path, reason },
        (_, reason) => Denial::Read { path, reason },
    });
    Ok(denial.map(|denial| planner.need_of_denial(plan, denial)))
}

fn judge_file(
    planner: &Planner,
    active: &Active,
    plan: &Plan,
    (tool, kind): (&str, FileTool),
    path: &Path,
) -> Result<ToolRuling, Error> {
    let (access, real) = (planner.file_access(plan)?, real_path(path));
    let rules = &access.rules;
    // The client's own rules are about such an edit, unless a skill has switched them off.
    let is_ordinary_edit = || {
        let mut skills = active.all().filter_map(Owner::skill);
        rules.in_project(&real)
            && !rules.is_protected(&real)
            && !rules.is_build_file(&real)
            && !skills.any(|skill| preapproves(skill, &["Edit", "Write", tool]))
    };
    let is_in_temp = rules.in_temp_dir(&real).is_some() && !rules.in_project(&real);
    let is_own = || is_in_temp && Ledger::open(rules.ledger.as_deref()).owns(&real);
    Ok(match file_objection(&access, path, kind) {
        _ if real.starts_with(planner.places.claude_dir().join("plans")) => ToolRuling::Pass,
        Some(FileReason::Rule(rule)) => {
            ToolRuling::Deny(format!("{} is denied by {rule}", path.display()))
        }
        Some(FileReason::NotApplied) if is_ordinary_edit() => ToolRuling::Pass,
        Some(FileReason::NotGranted | FileReason::NotOwned)
            if is_own() && kind == FileTool::Write =>
        {
            ToolRuling::MakesTempFile(real)
        }
        Some(FileReason::NotGranted) if is_own() => ToolRuling::Pass,
        Some(_) => ToolRuling::Ask(format!("it needs {}", path.display())),
        None if kind == FileTool::Write && is_in_temp => ToolRuling::MakesTempFile(real),
        None => ToolRuling::Pass,
    })
}

fn given_path(planner: &Planner, input: &Value) -> PathBuf {
    let given = PATH_KEYS.iter().find_map(|key| input[key].as_str());
    expand_home(given.unwrap_or(".").trim(), &planner.places.home, &planner.places.cwd)
}

/// The secret files below the folder of a search.
pub(crate) fn secrets_in_search(
    planner: &Planner,
    active: &Active,
    input: &Value,
) -> Result<Vec<PathBuf>, Error> {
    let is_guarded = !active.owners.is_empty() && planner.policy.mode() == Mode::Enforce;
    let Some(everyday) = active.everyday(planner, false, None).filter(|_| is_guarded) else {
        return Ok(Vec::new());
    };
    let plan = plan_of(planner, &everyday)?;
    let (access, folder) = (planner.file_access(&plan)?, real_path(&given_path(planner, input)));
    Ok(access.secrets().iter().filter(|path| path.starts_with(&folder)).cloned().collect())
}

/// Globs that keep Claude Code's search out of those.
pub(crate) fn search_exclusions(
    planner: &Planner,
    active: &Active,
    input: &Value,
) -> Result<Vec<String>, Error> {
    // The client splits at spaces and commas, and `?` stands for one byte.
    let spelled = |byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"._-".contains(byte) { char::from(*byte) } else { '?' }
    };
    let secrets = secrets_in_search(planner, active, input)?;
    let names = secrets.iter().filter_map(|path| path.file_name());
    let globs: BTreeSet<_> = names
        .map(|name| format!("!{}", String::from_iter(name.as_encoded_bytes().iter().map(spelled))))
        .collect();
    Ok(if globs.len() > MAX_EXCLUDED_NAMES { vec!["!*".into()] } else { Vec::from_iter(globs) })
}

/// Frontmatter that cannot be read here, or that merges in keys, may mean more to the client.
pub(crate) fn is_unclear(skill: &Skill) -> bool {
    skill.frontmatter.problem.is_some() || skill.frontmatter.fields.contains_key("<<")
}

fn preapproves(skill: &Skill, tools: &[&str]) -> bool {
    let is_about = |text: &str| {
        ToolRule::parse(text).is_none_or(|rule| tools.iter().any(|tool| rule.restricts(tool)))
    };
    is_unclear(skill)
        || skill.frontmatter.allowed_tools.iter().flatten().any(|entry| is_about(&entry.text))
}

/// Why the skill's sandbox could not use this file, if it could not.
fn file_objection(access: &Access, path: &Path, tool: FileTool) -> Option<FileReason> {
    // The client drops `..` before it follows links, and the kernel after.
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(tidied.pop()),
            other => tidied.push(other),
        }
    }
    [path, &tidied].map(real_path).iter().find_map(|path| match tool {
        FileTool::Read => access.may_read(path).err(),
        FileTool::Search => access.may_search(path).err(),
        FileTool::Write => access.may_write(path).err(),
    })
}
