//! What becomes of an agent's tool call while skills are active.

use std::path::Path;

use serde_json::Value;
use skillcage_policy::{Objection, Switch, ToolRule, Verdict};
use skillcage_sandbox::FileReason;
use skillcage_sandbox::files::{Access, FileUse};
use skillcage_skill::Skill;

use crate::confinement::real;
use crate::{Engine, Error, Plan, ScriptCall, Standing};

const NETWORK_PROGRAMS: &[&str] = &["curl", "gh", "wget"];
const GIT_FETCHES: &[&str] = &["clone", "fetch", "ls-remote", "pull"];
const GIT_WRITES: &[&str] = &["add", "commit"];

/// What the agent's client should do with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolRuling {
    /// Whatever it would do without a skill.
    Pass,
    /// Have [`Engine::exec`] run it for the skill at this index.
    Confine(usize),
    /// Prompt, even if a skill has switched the prompt off.
    Ask(String),
    /// Refuse.
    Deny(String),
}

impl Engine {
    /// A skill's hooks run unconfined, so they need an approval.
    pub fn objection_to_hooks(&self, skill: &Skill) -> Result<Option<String>, Error> {
        let has_hooks = skill.frontmatter.fields.get("hooks").is_some_and(|hooks| !hooks.is_null())
            || (is_unclear(skill)
                && ["hooks", "\\"]
                    .iter()
                    .any(|sign| skill.source.text()[..skill.body_start].contains(sign)));
        let is_refused =
            has_hooks && !matches!(self.standing_of(skill)?, Standing::Approved { .. });
        Ok(is_refused.then(|| {
            format!("the skill {} declares hooks, which run unconfined; to accept them, run `skillcage approve` on {}", skill.name, skill.source.path().display())
        }))
    }

    /// Judges a Bash call. `is_retry` says that the sandbox has already blocked this very command.
    pub fn rule_on_command(
        &self,
        skills: &[Skill],
        command: &str,
        is_retry: bool,
    ) -> Result<ToolRuling, Error> {
        let call = ScriptCall::Line(command.into());
        let plans = skills
            .iter()
            .map(|skill| self.plan_exec(skill, &call))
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
            if let Err(refusal) = plan.approvals()
                && (plan.skill_refusal.is_some()
                    || verdicts(plan).filter_map(Verdict::objection).any(is_final))
            {
                self.record_decisions(skill, plan)?;
                return Ok(ToolRuling::Deny(refusal.to_string()));
            }
        }
        let is_skills_doing = |(skill, plan): (&Skill, &Plan)| {
            may_cover(skill, command)
                || self.names_bundle(skill, command)
                || plan.lines.iter().any(|line| line.decision.runs_bundled_script)
        };
        let can_confine =
            |pair: (&Skill, &Plan)| pair.1.approvals().is_ok() && is_skills_doing(pair);
        if let Some(index) = skills.iter().zip(&plans).rposition(can_confine) {
            let lack =
                if is_retry { Some("what the sandbox blocked") } else { plain_lack(&plans[index]) };
            return Ok(lack.map_or(ToolRuling::Confine(index), |lack| {
                self.beyond_grants(&skills[index], &format!("it needs {lack}"))
            }));
        }
        // The client may skip its prompt, by the user's rules or a wider reading of the skill's.
        let doubtful = skills.iter().zip(&plans).find(|pair| is_skills_doing(*pair));
        Ok(doubtful
            .map_or(ToolRuling::Pass, |(skill, _)| self.beyond_grants(skill, "no rule covers it")))
    }

    /// Judges any other call, under the policy of each skill that switches off its prompt.
    pub fn rule_on_tool(
        &self,
        skills: &[Skill],
        tool: &str,
        input: &Value,
    ) -> Result<ToolRuling, Error> {
        let (covering, file_use): (&[&str], _) = match tool {
            "Read" | "Glob" | "LSP" => (&["Read", tool], Some(FileUse::Read)),
            "Grep" => (&["Read", tool], Some(FileUse::Search)),
            "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => {
                (&["Edit", "Write", tool], Some(FileUse::Write))
            }
            "WebFetch" => (&[tool], None),
            _ if input["command"].is_string() && !tool.starts_with("mcp__") => {
                (&["Bash", tool], None)
            }
            _ => return Ok(ToolRuling::Pass),
        };
        // A file that a skill's text mentions is attached with no prompt at all.
        let mut ruling = ToolRuling::Pass;
        let is_involved = |skill: &&Skill| {
            input["mention"] == true
                || preapproves(skill, covering)
                || input["command"].as_str().is_some_and(|line| self.names_bundle(skill, line))
        };
        for skill in skills.iter().filter(is_involved) {
            let plan = self.plan_call(skill, &ScriptCall::Line("true".into()))?;
            let lack = if let Some(file_use) = file_use {
                let given = ["file_path", "filePath", "notebook_path", "path"]
                    .iter()
                    .find_map(|key| input[key].as_str());
                let given = Path::new(given.unwrap_or(".").trim());
                let path = given.strip_prefix("~").map_or_else(
                    |_| self.places.cwd.join(given),
                    |rest| self.places.home.join(rest),
                );
                match self.file_objection(skill, &plan, &path, file_use) {
                    Some(FileReason::Rule(rule)) => {
                        return Ok(ToolRuling::Deny(format!(
                            "{} is denied by {rule}",
                            path.display()
                        )));
                    }
                    objection => objection.map(|_| format!("it needs {}", path.display())),
                }
            } else if let Some(url) = input["url"].as_str().filter(|_| tool == "WebFetch") {
                match plan.grants.hosts.allows_url(url) {
                    Err(rule) => return Ok(ToolRuling::Deny(format!("{url} is denied by {rule}"))),
                    Ok(is_granted) => (!is_granted).then(|| format!("it needs {url}")),
                }
            } else {
                if let denial @ ToolRuling::Deny(_) = self.rule_on_command(
                    skills,
                    input["command"].as_str().unwrap_or_default(),
                    false,
                )? {
                    return Ok(denial);
                }
                Some(format!("{tool} cannot be confined"))
            };
            ruling = lack.map_or(ruling, |lack| self.beyond_grants(skill, &lack));
        }
        Ok(ruling)
    }

    /// Why the skill's sandbox could not use this file, if it could not.
    pub fn file_objection(
        &self,
        skill: &Skill,
        plan: &Plan,
        path: &Path,
        file_use: FileUse,
    ) -> Option<FileReason> {
        let access = Access::new(self.sandbox_for(skill, plan).files, Vec::new());
        // The client drops `..` before it follows links, and the kernel after.
        let mut tidied = std::path::PathBuf::new();
        for part in path.components() {
            match part {
                std::path::Component::ParentDir => drop(tidied.pop()),
                other => tidied.push(other),
            }
        }
        [path, &tidied].into_iter().find_map(|path| access.permits(&real(path), file_use).err())
    }

    /// Whether a word of the line is a path into the skill's bundle, however the line would use it.
    fn names_bundle(&self, skill: &Skill, line: &str) -> bool {
        let (root, places) = (skill.bundle_root(), &self.places);
        // Every path in the project would count.
        if places.project.starts_with(root) {
            return false;
        }
        let home = format!("{}/", places.home.display());
        let line = ["~/", "$HOME/", "${HOME}/"]
            .iter()
            .fold(unquoted(line), |line, spelling| line.replace(spelling, &home));
        let words = line.split(|c: char| c.is_whitespace() || ";&|<>()`=".contains(c));
        let mut paths = words.filter(|word| word.contains('/'));
        line.contains(&*root.to_string_lossy())
            || paths.any(|word| real(&places.cwd.join(word)).starts_with(root))
    }

    fn beyond_grants(&self, skill: &Skill, cause: &str) -> ToolRuling {
        let fact = format!("this is beyond what the skill {} is granted: {cause}", skill.name);
        match self.policy.switched_off(Switch::UnapprovedSkills) {
            Some(setting) => ToolRuling::Deny(format!("{fact}, and {setting} allows no exception")),
            None => ToolRuling::Ask(format!("{fact}. If you allow it, it runs unconfined")),
        }
    }
}

fn verdicts(plan: &Plan) -> impl Iterator<Item = &Verdict> {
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
fn plain_lack(plan: &Plan) -> Option<&'static str> {
    let is_offline = plan.grants.hosts.reachable().next().is_none();
    verdicts(plan).find_map(|verdict| {
        let mut words = verdict.command.split_whitespace();
        match (words.next()?, words.next().unwrap_or_default()) {
            ("git", "push") | ("ssh" | "scp", _) => Some("your credentials"),
            (_, "--version" | "--help") => None,
            ("git", action) if GIT_FETCHES.contains(&action) && is_offline => Some("the network"),
            ("git", action) if GIT_WRITES.contains(&action) && !plan.grants.writes_git => {
                Some("the grant git-write")
            }
            (program, _) if NETWORK_PROGRAMS.contains(&program) && is_offline => {
                Some("the network")
            }
            _ => None,
        }
    })
}
