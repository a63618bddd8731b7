//! Finds each layer's files and adds them up.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use skillcage_skill::{InputError, Places, Skill, SourceFile};

use crate::coverage::Coverage;
use crate::document::{Allow, Document, LayerFile, Limits};
use crate::grants::Grants;
use crate::requests::Requests;
use crate::rule::{CommandRule, Layer, Rule, Source, ToolRule};
use crate::settings::Visibility;
use crate::suppressions::Suppression;
use crate::validators::{ValidatorCode, ValidatorEntry};

const PRESETS: &[(&str, &str)] = &[
    ("standard", include_str!("../../../policies/standard.yaml")),
    ("strict", include_str!("../../../policies/strict.yaml")),
    ("wasm-only", include_str!("../../../policies/wasm-only.yaml")),
    ("no-shell", include_str!("../../../policies/no-shell.yaml")),
];
const BUILT_IN_GRANTS: &str = include_str!("../../../policies/grants.yaml");

/// What the user gives on the command line.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "each is the flag of the same name")]
pub struct Overrides {
    /// A preset's name or a file.
    pub policy: Option<String>,
    pub timeout_seconds: Option<f64>,
    pub allow_read: Vec<String>,
    pub allow_write: Vec<String>,
    pub allow_net: Vec<String>,
    pub allow_env: Vec<String>,
    pub grants: Vec<String>,
}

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
}

/// Why there is no policy to run under.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PolicyError {
    /// A file cannot be read.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// A grant asks for more than an operator permits.
    #[error(
        "the grant {grant} is above the ceiling at {ceiling}; drop it, or have that ceiling raised"
    )]
    AboveCeiling {
        /// What was asked for.
        grant: Rule,
        /// The ceiling.
        ceiling: Source,
    },
}

/// All layers, added up.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// What the sandbox gets.
    pub grants: Grants,
    /// In the order of their layers.
    pub validators: Vec<ValidatorEntry>,
    /// The findings of `check` that are accepted.
    pub suppressions: Vec<Suppression>,
    /// The socket that audit records also go to.
    pub syslog: Option<PathBuf>,
    /// The files that were read.
    pub files: Vec<PathBuf>,
    /// Where the project asks for grants that do not count.
    pub ignored: Vec<Source>,
    /// Whether a skill with an `allowed-tools` line may call its bundled scripts too.
    pub covers_all_bundled_scripts: bool,
    pub(crate) allow: Vec<CommandRule>,
    pub(crate) ask: Vec<CommandRule>,
    pub(crate) deny: Vec<CommandRule>,
    pub(crate) ceilings: Vec<(Source, Coverage)>,
    pub(crate) program_lists: Vec<(Source, Vec<String>)>,
    pub(crate) visibility: BTreeMap<String, (Visibility, Source)>,
    pub(crate) disabled_plugins: BTreeMap<String, Source>,
    switched_off: BTreeMap<Switch, Source>,
    pub(crate) requests: Requests,
    /// The texts of the project's files that may grant.
    trusted: Vec<SourceFile>,
}

impl Policy {
    /// Reads every layer. Any file that cannot be read stops the run.
    ///
    /// A project's file may grant only if it is among `trusted`, with the same text.
    pub fn load(
        places: &Places,
        overrides: &Overrides,
        trusted: Vec<SourceFile>,
    ) -> Result<Self, PolicyError> {
        let mut policy = Self { trusted, ..Self::built_in(places)? };
        let user_policy = [places.config_dir().join("policy.yaml")];
        let mut user_delegates = policy.add_policy_files(Layer::User, &user_policy, places)?;
        let user_settings = [places.claude_dir().join("settings.json")];
        let (project_policies, project_settings) = Self::project_paths(places);
        let managed_policies = with_drop_ins(&places.managed_dir(), "policy", "yaml")?;
        let managed_settings =
            with_drop_ins(&places.managed_claude_dir(), "managed-settings", "json")?;

        user_delegates |= policy.add_chosen(overrides.policy.as_deref(), places)?;
        policy.add_overrides(overrides)?;
        policy.add_settings_files(Layer::User, &user_settings, user_delegates, places)?;
        policy.add_policy_files(Layer::Project, &project_policies, places)?;
        policy.add_settings_files(Layer::Project, &project_settings, false, places)?;
        let managed_delegates =
            policy.add_policy_files(Layer::Managed, &managed_policies, places)?;
        policy.add_settings_files(Layer::Managed, &managed_settings, managed_delegates, places)?;
        policy.requests.settle(&mut policy.grants, places)?;
        Ok(policy)
    }

    /// Where the project's policies and settings may be, outermost first.
    pub fn project_paths(places: &Places) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let in_project = || {
            places
                .cwd
                .ancestors()
                .take_while(|dir| dir.starts_with(&places.project))
                .collect::<Vec<_>>()
                .into_iter()
                .rev()
        };
        let project_policies: Vec<_> =
            in_project().map(|dir| dir.join(".skillcage.yaml")).collect();
        let settings_in = |dir: &Path| {
            ["settings.json", "settings.local.json"].map(|name| dir.join(".claude").join(name))
        };
        let project_settings: Vec<_> = in_project()
            .flat_map(settings_in)
            .filter(|path| *path != places.claude_dir().join("settings.json"))
            .collect();
        (project_policies, project_settings)
    }

    /// Whether this text of a project's file may grant.
    pub fn trusts(&self, file: &SourceFile) -> bool {
        self.trusted
            .iter()
            .any(|trusted| trusted.path() == file.path() && trusted.text() == file.text())
    }

    /// The same denials, with no grant to read, write or reach anything, and a short timeout.
    pub fn without_grants(&self, places: &Places) -> Result<Self, PolicyError> {
        Ok(Self {
            grants: self.grants.denials_over(Self::standard(places)?.grants),
            ..self.clone()
        })
    }

    /// The project's shared files and `chosen` alone, as they would count once trusted.
    pub fn for_check(places: &Places, chosen: Option<&str>) -> Result<Self, PolicyError> {
        let shared = [".skillcage.yaml", "skillcage.lock", ".claude/settings.json"]
            .map(|name| SourceFile::read(&places.project.join(name)).ok());
        let trusted =
            shared.into_iter().flatten().filter(|_| !places.project_is_a_skill()).collect();
        let mut policy = Self { trusted, ..Self::built_in(places)? };
        policy.add_chosen(chosen, places)?;
        policy.add_policy_files(
            Layer::Project,
            &[places.project.join(".skillcage.yaml")],
            places,
        )?;
        policy.add_settings_files(
            Layer::Project,
            &[places.project.join(".claude/settings.json")],
            false,
            places,
        )?;
        policy.requests.settle(&mut policy.grants, places)?;
        Ok(policy)
    }

    /// Adds what `--policy` names. Gives whether it says `delegated: true`.
    fn add_chosen(&mut self, chosen: Option<&str>, places: &Places) -> Result<bool, InputError> {
        match chosen {
            Some(name) if PRESETS.iter().any(|(preset, _)| *preset == name) => {
                self.add_preset(name, places).map(|()| false)
            }
            Some(path) if places.cwd.join(path).symlink_metadata().is_ok() => {
                self.add_policy_files(Layer::User, &[places.cwd.join(path)], places)
            }
            Some(other) => Err(InputError::in_file(
                other,
                format!("no such file, and the presets are {}", preset_names()),
            )),
            None => Ok(false),
        }
    }

    /// The `standard` preset alone, for skillcage's own trial run.
    pub fn standard(places: &Places) -> Result<Self, PolicyError> {
        let mut policy = Self::built_in(places)?;
        policy.requests.settle(&mut policy.grants, places)?;
        Ok(policy)
    }

    fn built_in(places: &Places) -> Result<Self, InputError> {
        let mut policy = Self::default();
        policy.add_preset("standard", places)?;
        policy.add_document(
            &LayerFile {
                layer: Layer::Preset,
                file: SourceFile::new("<built-in grants>", BUILT_IN_GRANTS),
            },
            places,
        )?;
        Ok(policy)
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
        file.layer != Layer::Project || self.trusts(&file.file)
    }

    pub(crate) fn add_allowed(&mut self, file: &LayerFile, rule: CommandRule) {
        match self.may_grant(file) {
            true => self.allow.push(rule),
            false => self.ignore(rule.rule.source),
        }
    }

    fn ignore(&mut self, source: Source) {
        if !self.ignored.iter().any(|known| known.location.file == source.location.file) {
            self.ignored.push(source);
        }
    }

    fn read(&mut self, layer: Layer, paths: &[PathBuf]) -> Result<Vec<LayerFile>, InputError> {
        let files = paths
            .iter()
            .filter_map(|path| SourceFile::read_optional(path).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        self.files.extend(files.iter().map(|file| file.path().to_owned()));
        Ok(files.into_iter().map(|file| LayerFile { layer, file }).collect())
    }

    fn add_settings_files(
        &mut self,
        layer: Layer,
        paths: &[PathBuf],
        delegated: bool,
        places: &Places,
    ) -> Result<(), InputError> {
        self.read(layer, paths)?
            .iter()
            .try_for_each(|file| self.add_settings(file, delegated, places))
    }

    /// Gives whether any of them says `delegated: true`.
    fn add_policy_files(
        &mut self,
        layer: Layer,
        paths: &[PathBuf],
        places: &Places,
    ) -> Result<bool, InputError> {
        self.read(layer, paths)?
            .iter()
            .try_fold(false, |delegated, file| Ok(self.add_document(file, places)? || delegated))
    }

    fn add_preset(&mut self, name: &str, places: &Places) -> Result<(), InputError> {
        let label = PathBuf::from(format!("<preset {name}>"));
        match PRESETS
            .iter()
            .find(|(preset, _)| *preset == name)
            .filter(|_| !self.files.contains(&label))
        {
            Some((_, text)) => {
                self.files.push(label.clone());
                self.add_document(
                    &LayerFile { layer: Layer::Preset, file: SourceFile::new(label, text) },
                    places,
                )
                .map(drop)
            }
            None => Ok(()),
        }
    }

    fn add_document(&mut self, file: &LayerFile, places: &Places) -> Result<bool, InputError> {
        let document = file.document()?;
        if let Some(name) = &document.extends {
            if !PRESETS.iter().any(|(preset, _)| preset == name) {
                return Err(file.source(&["extends"]).error(format!(
                    "there is no preset `{name}`; the presets are {}",
                    preset_names()
                )));
            }
            self.add_preset(name, places)?;
        }
        self.add_restrictions(file, &document, places)?;
        let may_grant = self.may_grant(file);
        self.grants.set_limits(&document.limits, may_grant);
        if document.syslog.is_some() && file.layer != Layer::Managed {
            return Err(file
                .source(&["syslog"])
                .error("only a managed policy can send records to syslog"));
        }
        if file.layer == Layer::Managed {
            self.syslog = document.syslog.clone().or(self.syslog.take());
            self.requests.cap(
                file,
                crate::document::Ceiling { limits: document.limits, ..Default::default() },
            );
        }
        for rule in command_rules(file, "allow", &document.allow.commands)? {
            self.add_allowed(file, rule);
        }
        for validator in ValidatorEntry::all_in(file, &document.validators, places)? {
            // A validator sees all output, and what it hides could be what a person should see.
            match may_grant || matches!(validator.code, ValidatorCode::BuiltIn(_)) {
                true => self.validators.push(validator),
                false => self.ignore(validator.source),
            }
        }
        let Allow { read, write, network, env, grants, .. } = &document.allow;
        if !may_grant {
            if [read, write, network, env, grants].iter().any(|list| !list.is_empty()) {
                self.ignore(file.source(&["allow"]));
            }
            return Ok(false);
        }
        self.suppressions.extend(Suppression::all_in(file, &document.suppress, places)?);
        self.requests.want(file, document.allow);
        document
            .grants
            .into_iter()
            .try_for_each(|(name, grant)| self.requests.define(file, name, grant))?;
        Ok(document.delegated)
    }

    fn add_restrictions(
        &mut self,
        file: &LayerFile,
        document: &Document,
        places: &Places,
    ) -> Result<(), InputError> {
        let switches = [
            (Switch::Shell, "shell", document.shell),
            (Switch::Native, "native", document.native),
            (Switch::UnapprovedSkills, "unapproved-skills", document.unapproved_skills),
            (Switch::BroadRules, "broad-rules", document.broad_rules),
            (Switch::NewFiles, "new-files", document.new_files),
            (Switch::BundledScripts, "bundled-scripts", document.bundled_scripts),
        ];
        for (switch, key, _) in switches.into_iter().filter(|(_, _, value)| *value == Some(false)) {
            self.switch_off(switch, file.source(&[key]));
        }
        self.ask.extend(command_rules(file, "ask", &document.ask.commands)?);
        self.deny.extend(command_rules(file, "deny", &document.deny.commands)?);
        self.grants.deny(file, &document.deny, places)?;
        self.program_lists.extend(
            document.programs.clone().map(|programs| (file.source(&["programs"]), programs)),
        );
        if let Some(commands) = &document.ceiling.commands {
            self.ceilings.push((
                file.source(&["ceiling", "commands"]),
                Coverage::ceiling(command_rules(file, "ceiling", commands)?),
            ));
        }
        self.requests.cap(file, document.ceiling.clone());
        Ok(())
    }

    fn add_overrides(&mut self, overrides: &Overrides) -> Result<(), InputError> {
        let file = LayerFile { layer: Layer::User, file: SourceFile::new("the command line", "") };
        if overrides.timeout_seconds.is_some_and(|seconds| !(seconds > 0.0 && seconds < 1e9)) {
            return Err(file
                .source(&[])
                .error("the timeout must be above zero and below a billion seconds"));
        }
        self.grants
            .set_limits(&Limits { seconds: overrides.timeout_seconds, ..Limits::default() }, true);
        let Overrides {
            allow_read: read,
            allow_write: write,
            allow_net: network,
            allow_env: env,
            grants,
            ..
        } = overrides.clone();
        self.requests
            .want(&file, Allow { commands: Vec::new(), read, write, network, env, grants });
        Ok(())
    }
}

/// In a policy file the `Bash(…)` around a pattern is optional.
fn command_rules(
    file: &LayerFile,
    section: &str,
    items: &[String],
) -> Result<Vec<CommandRule>, InputError> {
    let compile = |rule: Rule| {
        let is_tool_rule = rule.text.starts_with(|c: char| c.is_ascii_uppercase())
            && (rule.text == "Bash"
                || rule
                    .text
                    .split(['(', '='])
                    .next()
                    .is_some_and(|tool| rule.text[tool.len()..].starts_with('(')));
        let specifier = if is_tool_rule {
            ToolRule::parse(&rule.text).and_then(|parsed| parsed.granted_commands())
        } else {
            Some(rule.text.trim())
        };
        let malformed = || {
            rule.source.error(format!(
                "`{}` is not a command pattern such as `git push *` or `Bash(git push *)`",
                rule.text
            ))
        };
        CommandRule::new(
            rule.clone(),
            specifier.filter(|specifier| !specifier.is_empty()).ok_or_else(malformed)?,
            &BTreeMap::new(),
        )
    };
    file.rules(&[section, "commands"], items).into_iter().map(compile).collect()
}

/// `NAME.EXTENSION`, then the files of `NAME.d` in order.
fn with_drop_ins(dir: &Path, name: &str, extension: &str) -> Result<Vec<PathBuf>, InputError> {
    let drop_ins = dir.join(format!("{name}.d"));
    let mut paths: Vec<PathBuf> = match drop_ins.read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(|error| InputError::in_file(&drop_ins, error))?,
    };
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths.insert(0, dir.join(format!("{name}.{extension}")));
    Ok(paths)
}

fn preset_names() -> String {
    PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}
