//! Everything that is decided before anything runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcage_base::{SourceFile, Span, path_key};
use skillcage_grants::{PathPattern, SandboxSpec};
use skillcage_shell::Environment;
use skillcage_skill::Variable;

use crate::confinement::{Confinement, Surroundings};
use crate::decide::Judged;
use crate::document::LayerFile;
use crate::environment::environment;
use crate::error::{PolicyError, Refusal};
use crate::grants::Grants;
use crate::machine::Machine;
use crate::permit::{Permit, PermittedLine};
use crate::policy::{Policy, Switch};
use crate::program_rules::{HELPER_FLAG, ProgramRules};
use crate::request::Request;
use crate::rule::{Layer, Source};
use crate::subject::{Action, CallKind, Owner, Subject};
use crate::subject_rules::SubjectRules;
use crate::verdict::{CommandVerdict, LineVerdict, Objection, Verdict};

/// Whether a skill is approved as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum ApprovalStatus {
    /// No lock knows it.
    Unapproved,
    /// The owner is approved, and its grants hold.
    Approved { lock: Source },
    /// The owner differs from what was approved, so its grants are suspended.
    Changed { lock: Source, files: Vec<String> },
    /// A policy's `block` names it.
    Blocked { setting: Source, why: Option<String> },
}

/// What the locks say about an owner.
#[derive(Clone, Debug)]
pub struct Approval {
    /// Whether it is approved.
    pub status: ApprovalStatus,
    /// The digest of the owner's bundle, if a lock knows it.
    pub digest: Option<String>,
    /// Whether what cannot be confined may run as it is.
    pub runs_unconfined: bool,
    /// What the digest leaves out, and so must not be read.
    pub unpinned: Vec<PathBuf>,
    /// The grants that hold, each with its lock.
    pub requests: Vec<(Source, Request)>,
    /// Why a trusted source that it claims to come from does not approve it.
    pub unverified: Option<String>,
}

impl Approval {
    /// The status of an owner that no lock or policy knows.
    pub fn none() -> Self {
        Self {
            status: ApprovalStatus::Unapproved,
            digest: None,
            runs_unconfined: false,
            unpinned: Vec::new(),
            requests: Vec::new(),
            unverified: None,
        }
    }
}

/// What happens to a subject in report mode, which is what would happen without skillcage.
#[derive(Debug)]
pub struct UnconfinedPlan {
    /// The lines that run, or why the agent's client would run none.
    pub lines: Result<Vec<PermittedLine>, Refusal>,
    /// The client's setting that turns injections into placeholders, if one does.
    pub disabled_by: Option<Source>,
}

/// Gives a validator's objection to a command's words, if it has one.
type Veto<'a, E> = &'a dyn Fn(CallKind, &[String]) -> Result<Option<Objection>, E>;

/// What the caller has found out about a subject.
pub struct PlanInputs<'a, E> {
    /// The machine on which the subject would run.
    pub machine: Machine<'a>,
    /// The values of its `${CLAUDE_…}` placeholders.
    pub variables: BTreeMap<String, String>,
    /// What the locks say.
    pub approval: Approval,
    /// What validators hold against the skill as a whole, each with its place in the skill.
    pub findings: Vec<(Span, Objection)>,
    /// Asks the validators about one command.
    pub veto: Veto<'a, E>,
    /// This program, which runs WASM helpers.
    pub executable: Option<&'a Path>,
    /// Where that program finds the compiled helpers.
    pub wasm_cache: Option<&'a Path>,
}

/// One injection or script call, with its verdicts.
#[derive(Clone, Debug)]
pub struct PlannedLine {
    /// Its place in [`Plan::text`], with any delimiters.
    pub span: Span,
    /// The verdicts on the line's commands.
    pub decision: LineVerdict,
}

/// The verdicts on commands alone, from which nothing can be run.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is the part of a plan of the same name")]
pub struct CommandVerdicts {
    pub lines: Vec<PlannedLine>,
    pub hidden_by: Option<Source>,
    pub grants: Grants,
}

/// The verdicts on a subject. Its public fields are there to be shown: no permit depends on them.
#[derive(Debug)]
pub struct Plan {
    /// The kind of call that is planned.
    pub kind: CallKind,
    /// What the spans lie in: the skill, or the command.
    pub text: SourceFile,
    /// The planned lines, in order.
    pub lines: Vec<PlannedLine>,
    /// The setting that hides the skill, if one does.
    pub hidden_by: Option<Source>,
    /// What is held against the skill as a whole, with the text that it is found in.
    pub skill_refusal: Option<(SourceFile, Vec<CommandVerdict>)>,
    /// The setting that turns injections into placeholders, if one does.
    pub disabled_by: Option<Source>,
    /// What the locks say.
    pub approval: Approval,
    /// The values of `${CLAUDE_…}`.
    pub variables: BTreeMap<String, String>,
    /// In report mode: the grants that would have stopped the run.
    pub above_ceiling: Vec<PolicyError>,
    permitted: Result<Vec<PermittedLine>, Refusal>,
    unconfined: Option<UnconfinedPlan>,
    confinement: Confinement,
    env: BTreeMap<String, String>,
    programs: ProgramRules,
    allows_native: bool,
}

impl Policy {
    /// Whether the user may grant this, and the ceilings let them.
    pub fn can_grant(&self, request: &Request, machine: Machine<'_>) -> bool {
        let file = LayerFile::new(Layer::User, SourceFile::new("an answer", ""));
        self.switched_off(Switch::UserGrants).is_none()
            && self.ceilings.grant(&file, request, &mut Grants::default(), machine).is_ok()
    }

    /// Judges a subject. Runs nothing.
    pub fn plan<E: From<PolicyError>>(
        &self,
        subject: Subject<'_>,
        inputs: PlanInputs<'_, E>,
    ) -> Result<Plan, E> {
        let mut plan = self.plan_enforced(subject, &inputs)?;
        if self.reported_by.is_none() || matches!(subject.action, Action::Trial(_)) {
            return Ok(plan);
        }
        let only_commands = |(lock, request): (Source, Request)| {
            (lock, Request { commands: request.commands, ..Request::default() })
        };
        let requests = inputs.approval.requests.into_iter().map(only_commands).collect();
        let approval = Approval { requests, ..Approval::none() };
        let inputs =
            PlanInputs { approval, findings: Vec::new(), veto: &|_, _| Ok::<_, E>(None), ..inputs };
        let Plan { permitted: lines, disabled_by, .. } =
            self.of_client_alone().plan_enforced(subject, &inputs)?;
        // A WASM helper runs only through skillcage, so confining it breaks nothing that worked.
        if lines.iter().flatten().all(|line| line.helpers.is_empty()) {
            plan.unconfined = Some(UnconfinedPlan { lines, disabled_by });
        }
        Ok(plan)
    }

    fn plan_enforced<E: From<PolicyError>>(
        &self,
        subject: Subject<'_>,
        inputs: &PlanInputs<'_, E>,
    ) -> Result<Plan, E> {
        let PlanInputs { machine, variables, approval, .. } = inputs;
        let rules = SubjectRules::new(self, subject, variables, &approval.requests, *machine)?;
        let confinement = Confinement {
            unpinned: approval.unpinned.clone(),
            helper_runner: helper_runner(inputs, &rules.grants),
            ..self.confinement(&rules)
        };
        let mut env = environment(machine.places, &rules.grants, variables, inputs.executable);
        // Last, as in the client, so that a plugin's program cannot stand in for one that a rule names.
        let programs = subject.owner.plugin().map(|plugin| plugin.root.join("bin"));
        if let Some((path, dir)) = env
            .get_mut("PATH")
            .zip(programs.filter(|dir| machine.disk.existing(dir).as_ref() == Some(dir)))
        {
            *path = format!("{path}:{}", dir.display());
        }
        // Hooks keep their state in the client's folder, which is closed to them, unless this moves it.
        if let (Action::Hook(_), Some(data)) =
            (subject.action, variables.get(Variable::PluginData.name()))
        {
            env.insert("CLAUDE_CONFIG_DIR".into(), data.clone());
        }
        let caches = cache_dir(&rules);
        env.extend(
            rules
                .grants
                .caches
                .iter()
                .map(|name| (name.clone(), caches.join(name).display().to_string())),
        );

        let (text, lines) = subject.lines(variables);
        let environment =
            Environment { fixed: variables.clone(), exported: env.keys().cloned().collect() };

        let (mut planned, mut runnable) = (Vec::new(), Vec::new());
        for (span, line) in lines {
            let mut judged = rules.judge(&line, &environment, &confinement.helper_runner);
            apply_vetoes(&mut judged, subject.kind(), inputs.veto)?;
            runnable.extend(judged.runnable);
            planned.push(PlannedLine { span, decision: judged.verdict });
        }
        // Ask rules are about what a line says, so they follow it into the run only if it leaves that open.
        let asked = self
            .ask
            .iter()
            .filter(|_| subject.has_nobody_to_ask() && runnable.iter().any(|line| line.is_open));
        let denied = rules.deny.iter().chain(asked).cloned().collect();
        let path = env.get("PATH").map_or("", String::as_str);
        let mut plan = Plan {
            kind: subject.kind(),
            text,
            lines: planned,
            hidden_by: rules.hidden_by().cloned(),
            skill_refusal: self.owner_refusal(subject, &approval.status, &inputs.findings),
            disabled_by: self.switched_off(Switch::Shell).cloned(),
            approval: approval.clone(),
            variables: variables.clone(),
            above_ceiling: rules.above_ceiling.clone(),
            permitted: Ok(Vec::new()),
            unconfined: None,
            confinement,
            programs: ProgramRules::new(denied, &self.program_lists, path, machine.disk),
            env,
            allows_native: self.switched_off(Switch::Native).is_none(),
        };
        plan.confinement.only_reads = runnable.iter().all(|line| line.only_reads);
        plan.permitted = plan.permitted_of(runnable);
        Ok(plan)
    }

    fn confinement(&self, rules: &SubjectRules<'_>) -> Confinement {
        let SubjectRules { subject, variables, grants, .. } = rules;
        let creates = self.switched_off(Switch::NewFiles).is_none();
        let is_trial = matches!(subject.action, Action::Trial(_));
        let data_dir = variables.get(Variable::PluginData.name()).map(PathBuf::from);
        let everyday = subject.owner.everyday();
        let mut grants = grants.clone();
        let temp_files = everyday.into_iter().flat_map(|everyday| &everyday.temp_files);
        grants.write.extend(temp_files.map(|file| PathPattern::literal(file)));
        Confinement {
            active_bundles: everyday.map(|everyday| everyday.bundles.clone()),
            owner_name: subject.owner.name(),
            owner_path: subject.owner.path().to_owned(),
            bundle_root: subject.owner.bundle_root().to_owned(),
            data_dir: data_dir.or_else(|| (!grants.caches.is_empty()).then(|| cache_dir(rules))),
            policy_files: self.files.clone(),
            unpinned: Vec::new(),
            helper_runner: Vec::new(),
            only_reads: false,
            is_lasting: matches!(subject.action, Action::Server(_)),
            creates_in_project: creates && subject.kind() != CallKind::Injection,
            creates_in_temp: creates && !is_trial,
            required_view: self.view.as_ref().map(|(view, _)| *view),
            is_trial,
            is_agents_shell: matches!(subject.action, Action::ClientCall(_) | Action::AgentCall(_)),
            grants,
        }
    }

    fn owner_refusal(
        &self,
        subject: Subject<'_>,
        status: &ApprovalStatus,
        findings: &[(Span, Objection)],
    ) -> Option<(SourceFile, Vec<CommandVerdict>)> {
        // Each active skill is judged by itself, before any everyday command. A trial comes before approval.
        let required = self.switched_off(Switch::UnapprovedSkills).filter(|_| {
            subject.owner.everyday().is_none() && !matches!(subject.action, Action::Trial(_))
        });
        let only_managed = self.switched_off(Switch::UserGrants).is_some();
        let unapproved = |changed| {
            required.map(|setting| Objection::Unapproved {
                setting: setting.clone(),
                changed,
                only_managed,
            })
        };
        let objection = match status.clone() {
            ApprovalStatus::Approved { .. } => None,
            ApprovalStatus::Changed { files, .. } => unapproved(files),
            ApprovalStatus::Unapproved => unapproved(Vec::new()),
            ApprovalStatus::Blocked { setting, why } => Some(Objection::Blocked { setting, why }),
        };
        if findings.is_empty() && objection.is_none() {
            return None;
        }
        let text = match subject.owner {
            Owner::Skill(skill) => skill.source.clone(),
            other => SourceFile::new(other.path(), ""),
        };
        let objection = objection.map(|objection| (text.line_span(1), objection));
        let command = format!("the skill {}", subject.owner.name());
        let refusal = |(span, objection)| CommandVerdict {
            command: command.clone(),
            span,
            ruling: Verdict::Refused(objection),
        };
        Some((text, findings.iter().cloned().chain(objection).map(refusal).collect()))
    }
}

impl Plan {
    /// Marks the plan as that of a command that goes on while the user works, and so must see and change the real files.
    #[must_use]
    pub fn in_background(mut self) -> Self {
        self.confinement.is_lasting = true;
        self
    }

    /// Whether it is about a command that an agent's shell would have run.
    pub fn is_agents_shell(&self) -> bool {
        self.confinement.is_agents_shell
    }

    /// Whether it goes on while the user works.
    pub fn is_lasting(&self) -> bool {
        self.confinement.is_lasting
    }

    /// Whether it is about an [everyday](crate::Everyday) command.
    pub fn is_everyday(&self) -> bool {
        self.confinement.active_bundles.is_some()
    }

    /// The folder or file that holds all of its owner.
    pub fn bundle_root(&self) -> &Path {
        &self.confinement.bundle_root
    }

    fn permitted_of(&self, runnable: Vec<PermittedLine>) -> Result<Vec<PermittedLine>, Refusal> {
        let verdicts = self.lines.iter().flat_map(|line| &line.decision.verdicts);
        let refused: Vec<_> =
            verdicts.filter(|verdict| verdict.objection().is_some()).cloned().collect();
        if let Some(setting) = &self.hidden_by {
            Err(Refusal::SkillOff(setting.clone()))
        } else if let Some((text, verdicts)) = self.skill_refusal.clone() {
            Err(Refusal::Refused { text: Box::new(text), verdicts })
        } else if self.disabled_by.is_some() && self.kind == CallKind::Injection {
            Ok(Vec::new())
        } else if refused.is_empty() {
            Ok(runnable)
        } else {
            Err(Refusal::Refused { text: Box::new(self.text.clone()), verdicts: refused })
        }
    }

    /// The lines that would run, or why none would.
    pub fn permitted(&self) -> Result<&[PermittedLine], &Refusal> {
        self.permitted.as_deref()
    }

    /// What happens in the place of that, if the policy is only reported on.
    pub fn unconfined(&self) -> Option<&UnconfinedPlan> {
        self.unconfined.as_ref()
    }

    /// The lines that do run, in either mode, or why none does.
    pub fn lines_to_run(&self) -> Result<&[PermittedLine], &Refusal> {
        self.unconfined.as_ref().map_or(&self.permitted, |plan| &plan.lines).as_deref()
    }

    /// What is checked as each program starts.
    pub fn programs(&self) -> &ProgramRules {
        &self.programs
    }

    /// What the policy grants this subject.
    pub fn grants(&self) -> &Grants {
        &self.confinement.grants
    }

    /// The commands' environment, but for `HOME` and `TMPDIR`.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// The owner's name, and what tells it from every other.
    pub fn owner(&self) -> (&str, &Path) {
        (&self.confinement.owner_name, &self.confinement.owner_path)
    }

    /// The sandbox of [`Self::permit`], also where that is refused.
    pub fn sandbox(&self, found: &Surroundings, machine: Machine<'_>) -> SandboxSpec {
        self.confinement.sandbox(found, machine)
    }

    /// What a runner takes, or why nothing may run.
    pub fn permit(&self, found: &Surroundings, machine: Machine<'_>) -> Result<Permit, Refusal> {
        Ok(Permit {
            lines: self.permitted.clone()?,
            sandbox: self.sandbox(found, machine),
            env: found.mirror_env.clone().into_iter().chain(self.env.clone()).collect(),
            mirror_logins: found.mirror_logins.clone(),
            signs_commits: self.grants().signs_commits,
            cwd: machine.places.cwd.clone(),
            programs: self.programs.clone(),
            credentials: self.confinement.grants_in(found).credentials,
            allows_native: self.allows_native,
        })
    }

    /// Drops all that a permit is made from.
    pub fn into_verdicts(self) -> CommandVerdicts {
        CommandVerdicts {
            lines: self.lines,
            hidden_by: self.hidden_by,
            grants: self.confinement.grants,
        }
    }
}

/// Where an owner's caches persist. A sandbox has one such tree, which a plugin already uses.
fn cache_dir(
    SubjectRules { variables, machine, subject, grants, .. }: &SubjectRules<'_>,
) -> PathBuf {
    let data_dir = variables.get(Variable::PluginData.name());
    let above = data_dir.map_or_else(|| machine.places.cache_dir(), PathBuf::from);
    let above = if grants.caches.is_empty() { above } else { machine.disk.real_path(&above) };
    above.join("skill-caches").join(path_key(subject.owner.path()))
}

fn helper_runner<E>(inputs: &PlanInputs<'_, E>, grants: &Grants) -> Vec<String> {
    let settings = serde_json::json!([inputs.wasm_cache, grants.limits()]);
    let executable = inputs.executable.unwrap_or(Path::new("")).display().to_string();
    vec![executable, HELPER_FLAG.into(), settings.to_string()]
}

fn apply_vetoes<E>(judged: &mut Judged, kind: CallKind, veto: Veto<'_, E>) -> Result<(), E> {
    for (span, words) in &judged.forms {
        let Some(objection) = veto(kind, words)? else { continue };
        let verdicts = &mut judged.verdict.verdicts;
        match verdicts.iter_mut().find(|verdict| verdict.span == *span) {
            Some(verdict) if verdict.objection().is_some() => {}
            Some(verdict) => verdict.ruling = Verdict::Refused(objection),
            None => verdicts.push(CommandVerdict {
                command: words.join(" "),
                span: span.clone(),
                ruling: Verdict::Refused(objection),
            }),
        }
    }
    Ok(())
}
