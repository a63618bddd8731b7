//! Gathers what the policy needs to know, and has it judge. A planner cannot run anything.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use skillcage_base::{InputError, Location, Places, SourceFile};
use skillcage_files::Access;
use skillcage_grants::{Attempt, Denial, SandboxSpec};
use skillcage_policy::{
    Action, Approval, CommandVerdicts, Layer, Objection, Owner, Permit, PermittedLine, Plan,
    PlanInputs, Policy, Request, ScriptCall, Source, Subject, Surroundings, Switch,
};
use skillcage_proxy::StandIn;
use skillcage_skill::{Arguments, Skill, Span};
use skillcage_wasm::WasmError;

use crate::approvals::Approvals;
use crate::audit::{AuditLog, Event, Need, Recorder, Run};
use crate::error::Error;
use crate::notes::Notes;
use crate::policy_files::machine;
use crate::project_grants::ProjectGrants;
use crate::questions::Person;
use crate::validators::Validators;
use crate::wasm::Wasm;
use crate::{surroundings, variables};

/// Approvals by the owner's path and, for a skill, the text that was loaded.
type RememberedApprovals = HashMap<(PathBuf, Option<Vec<u8>>), Approval>;

/// The policy of one place, ready to judge skills there.
pub struct Planner {
    /// The directories of the run.
    pub places: Places,
    /// The sum of all layers.
    pub policy: Policy,
    /// Whoever is there to ask.
    pub person: Option<Arc<dyn Person>>,
    /// Prints a note while a command still runs. Without it, each one waits for the end.
    pub(crate) print_note: Option<fn(&str)>,
    /// What plays the network in a trial.
    pub(crate) stand_in: Option<Arc<dyn StandIn>>,
    pub(crate) wasm: Wasm,
    pub(crate) recorder: Recorder,
    executable: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    approvals: OnceLock<Result<Approvals, InputError>>,
    /// The user's real directories in a trial, where `places` are scratch folders.
    users_places: Option<Places>,
    remembered: Mutex<Option<RememberedApprovals>>,
    validators: OnceLock<Result<Validators, (String, WasmError)>>,
}

impl Planner {
    /// Takes a policy that is already read.
    pub fn new(places: Places, policy: Policy) -> Self {
        let cache_dir = surroundings::trusted_cache(&places);
        Self {
            wasm: Wasm::new(cache_dir.as_ref().map(|dir| dir.join("wasm"))),
            recorder: Recorder::new(&places, &policy),
            executable: std::env::current_exe().ok(),
            cache_dir,
            places,
            policy,
            person: None,
            stand_in: None,
            users_places: None,
            remembered: Mutex::default(),
            print_note: None,
            approvals: OnceLock::new(),
            validators: OnceLock::new(),
        }
    }

    pub(crate) fn for_trial(
        &self,
        places: Places,
        decoys: &Request,
        stand_in: Arc<dyn StandIn>,
    ) -> Result<Self, Error> {
        let policy = self.policy.for_trial(decoys, machine(&places))?;
        let planner = Self {
            approvals: OnceLock::from(Ok(Approvals::default())),
            stand_in: Some(stand_in),
            users_places: Some(self.places.clone()),
            ..Self::new(places, policy)
        };
        Ok(planner.marking_trials())
    }

    /// Marks later records as those of a trial, so that no summary takes them for real work.
    pub(crate) fn marking_trials(mut self) -> Self {
        self.recorder.is_trial = true;
        self
    }

    /// Reads the skill with this path or name.
    pub fn load(&self, skill: &str) -> Result<Skill, Error> {
        Ok(skillcage_skill::resolve(skill, &self.places)?)
    }

    /// The policy's validators. Without any, wasmtime is not started.
    pub fn validators(&self) -> Result<&Validators, Error> {
        let loaded =
            self.validators.get_or_init(|| Validators::load(&self.policy.validators, &self.wasm));
        loaded
            .as_ref()
            .map_err(|(name, cause)| Error::Validator { name: name.clone(), cause: cause.clone() })
    }

    /// What the locks say about an owner as it is now.
    pub fn approval_of(&self, owner: Owner<'_>) -> Result<Approval, Error> {
        if let Owner::Everyday(everyday) = owner {
            let mut requests = [everyday.requests.as_slice(), &self.policy.everyday].concat();
            if self.policy.switched_off(Switch::UserGrants).is_none() {
                requests.push((
                    ProjectGrants::source(&self.places),
                    ProjectGrants::here(&self.places)?,
                ));
            }
            return Ok(Approval { requests, ..Approval::none() });
        }
        let key =
            (owner.path().to_owned(), owner.skill().map(|skill| skill.source.bytes().to_vec()));
        if let Some(known) = self.remembered().as_ref().and_then(|known| known.get(&key)) {
            return Ok(known.clone());
        }
        let approvals = self.approvals.get_or_init(|| Approvals::read(&self.places, &self.policy));
        let approval =
            approvals.as_ref().map_err(Clone::clone)?.of(owner, &self.policy, &self.places)?;
        if let Some(known) = self.remembered().as_mut() {
            known.insert(key, approval.clone());
        }
        Ok(approval)
    }

    /// Reads each bundle only once while `judge` runs. It must run no command, since files may change meanwhile.
    pub fn reading_bundles_once<T>(&self, judge: impl FnOnce() -> T) -> T {
        *self.remembered() = Some(HashMap::new());
        let result = judge();
        *self.remembered() = None;
        result
    }

    fn remembered(&self) -> MutexGuard<'_, Option<RememberedApprovals>> {
        self.remembered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Judges a subject. Runs nothing.
    pub fn plan(&self, subject: Subject<'_>) -> Result<Plan, Error> {
        let skill = subject.owner.skill().filter(|_| !matches!(subject.action, Action::FileTool));
        let findings = skill.map(|skill| self.validators()?.objections_to(skill)).transpose()?;
        self.plan_with(subject, findings.unwrap_or_default(), &Request::default())
    }

    /// Judges a subject with more grants, which a person has given for this call.
    pub fn plan_granting(&self, subject: Subject<'_>, more: &Request) -> Result<Plan, Error> {
        let findings = subject
            .owner
            .skill()
            .map(|skill| self.validators()?.objections_to(skill))
            .transpose()?;
        self.plan_with(subject, findings.unwrap_or_default(), more)
    }

    /// Whether the ceilings would let a person grant this.
    pub fn can_grant(&self, request: &Request) -> bool {
        self.policy.can_grant(request, machine(&self.places))
    }

    /// Judges a skill and its injections.
    pub fn plan_render(&self, skill: &Skill, arguments: &Arguments) -> Result<Plan, Error> {
        self.plan(Subject::of(skill, Action::Injections(arguments)))
    }

    /// Judges a skill and a script call.
    pub fn plan_exec(&self, skill: &Skill, call: &ScriptCall) -> Result<Plan, Error> {
        self.plan(Subject::of(skill, Action::ScriptCall(call)))
    }

    /// Judges only the commands, and not the skill as a whole.
    pub fn judge_commands(&self, subject: Subject<'_>) -> Result<CommandVerdicts, Error> {
        self.plan_with(subject, Vec::new(), &Request::default()).map(Plan::into_verdicts)
    }

    /// What the deny rules or the validators hold against one command in a script or a page.
    pub fn objection_to_command(
        &self,
        folder: &std::path::Path,
        words: &[skillcage_shell::Word],
    ) -> Result<Option<Objection>, Error> {
        let owner = folder.file_name().unwrap_or_default().to_string_lossy();
        let (denial, mut forms) = self.policy.denial_of(words);
        forms.dedup();
        let mut objection = denial.map(|rule| Objection::Denied { rule: rule.clone() });
        for form in forms.iter().filter(|form| !form.is_empty()) {
            objection = objection.map_or_else(
                || {
                    self.validators()?.veto(
                        &owner,
                        folder,
                        skillcage_policy::CallKind::ScriptCall,
                        form,
                    )
                },
                |found| Ok(Some(found)),
            )?;
        }
        Ok(objection)
    }

    fn plan_with(
        &self,
        subject: Subject<'_>,
        findings: Vec<(Span, Objection)>,
        more: &Request,
    ) -> Result<Plan, Error> {
        let (validators, name) = (self.validators()?, subject.owner.name());
        let mut approval = self.approval_of(subject.owner)?;
        approval.requests.push((
            Source { layer: Layer::User, location: Location::file("your answer") },
            more.clone(),
        ));
        let inputs = PlanInputs {
            machine: machine(&self.places),
            variables: variables::of(subject.owner, &self.places, &self.recorder.session),
            approval,
            findings,
            veto: &|kind, words| validators.veto(&name, subject.owner.dir(), kind, words),
            executable: self.executable.as_deref(),
            wasm_cache: self.wasm.cache_dir.as_deref(),
        };
        self.policy.plan(subject, inputs)
    }

    /// What a runner takes, or why nothing may run.
    pub fn permit(&self, plan: &Plan) -> Result<Permit, Error> {
        plan.permitted().map_err(Clone::clone)?;
        Ok(plan.permit(&self.surroundings(plan)?, machine(&self.places))?)
    }

    /// The sandbox of the plan's permit, also where that is refused.
    pub fn sandbox_for(&self, plan: &Plan) -> Result<SandboxSpec, Error> {
        Ok(plan.sandbox(&self.surroundings(plan)?, machine(&self.places)))
    }

    /// The decisions on files that the plan's sandbox would make.
    pub fn file_access(&self, plan: &Plan) -> Result<Access, Error> {
        Ok(Access::new(self.sandbox_for(plan)?.files, Vec::new())?)
    }

    fn surroundings(&self, plan: &Plan) -> Result<Surroundings, Error> {
        let lines = plan.lines_to_run().unwrap_or_default();
        let code: Vec<_> =
            lines.iter().filter(|line| !line.only_reads()).flat_map(texts_of).collect();
        let mut found = surroundings::find(&self.places, plan.env(), &code.join("\n"))?;
        if let Some(users) = &self.users_places {
            surroundings::close_users_files(users, &mut found);
        }
        found.helpers = lines
            .iter()
            .flat_map(|line| line.helpers())
            .map(|module| skillcage_base::real_path(module))
            .collect();
        if !plan.is_everyday() && lines.iter().any(|line| line.may_start_unnamed_helper()) {
            found.helpers.extend(crate::wasm::helpers_in(plan.bundle_root()));
        }
        for module in &found.helpers {
            let code =
                self.wasm.cache_dir.as_ref().map(|dir| skillcage_wasm::helper_folder(dir, module));
            found.readable.extend(code);
        }
        // It runs helpers, and stands in for the browser and for gpg.
        found.readable.extend(self.executable.clone());
        Ok(Surroundings {
            has_person: self.person.is_some() || self.stand_in.is_some(),
            names_dotenv: lines.iter().any(|line| line.shell_text().contains(".env")),
            executable: self.executable.clone(),
            cache_dir: self.cache_dir.clone(),
            ..found
        })
    }

    /// Compiles the WASM helpers at or below `root`, so that their first call does not wait.
    pub fn compile_helpers(&self, root: &std::path::Path) -> Result<(), InputError> {
        crate::wasm::helpers_in(root)
            .iter()
            .try_for_each(|module| self.wasm.precompile(module, self.policy.grants.limits()))
    }

    /// Why the private view cannot be had for this sandbox, if it cannot.
    pub fn private_view_objection(
        &self,
        required: Option<skillcage_grants::View>,
    ) -> Option<String> {
        match required {
            Some(skillcage_grants::View::Brokered) => Some("the brokered view is required".into()),
            None if self.places.prefers_brokered_view() => {
                Some("SKILLCAGE_VIEW asks for it".into())
            }
            _ => skillcage_sandbox::probe_private_view(self.places.granted_project()).err(),
        }
    }

    /// Appends events to the audit log. If that fails, nothing may run.
    pub fn record<'a>(&self, events: impl IntoIterator<Item = Event<'a>>) -> Result<(), Error> {
        self.recorder.record(events)
    }

    /// Has every later record name this agent.
    pub fn set_agent(&self, agent: &'static str) {
        let _ = self.recorder.agent.set(agent);
    }

    /// Has every later record name the agent's own id of its conversation.
    pub fn set_conversation(&self, id: &str) {
        if !id.is_empty() {
            let _ = self.recorder.conversation.set(id.to_owned());
        }
    }

    /// The user's log.
    pub fn audit_log(&self) -> &AuditLog {
        &self.recorder.log
    }

    /// Sends the collector all that it lacks, and gives the number of records. `None` without a collector.
    pub fn send_records(&self) -> Option<Result<usize, InputError>> {
        self.recorder.export.as_ref().map(|export| export.send())
    }

    /// What a file tool lacks that has met this denial.
    pub fn need_of_denial(&self, plan: &Plan, denial: Denial) -> Need {
        let mut need = Need::default();
        need.add_denials([&denial], &self.places);
        let wanted =
            Notes::new(&self.places, plan).wanted_for(&[Attempt { denial, argv: Vec::new() }]);
        Need { wanted, ..need }
    }

    /// Records what the owner of `plan` lacks for something that is no command of its own.
    pub fn record_need(&self, owner: Owner<'_>, plan: &Plan, need: &Need) -> Result<(), Error> {
        self.record(self.recorder.owner_of(owner, plan).event(None, need))
    }

    /// Records a command that an agent runs as it would without skillcage, while no skill is active.
    pub fn record_passed(&self, tool: &str, command: &str) -> Result<(), Error> {
        let recorded = self.record([Event::Unconfined { skill: "", tool, command }]);
        // A log that cannot be written stops only skills, unless the administrator requires each record.
        let is_required =
            self.policy.collector.as_ref().is_some_and(|collector| collector.required);
        if is_required { recorded } else { Ok(()) }
    }

    /// One record for each line of a plan, before any of them runs.
    pub fn record_decisions(&self, owner: Owner<'_>, plan: &Plan) -> Result<Run, Error> {
        self.recorder.record_decisions(owner, plan, &self.places.cwd)
    }
}

/// The line itself, and the bundled scripts that it calls.
pub(crate) fn texts_of(line: &PermittedLine) -> impl Iterator<Item = String> {
    let scripts = line.scripts().iter().filter_map(|path| SourceFile::read(path).ok());
    scripts.map(|file| file.text().to_owned()).chain([line.shell_text().to_owned()])
}
