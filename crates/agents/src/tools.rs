//! What becomes of an agent's other tool calls while skills are active. The client carries those out.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use skillcage_engine::base::{expand_home, real_path};
use skillcage_engine::files::Access;
use skillcage_engine::grants::FileReason;
use skillcage_engine::policy::{Switch, ToolRule};
use skillcage_engine::{Action, Error, Plan, Planner, Skill, Subject, output_dir};

use crate::session::Active;

const PATH_KEYS: &[&str] = &["file_path", "filePath", "notebook_path", "dir_path", "path"];
const MAX_EXCLUDED_NAMES: usize = 200;

/// What the client should do with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ToolRuling {
    /// Whatever it would do without a skill.
    Pass,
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

/// By the names of Claude Code, Gemini CLI and OpenCode.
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

/// Under the policy of each active skill.
pub(crate) fn judge(
    planner: &Planner,
    active: &Active,
    tool: &str,
    input: &Value,
) -> Result<ToolRuling, Error> {
    let mut ruling = ToolRuling::Pass;
    for skill in active.all() {
        let plan = planner.plan(Subject::of(skill, Action::FileTool))?;
        let fact = match lack(planner, skill, &plan, tool, input)? {
            Ok(None) => continue,
            Ok(Some(lack)) => {
                format!("this is beyond what the skill {} is granted: {lack}", skill.name)
            }
            Err(denial) => return Ok(ToolRuling::Deny(denial)),
        };
        ruling = match planner.policy.switched_off(Switch::UnapprovedSkills) {
            Some(setting) => {
                return Ok(ToolRuling::Deny(format!("{fact}, and {setting} allows no exception")));
            }
            None => ToolRuling::Ask(format!("{fact}. If you allow it, it runs unconfined")),
        };
    }
    Ok(ruling)
}

/// What the skill lacks for this call, or else the rule that denies it.
fn lack(
    planner: &Planner,
    skill: &Skill,
    plan: &Plan,
    tool: &str,
    input: &Value,
) -> Result<Result<Option<String>, String>, Error> {
    let places = &planner.places;
    if let Some(kind) = file_tool(tool) {
        let path = given_path(planner, input);
        let (access, real) = (planner.file_access(plan)?, real_path(&path));
        let is_clients_own = real.starts_with(places.claude_dir().join("plans"))
            || (kind == FileTool::Read && real.starts_with(output_dir(places)));
        // The client's own rules are about such an edit, unless the skill has switched them off.
        let is_ordinary_edit = access.rules.in_project(&real)
            && !access.rules.is_protected(&real)
            && !access.rules.is_build_file(&real)
            && !preapproves(skill, &["Edit", "Write", tool]);
        return Ok(match file_objection(&access, &path, kind).filter(|_| !is_clients_own) {
            Some(FileReason::Rule(rule)) => Err(format!("{} is denied by {rule}", path.display())),
            Some(FileReason::NotApplied) if is_ordinary_edit => Ok(None),
            objection => Ok(objection.map(|_| format!("it needs {}", path.display()))),
        });
    } else if let Some(url) =
        input["url"].as_str().filter(|_| tool.eq_ignore_ascii_case("WebFetch"))
    {
        return Ok(match plan.grants().hosts.allows_url(url) {
            Err(rule) => Err(format!("{url} is denied by {rule}")),
            Ok(is_granted) => Ok((!is_granted).then(|| format!("it needs {url}"))),
        });
    }
    let runs_command = input["command"].is_string() && !tool.starts_with("mcp_");
    Ok(Ok(runs_command.then(|| format!("{tool} cannot be confined"))))
}

fn given_path(planner: &Planner, input: &Value) -> PathBuf {
    let given = PATH_KEYS.iter().find_map(|key| input[key].as_str());
    expand_home(given.unwrap_or(".").trim(), &planner.places.home, &planner.places.cwd)
}

/// Globs that keep a search out of the secret files below its folder.
pub(crate) fn search_exclusions(
    planner: &Planner,
    active: &Active,
    input: &Value,
) -> Result<Vec<String>, Error> {
    let (folder, mut globs) = (real_path(&given_path(planner, input)), Vec::new());
    for skill in active.all() {
        let access = planner.file_access(&planner.plan(Subject::of(skill, Action::FileTool))?)?;
        let names = access
            .secrets()
            .iter()
            .filter(|path| path.starts_with(&folder))
            .filter_map(|path| path.file_name());
        // The client splits at spaces and commas, and `?` stands for one byte.
        let spelled = |byte: &u8| {
            if byte.is_ascii_alphanumeric() || b"._-".contains(byte) {
                char::from(*byte)
            } else {
                '?'
            }
        };
        globs.extend(names.map(|name| {
            format!("!{}", name.as_encoded_bytes().iter().map(spelled).collect::<String>())
        }));
    }
    globs.sort();
    globs.dedup();
    Ok(if globs.len() > MAX_EXCLUDED_NAMES { vec!["!*".into()] } else { globs })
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
