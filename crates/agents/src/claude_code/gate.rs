//! Which hooks, servers, monitors and mods may start, and whether they can be confined.

use serde_json::Value;
use skillcage_engine::Places;
use skillcage_engine::policy::{Mode, Switch};
use skillcage_engine::skill::{Candidate, InputError, SourceFile};
use skillcage_engine::skill::{Part, PartKind, Plugin, discover_in_plugin};
use skillcage_engine::{
    Action, ApprovalStatus, Error, Event, Need, Owner, Planner, Skill, Subject, shown_path,
};
use std::io::Read;

use super::reply::Reply;
use crate::tools::is_unclear;

/// The lists of what a plugin provides, each with the kind of its entries.
const STARTED: [(&str, PartKind); 5] = [
    ("hooks", PartKind::Hook),
    ("mcpServers", PartKind::Server),
    ("lspServers", PartKind::LanguageServer),
    ("monitors", PartKind::Monitor),
    ("modules", PartKind::Mod),
];

/// Programs that download what they run.
const DOWNLOADING: &[&str] = &["bunx", "npx", "pnpx", "uvx"];

/// Whether the client starts shell commands through skillcage, or can be made to.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Prefix {
    Available,
    Taken,
}

/// The client takes files that skillcage refuses, so of such a one the frontmatter is read as well as it can be.
pub(super) fn load_for_hooks(candidate: &Candidate, places: &Places) -> Result<Skill, InputError> {
    const MAX_BYTES: u64 = 1 << 20;
    Skill::load(candidate, places).or_else(|error| {
        let mut bytes = Vec::new();
        let file =
            candidate.file.is_file().then(|| std::fs::File::open(&candidate.file).ok()).flatten();
        file.and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes).ok()).ok_or(error)?;
        let text = SourceFile::lossy(&candidate.file, &bytes).text().replace('\0', "");
        let head = text.find("\n---").map_or(text.as_str(), |end| &text[..end]);
        Skill::parse(SourceFile::new(&candidate.file, &format!("{head}\n---\n")), candidate, None)
    })
}

/// Whether it starts no program, or only one that skillcage gets to confine.
pub(super) fn can_be_confined(part: &Part, prefix: Prefix) -> bool {
    part.can_be_confined() && (prefix == Prefix::Available || part.command().is_none())
}

/// The user's variables that the client would write into a server's definition.
pub(super) fn variables_in(definition: &Value) -> Vec<String> {
    let text = definition.to_string();
    let names = text.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next());
    names
        .filter(|name| {
            !name.starts_with("CLAUDE_PLUGIN_")
                && *name != "CLAUDE_PROJECT_DIR"
                && !name.starts_with("user_config.")
        })
        .map(str::to_owned)
        .collect()
}

/// What an owner's approval lets start.
pub(super) struct Admission<'a> {
    planner: &'a Planner,
    owner: Owner<'a>,
    plan: skillcage_engine::Plan,
    prefix: Prefix,
}

impl<'a> Admission<'a> {
    pub(super) fn of(
        planner: &'a Planner,
        owner: Owner<'a>,
        prefix: Prefix,
    ) -> Result<Self, Error> {
        Ok(Self {
            planner,
            owner,
            plan: planner.plan(Subject { owner, action: Action::FileTool })?,
            prefix,
        })
    }

    fn is_approved(&self) -> bool {
        matches!(self.plan.approval.status, ApprovalStatus::Approved { .. })
    }

    /// The flags of the approval that `part` lacks, if it lacks one.
    pub(super) fn lacking(&self, part: &Part) -> Option<String> {
        let mut flags = Vec::new();
        if !can_be_confined(part, self.prefix) {
            flags.push(" --unconfined".to_owned());
        }
        flags.extend(
            self.withheld_variables(part).iter().map(|name| format!(" --allow-env {name}")),
        );
        let may_start =
            self.plan.approval.runs_unconfined || (self.is_approved() && flags.is_empty());
        (!may_start).then(|| flags.concat())
    }

    pub(super) fn runs_unconfined(&self, part: &Part) -> bool {
        self.lacking(part).is_none() && !can_be_confined(part, self.prefix)
    }

    fn need_for(&self, parts: &[Part]) -> Need {
        let mut need = Need::of_plan(&self.plan);
        for part in parts.iter().filter(|part| self.lacking(part).is_some()) {
            if can_be_confined(part, self.prefix) {
                need.approval = true;
                need.wanted.env.extend(self.withheld_variables(part));
            } else {
                need.refusals.insert(format!("its {part} cannot be confined"));
            }
        }
        need
    }

    fn withheld_variables(&self, part: &Part) -> Vec<String> {
        let is_withheld = |name: &String| {
            part.kind == PartKind::Server
                && self.planner.places.env.contains_key(name)
                && !self.plan.grants().passes_env(name)
        };
        variables_in(&part.definition).into_iter().filter(is_withheld).collect()
    }

    /// Which of `parts` may start, and what to tell the user of the others. The log gets those that are not confined.
    fn admit(&self, parts: &[Part]) -> Result<(Vec<bool>, Option<String>), Error> {
        self.planner.record_need(self.owner, &self.plan, &self.need_for(parts))?;
        let is_reported = self.planner.policy.mode() == Mode::Report;
        let name = self.owner.name();
        let unconfined: Vec<_> = parts
            .iter()
            .filter(|part| {
                self.runs_unconfined(part) || (is_reported && !can_be_confined(part, self.prefix))
            })
            .map(|part| (part.to_string(), part.definition.to_string()))
            .collect();
        if !unconfined.is_empty() {
            self.planner.record(unconfined.iter().map(|(tool, command)| Event::Unconfined {
                skill: &name,
                tool,
                command,
            }))?;
        }
        if is_reported {
            return Ok((vec![true; parts.len()], None));
        } else if let ApprovalStatus::Blocked { setting, .. } = &self.plan.approval.status {
            let notice = format!("{name} is blocked by {setting}, so nothing of it starts");
            return Ok((vec![false; parts.len()], Some(notice)));
        }
        let lacks: Vec<_> = parts.iter().map(|part| self.lacking(part)).collect();
        let mut stopped: Vec<_> = parts
            .iter()
            .zip(&lacks)
            .filter(|(_, lack)| lack.is_some())
            .map(|(part, _)| part.to_string())
            .collect();
        stopped.dedup();
        // A plain approval comes first, since it starts all that can be confined.
        let flags = lacks.iter().flatten().min_by_key(|flags| flags.len());
        let path = shown_path(self.owner.path(), &self.planner.places);
        let state = match self.plan.approval.status {
            ApprovalStatus::Changed { .. } => {
                "has changed, so these parts are OFF and not approved to start"
            }
            _ => "has parts that are OFF, since they are not approved to start",
        };
        let notice = flags.map(|flags| {
            let stopped = stopped.join(", ") + &self.plan.approval.unverified.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
            if self.planner.policy.switched_off(Switch::UserGrants).is_some() {
                return format!("{name} {state}: {stopped}. Only your administrator can approve it");
            }
            let in_conversation = matches!(self.owner, Owner::Plugin(_)) && flags.is_empty();
            let or = if in_conversation {
                format!("type `/skillcage-approve {name}`, or ")
            } else {
                String::new()
            };
            format!(
                "{name} {state}: {stopped}. To start them, {or}run `skillcage approve {path}{flags}`"
            )
        });
        let notice = notice.or_else(|| parts.iter().find_map(|part| self.on_download(part)));
        Ok((lacks.iter().map(Option::is_none).collect(), notice))
    }

    /// The client shows nothing of why a server has failed, so this is said before it starts.
    fn on_download(&self, part: &Part) -> Option<String> {
        let program = DOWNLOADING.iter().find(|program| part.definition["command"] == **program)?;
        let is_offline = !self.runs_unconfined(part) && !self.plan.grants().hosts.needs_proxy();
        (part.kind == PartKind::Server && is_offline).then(|| {
            format!(
                "{}'s {part} may FAIL, since {program} cannot download it. To allow that, run `skillcage approve {} --allow-download HOST` with your package registry's host",
                self.owner.name(),
                shown_path(self.owner.path(), &self.planner.places),
            )
        })
    }
}

fn may_have_hooks(skill: &Skill) -> bool {
    let frontmatter = &skill.source.text()[..skill.body_start];
    skill.frontmatter.fields.get("hooks").is_some_and(|hooks| !hooks.is_null())
        || (is_unclear(skill) && ["hooks", "\\"].iter().any(|sign| frontmatter.contains(sign)))
}

/// The hooks of a skill's frontmatter. What cannot be read here counts as a hook that cannot be confined.
pub(super) fn hooks_of(skill: &Skill) -> Vec<Part> {
    let mut hooks = skill.hooks();
    if may_have_hooks(skill) && (hooks.is_empty() || is_unclear(skill)) {
        hooks.push(Part {
            kind: PartKind::Hook,
            name: "in frontmatter that cannot be read".into(),
            definition: Value::Null,
        });
    }
    hooks
}

/// Why a skill may not be invoked, if its hooks forbid that.
pub(super) fn objection_to_hooks(
    planner: &Planner,
    skill: &Skill,
    prefix: Prefix,
) -> Result<Option<String>, Error> {
    match hooks_of(skill).as_slice() {
        [] => Ok(None),
        hooks => Ok(Admission::of(planner, Owner::Skill(skill), prefix)?.admit(hooks)?.1),
    }
}

/// The answer to `plugin.register`: what is left of `provides`, and whether that needs the prefix.
pub(super) fn admit_plugin(
    planner: &Planner,
    plugin: &Plugin,
    mut provides: Value,
    prefix: Prefix,
) -> Result<(Reply, bool), Error> {
    let entries = |key: &str| provides[key].as_array().cloned().unwrap_or_default();
    let declared = plugin.parts();
    let part = |kind: PartKind, entry: &Value| {
        let name = ["event", "name", "path"]
            .iter()
            .find_map(|key| entry[key].as_str())
            .unwrap_or_default()
            .to_owned();
        // The client does not list a server's variables. One that is declared twice, or not in the plugin, is unknown.
        let own: Vec<_> =
            declared.iter().filter(|part| part.kind == kind && part.name == name).collect();
        let definition = match (kind, own.as_slice()) {
            (PartKind::Server, [only]) if entry["type"] != "mcpb" => only.definition.clone(),
            (PartKind::Server, _) => Value::Null,
            _ => entry.clone(),
        };
        Part { kind, name, definition }
    };
    let listed: Vec<_> = STARTED
        .iter()
        .flat_map(|(key, kind)| entries(key).into_iter().map(move |entry| (*key, *kind, entry)))
        .collect();
    let parts: Vec<_> = listed.iter().map(|(_, kind, entry)| part(*kind, entry)).collect();
    let (admitted, mut notice) = match parts.is_empty() {
        true => (Vec::new(), None),
        false => Admission::of(planner, Owner::Plugin(plugin), prefix)?.admit(&parts)?,
    };
    for (key, _) in STARTED {
        let kept = listed
            .iter()
            .zip(&admitted)
            .filter(|((own, ..), is_admitted)| *own == key && **is_admitted);
        provides[key] = kept.map(|((.., entry), _)| entry.clone()).collect();
    }
    let mut needs_prefix = parts
        .iter()
        .zip(&admitted)
        .any(|(part, is_admitted)| *is_admitted && part.command().is_some());
    // The client registers a skill's hooks before it says which file it has loaded.
    for candidate in discover_in_plugin(plugin) {
        let Some(skill) = load_for_hooks(&candidate, &planner.places).ok().filter(may_have_hooks)
        else {
            continue;
        };
        let gate = Admission::of(planner, Owner::Skill(&skill), prefix)?;
        let hooks = hooks_of(&skill);
        if planner.policy.mode() == Mode::Report
            || hooks.iter().all(|hook| gate.lacking(hook).is_none())
        {
            needs_prefix = true;
            continue;
        }
        let notices = notice.into_iter().chain(gate.admit(&hooks)?.1);
        notice = notices.reduce(|first, second| format!("{first}. {second}"));
        let names = [
            Some(candidate.name),
            skill.frontmatter.text("name").map(|name| format!("{}:{name}", plugin.name)),
        ];
        for key in ["skills", "commands"] {
            provides[key].as_array_mut().into_iter().for_each(|list| {
                list.retain(|name| !names.iter().flatten().any(|own| name == own))
            });
        }
    }
    Ok((Reply::Admit { provides, notice }, needs_prefix))
}
