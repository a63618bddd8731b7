//! The sum of all layers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skillcage_base::InputError;
use skillcage_shell::Word;
use skillcage_skill::{Skill, SourceFile};

use crate::ceilings::Ceilings;
use crate::coverage::Coverage;
use crate::document::{Collector, LayerFile};
use crate::error::PolicyError;
use crate::grants::Grants;
use crate::machine::Machine;
use crate::request::Request;
use crate::rule::{CommandRule, Layer, Rule, Source};
use crate::sources::{Block, PolicyApproval};
use crate::suppressions::Suppression;
use crate::validators::ValidatorEntry;
use skillcage_grants::Kind;

/// Something that is on unless some layer turns it off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Switch {
    /// Running any command at all.
    Shell,
    /// Running anything but WASM helpers.
    Native,
    /// Script calls to its own scripts by a skill without `allowed-tools`.
    BundledScripts,
    /// Skills that no lock approves as they are.
    UnapprovedSkills,
    /// Allow rules for all of Bash or for a whole interpreter.
    BroadRules,
    /// Creating files without a grant.
    NewFiles,
    /// Allow rules other than the administrator's.
    UnmanagedRules,
    /// Grants, approvals and answers other than the administrator's.
    UserGrants,
    /// A person's word that one call may run outside the sandbox.
    Exceptions,
    /// Leaving an agent's shell commands alone while no skill is active.
    UnconfinedShell,
}

/// A value of `skillOverrides`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Visibility {
    /// The skill's own frontmatter decides who sees it.
    On,
    /// The model sees its name but no description.
    NameOnly,
    /// The model does not see it.
    UserInvocableOnly,
    /// Nobody may invoke it.
    Off,
}

/// All layers, added up.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// What the sandbox gets.
    pub grants: Grants,
    /// The validators, in the order of their layers.
    pub validators: Vec<ValidatorEntry>,
    /// The findings of `check` that are accepted.
    pub suppressions: Vec<Suppression>,
    /// The severities and patterns of `check`.
    pub finding_rules: crate::finding_rules::FindingRules,
    /// The view that a layer requires.
    pub view: Option<(skillcage_grants::View, Source)>,
    /// The socket that audit records also go to.
    pub syslog: Option<PathBuf>,
    /// The collector that they also go to.
    pub collector: Option<Collector>,
    /// The setting that has the policy only reported on, if one does.
    pub reported_by: Option<Source>,
    /// The approvals that stand in policies, from the least trusted layer to the most.
    pub approvals: Vec<PolicyApproval>,
    /// What must not run.
    pub blocks: Vec<Block>,
    /// What everyday commands get in every project.
    pub everyday: Vec<(Source, Request)>,
    /// The settings that do not count, each with the cause.
    pub overruled: Vec<InputError>,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// Where a layer that may not grant asks for grants.
    pub ignored: Vec<Source>,
    pub(crate) allow: Vec<CommandRule>,
    /// The allow rules of the layers that may not grant.
    pub(crate) ignored_allow: Vec<CommandRule>,
    /// In report mode: the grants that would have stopped the run.
    pub(crate) above_ceiling: Vec<PolicyError>,
    pub(crate) ask: Vec<CommandRule>,
    pub(crate) deny: Vec<CommandRule>,
    pub(crate) command_ceilings: Vec<(Source, Coverage)>,
    pub(crate) program_lists: Vec<(Source, Vec<String>)>,
    pub(crate) visibility: BTreeMap<String, (Visibility, Source)>,
    pub(crate) disabled_plugins: BTreeMap<String, Source>,
    pub(crate) switched_off: BTreeMap<Switch, Source>,
    pub(crate) ceilings: Ceilings,
    /// `--timeout`, which beats an approval's.
    pub(crate) timeout_flag: Option<f64>,
    /// The layers that switched the client's own execution off for skillcage's sake.
    pub(crate) delegating: Vec<Layer>,
    /// The texts of the project's files that may grant.
    pub(crate) trusted: Vec<SourceFile>,
}

impl Policy {
    /// Whether this text of a project's file may grant.
    pub fn trusts(&self, file: &SourceFile) -> bool {
        self.trusted
            .iter()
            .any(|trusted| trusted.path() == file.path() && trusted.text() == file.text())
    }

    /// Fails if no grant could apply this change, so that a person cannot either.
    pub fn check_applying(
        &self,
        path: &std::path::Path,
        kind: Kind,
        machine: Machine<'_>,
    ) -> Result<(), PolicyError> {
        if kind == Kind::Output && self.switched_off(Switch::NewFiles).is_none() {
            return Ok(());
        }
        let source = Source {
            layer: Layer::User,
            location: skillcage_base::Location::file("skillcage apply"),
        };
        let rule = Rule { text: path.display().to_string(), source };
        self.require_user_grants(&rule)?;
        self.ceilings.check_write(&rule, Some(path).filter(|_| kind != Kind::Git), machine)
    }

    /// Fails if only the administrator may grant. `rule` is what the user asks for.
    pub(crate) fn require_user_grants(&self, rule: &Rule) -> Result<(), PolicyError> {
        self.switched_off(Switch::UserGrants).map_or(Ok(()), |setting| {
            Err(PolicyError::NotManaged { grant: Box::new(rule.clone()), setting: setting.clone() })
        })
    }

    /// In report mode, a grant that goes too far is left out and kept in `noted`, and stops nothing.
    pub(crate) fn tolerate(
        &self,
        granted: Result<(), PolicyError>,
        noted: &mut Vec<PolicyError>,
    ) -> Result<(), PolicyError> {
        match granted {
            Err(error)
                if self.reported_by.is_some() && !matches!(error, PolicyError::Invalid(_)) =>
            {
                noted.push(error);
                Ok(())
            }
            granted => granted,
        }
    }

    /// Takes over what the policy of a folder above denies.
    pub fn add_denials_of(&mut self, above: Self) {
        let (own, theirs) = (&mut self.grants, above.grants);
        own.deny_read.extend(theirs.deny_read);
        own.deny_write.extend(theirs.deny_write);
        own.deny_env.extend(theirs.deny_env);
        own.hosts.deny.extend(theirs.hosts.deny);
        self.deny.extend(above.deny);
        self.ask.extend(above.ask);
        self.blocks.extend(above.blocks);
        self.files.extend(above.files.into_iter().filter(|file| file.is_absolute()));
    }

    /// The setting under which no person may let a call run outside the sandbox, if there is one.
    pub fn forbidding_exceptions(&self) -> Option<&Source> {
        self.switched_off(Switch::Exceptions)
    }

    /// Whether an agent's shell commands are confined even while no skill is active.
    pub fn confines_all(&self) -> bool {
        self.switched_off(Switch::UnconfinedShell).is_some()
    }

    /// The timeout that the caller has given, in seconds.
    pub fn timeout_flag(&self) -> Option<f64> {
        self.timeout_flag
    }

    /// Whether any rule denies a command.
    pub fn denies_commands(&self) -> bool {
        !self.deny.is_empty()
    }

    /// The deny rule that a command breaks as it is written, and its plainest forms for the validators.
    /// Unlike a verdict, this takes a word that is not known for a harmless one.
    pub fn denial_of(&self, words: &[Word]) -> (Option<&Rule>, Vec<Vec<String>>) {
        let as_written: Vec<_> =
            words.iter().map(|word| Word::from_text(&word.to_string())).collect();
        let forms = crate::broad::forms(&as_written).unwrap_or(vec![as_written]);
        let broken =
            self.deny.iter().find(|rule| forms.iter().any(|form| rule.pattern.restricts(form)));
        (
            broken.map(|rule| &rule.rule),
            forms.iter().map(|form| form.iter().map(Word::to_string).collect()).collect(),
        )
    }

    /// What turned this off, if anything did.
    pub fn switched_off(&self, switch: Switch) -> Option<&Source> {
        self.switched_off.get(&switch)
    }

    /// Who may invoke the skill according to the settings, and which setting says so.
    pub fn visibility(&self, skill: &Skill) -> Option<(Visibility, &Source)> {
        match skill.plugin.as_ref().and_then(|plugin| plugin.installed_id.as_ref()) {
            Some(id) => self.disabled_plugins.get(id).map(|source| (Visibility::Off, source)),
            None => {
                let names = [Some(skill.name.clone()), skill.frontmatter.text("name")];
                let found = names.iter().flatten().filter_map(|name| self.visibility.get(name));
                found
                    .map(|(visibility, source)| (*visibility, source))
                    .max_by_key(|(visibility, _)| *visibility)
            }
        }
    }

    pub(crate) fn switch_off(&mut self, switch: Switch, source: Source) {
        self.switched_off.insert(switch, source);
    }

    pub(crate) fn may_grant(&self, file: &LayerFile) -> bool {
        match file.layer {
            Layer::User | Layer::Project if self.switched_off(Switch::UserGrants).is_some() => {
                false
            }
            Layer::Project => self.trusts(&file.file),
            _ => true,
        }
    }

    pub(crate) fn add_allowed(&mut self, file: &LayerFile, rule: CommandRule) {
        match self.may_grant(file) {
            true => self.allow.push(rule),
            false => {
                self.ignore(rule.rule.source.clone());
                self.ignored_allow.push(rule);
            }
        }
    }

    pub(crate) fn ignore(&mut self, source: Source) {
        if !self.ignored.iter().any(|known| known.location.file == source.location.file) {
            self.ignored.push(source);
        }
    }
}
