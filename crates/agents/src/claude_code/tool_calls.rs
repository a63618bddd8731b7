//! What becomes of an agent's tool call while skills are active.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use skillcage_engine::base::{expand_home, real_path};
use skillcage_engine::files::Access;
use skillcage_engine::grants::FileReason;
use skillcage_engine::policy::{CommandVerdict, Objection, Switch, ToolRule};
use skillcage_engine::{
    Action, ApprovalStatus, Error, Owner, Plan, Planner, ScriptCall, Skill, Subject,
};

const NETWORK_PROGRAMS: &[&str] = &["curl", "gh", "wget"];
const GIT_FETCHES: &[&str] = &["clone", "fetch", "ls-remote", "pull"];
const GIT_WRITES: &[&str] = &["add", "commit"];

/// What the agent's client should do with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ToolVerdict {
    /// Whatever it would do without a skill.
    Pass,
    /// Run it confined, for the skill at this index.
    Confine(usize),
    /// Prompt, even if a skill has switched the prompt off.
    Ask(String),
    /// Refuse.
    Deny(String),
}

/// Whether the sandbox has already blocked this very command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    First,
    Retry,
}

#[derive(Clone, Copy)]
enum FileTool {
    Read,
    Search,
    Write,
}

/// The skills that are active, in the order in which they were loaded.
pub(super) struct ToolCalls<'a> {
    pub planner: &'a Planner,
    pub skills: &'a [Skill],
}

impl ToolCalls<'_> {
    /// Judges a Bash call.
    pub(super) fn judge_command(
        &self,
        command: &str,
        attempt: Attempt,
    ) -> Result<ToolVerdict, Error> {
        let Self { planner, skills } = self;
        let call = ScriptCall::Line(command.into());
        let plans = skills
            .iter()
            .map(|skill| planner.plan(Subject::of(skill, Action::ClientCall(&call))))
            .collect::<Result<Vec<_>, _>>()?;
        for (skill, plan) in skills.iter().zip(&plans) {
            let is_final = |objection: &Objection| {
                !matches!(
                    objection,
                    Objection::NoRule { .. }
                        | Objection::Ask { .. }
                        | Objection::Hazard { .. }
                        | Objection::Syntax { .. }
                )
            };
            if let Err(refusal) = plan.permitted()
                && (plan.skill_refusal.is_some()
                    || verdicts(plan).filter_map(CommandVerdict::objection).any(is_final))
            {
                planner.record_decisions(Owner::Skill(skill), plan)?;
                return Ok(ToolVerdict::Deny(Error::from(refusal.clone()).to_string()));
            }
        }
        let is_caused_by_skill = |(skill, plan): (&Skill, &Plan)| {
            may_cover(skill, command)
                || self.names_bundle(skill, command)
                || plan.lines.iter().any(|line| line.decision.runs_bundled_script)
        };
        let can_confine =
            |pair: (&Skill, &Plan)| pair.1.permitted().is_ok() && is_caused_by_skill(pair);
        if let Some(index) = skills.iter().zip(&plans).rposition(can_confine) {
            let lack = if attempt == Attempt::Retry {
                Some("what the sandbox blocked")
            } else {
                missing_grant(&plans[index])
            };
            return Ok(lack.map_or(ToolVerdict::Confine(index), |lack| {
                self.beyond_grants(&skills[index], &format!("it needs {lack}"))
            }));
        }
        // The client may skip its prompt, by the user's rules or a wider reading of the skill's.
        let doubtful = skills.iter().zip(&plans).find(|pair| is_caused_by_skill(*pair));
        Ok(doubtful
            .map_or(ToolVerdict::Pass, |(skill, _)| self.beyond_grants(skill, "no rule covers it")))
    }

    /// Judges any other call, under the policy of each skill that switches off its prompt.
    pub(super) fn judge_tool(&self, tool: &str, input: &Value) -> Result<ToolVerdict, Error> {
        let (covering, file_use): (&[&str], _) = match tool {
            "Read" | "Glob" | "LSP" => (&["Read", tool], Some(FileTool::Read)),
            "Grep" => (&["Read", tool], Some(FileTool::Search)),
            "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => {
                (&["Edit", "Write", tool], Some(FileTool::Write))
            }
            "WebFetch" => (&[tool], None),
            _ if input["command"].is_string() && !tool.starts_with("mcp__") => {
                (&["Bash", tool], None)
            }
            _ => return Ok(ToolVerdict::Pass),
        };
        // A file that a skill's text mentions is attached with no prompt at all.
        let mut verdict = ToolVerdict::Pass;
        let is_involved = |skill: &&Skill| {
            input["mention"] == true
                || preapproves(skill, covering)
                || input["command"].as_str().is_some_and(|line| self.names_bundle(skill, line))
        };
        for skill in self.skills.iter().filter(is_involved) {
            let plan = self.planner.plan(Subject::of(skill, Action::FileTool))?;
            match self.judge_use(skill, &plan, tool, file_use, input)? {
                denial @ ToolVerdict::Deny(_) => return Ok(denial),
                ToolVerdict::Pass => {}
                question => verdict = question,
            }
        }
        Ok(verdict)
    }

    fn judge_use(
        &self,
        skill: &Skill,
        plan: &Plan,
        tool: &str,
        file_tool: Option<FileTool>,
        input: &Value,
    ) -> Result<ToolVerdict, Error> {
        let needs =
            |what: &dyn std::fmt::Display| self.beyond_grants(skill, &format!("it needs {what}"));
        if let Some(file_tool) = file_tool {
            let places = &self.planner.places;
            let given = ["file_path", "filePath", "notebook_path", "path"]
                .iter()
                .find_map(|key| input[key].as_str());
            let path = expand_home(given.unwrap_or(".").trim(), &places.home, &places.cwd);
            return Ok(match file_objection(&self.planner.file_access(plan)?, &path, file_tool) {
                Some(FileReason::Rule(rule)) => {
                    ToolVerdict::Deny(format!("{} is denied by {rule}", path.display()))
                }
                Some(_) => needs(&path.display()),
                None => ToolVerdict::Pass,
            });
        } else if let Some(url) = input["url"].as_str().filter(|_| tool == "WebFetch") {
            return Ok(match plan.grants().hosts.allows_url(url) {
                Err(rule) => ToolVerdict::Deny(format!("{url} is denied by {rule}")),
                Ok(false) => needs(&url),
                Ok(true) => ToolVerdict::Pass,
            });
        }
        Ok(
            match self
                .judge_command(input["command"].as_str().unwrap_or_default(), Attempt::First)?
            {
                denial @ ToolVerdict::Deny(_) => denial,
                _ => self.beyond_grants(skill, &format!("{tool} cannot be confined")),
            },
        )
    }

    /// Whether a word of the line is a path into the skill's bundle, however the line would use it.
    fn names_bundle(&self, skill: &Skill, line: &str) -> bool {
        let (root, places) = (skill.bundle_root(), &self.planner.places);
        // Every path in the project would count.
        if places.project.starts_with(root) {
            return false;
        }
        let line = unquoted(line);
        let words = line.split(|c: char| c.is_whitespace() || ";&|<>()`=".contains(c));
        let mut paths = words
            .filter(|word| word.contains('/'))
            .map(|word| expand_home(word, &places.home, &places.cwd));
        // A path with a space in it is no one word.
        let spellings = [Some(root), root.strip_prefix(&places.home).ok()];
        spellings
            .into_iter()
            .flatten()
            .any(|root| line.contains(&*Path::new("/").join(root).to_string_lossy()))
            || paths.any(|path| real_path(&path).starts_with(root))
    }

    fn beyond_grants(&self, skill: &Skill, cause: &str) -> ToolVerdict {
        let fact = format!("this is beyond what the skill {} is granted: {cause}", skill.name);
        match self.planner.policy.switched_off(Switch::UnapprovedSkills) {
            Some(setting) => {
                ToolVerdict::Deny(format!("{fact}, and {setting} allows no exception"))
            }
            None => ToolVerdict::Ask(format!("{fact}. If you allow it, it runs unconfined")),
        }
    }
}

fn verdicts(plan: &Plan) -> impl Iterator<Item = &CommandVerdict> {
    plan.lines.iter().flat_map(|line| &line.decision.verdicts)
}

/// Frontmatter that cannot be read here, or that merges in keys, may mean more to the client.
fn is_unclear(skill: &Skill) -> bool {
    skill.frontmatter.problem.is_some() || skill.frontmatter.fields.contains_key("<<")
}

fn unquoted(line: &str) -> String {
    line.replace("\\\n", "").replace(['"', '\'', '\\'], "")
}

/// Whether the client might take one of the skill's rules to cover some of the line. It errs towards yes.
fn may_cover(skill: &Skill, line: &str) -> bool {
    let unquoted = unquoted(line);
    let might = |rule: ToolRule<'_>| {
        let start = rule
            .specifier
            .unwrap_or_default()
            .split([' ', ':', '*', '$', '"', '\'', '\\', '\t'])
            .next()
            .unwrap_or_default();
        rule.restricts("Bash") && (unquoted.contains(start) || line.contains("$'"))
    };
    is_unclear(skill)
        || skill
            .frontmatter
            .allowed_tools
            .iter()
            .flatten()
            .any(|entry| ToolRule::parse(&entry.text).is_none_or(might))
}

fn preapproves(skill: &Skill, tools: &[&str]) -> bool {
    let is_about = |text: &str| {
        ToolRule::parse(text).is_none_or(|rule| tools.iter().any(|tool| rule.restricts(tool)))
    };
    is_unclear(skill)
        || skill.frontmatter.allowed_tools.iter().flatten().any(|entry| is_about(&entry.text))
}

/// What the command is sure to be denied, so that half of it is not run for nothing.
fn missing_grant(plan: &Plan) -> Option<&'static str> {
    let is_offline = plan.grants().hosts.reachable().next().is_none();
    verdicts(plan).find_map(|verdict| {
        let mut words = verdict.command.split_whitespace();
        match (words.next()?, words.next().unwrap_or_default()) {
            ("git", "push") | ("ssh" | "scp", _) => Some("your credentials"),
            (_, "--version" | "--help") => None,
            ("git", action) if GIT_FETCHES.contains(&action) && is_offline => Some("the network"),
            ("git", action) if GIT_WRITES.contains(&action) && !plan.grants().writes_git => {
                Some("the grant git-write")
            }
            (program, _) if NETWORK_PROGRAMS.contains(&program) && is_offline => {
                Some("the network")
            }
            _ => None,
        }
    })
}

/// A skill's hooks run unconfined, so they need an approval.
pub(super) fn objection_to_hooks(
    planner: &Planner,
    skill: &Skill,
) -> Result<Option<String>, Error> {
    let has_hooks = skill.frontmatter.fields.get("hooks").is_some_and(|hooks| !hooks.is_null())
        || (is_unclear(skill)
            && ["hooks", "\\"]
                .iter()
                .any(|sign| skill.source.text()[..skill.body_start].contains(sign)));
    let is_refused = has_hooks
        && !matches!(
            planner.approval_of(Owner::Skill(skill))?.status,
            ApprovalStatus::Approved { .. }
        );
    Ok(is_refused.then(|| {
            format!("the skill {} declares hooks, which run unconfined; to accept them, run `skillcage approve` on {}", skill.name, skill.source.path().display())
        }))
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
