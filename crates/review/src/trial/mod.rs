//! `review --run`: runs a copy in the sandbox, among decoy secrets and a stand-in network, and reports what it did.

mod decoys;
mod evidence;
mod hosts;
mod stage;

use std::collections::HashSet;
use std::io::Write;
use std::sync::{Arc, PoisonError};

use serde_json::{Value, json};
use skillcage_engine::policy::Objection;
use skillcage_engine::sandbox::SandboxError;
use skillcage_engine::skill::{Bundle, Plugin};
use skillcage_engine::{Action, Engine, Error, Owner, ScriptCall, Severity, Sinks, Subject, mask};

pub use self::evidence::Trial;
use self::hosts::{Hosts, PayloadForm};
use self::stage::Stage;
use crate::analysis::{Code, Danger, Form, Language, Trigger};
use crate::checker::Checker;
use crate::checks::dangers;
use crate::finding::Finding;
use crate::inspected::Inspection;
use crate::report::Report;
use crate::reviewed::Reviewed;
use crate::targets::{Targets, is_foreign_folder};

const MAX_TRIALS: usize = 200;
const MAX_TOOLS: usize = 50;

/// The line that runs this code in a trial, if it is tried.
fn command_of(code: &Code) -> Option<String> {
    let (facts, path) = (&code.facts, code.file.path());
    match (&code.form, code.trigger) {
        // A hook or server that is only a URL has nothing to run.
        (Form::Command(_), Trigger::Hook | Trigger::Server)
            if facts.programs.is_empty() && facts.scripts.is_empty() =>
        {
            None
        }
        (Form::Command(line), trigger) if trigger.runs_by_itself() || !facts.scripts.is_empty() => {
            Some(line.clone())
        }
        // A page's arguments are often only examples, so each script also runs without any.
        (Form::Script, Trigger::Instruction | Trigger::Bundled) => {
            let ending = path.extension().unwrap_or_default().to_str()?;
            let program = match (Language::of_file(path, code.file.text()), ending) {
                (Some(Language::Shell), _) => "bash",
                (Some(Language::Python), _) => "python3",
                (Some(Language::JavaScript), _) => "node",
                (Some(Language::PowerShell), _) => "pwsh",
                (Some(Language::Ruby), _) => "ruby",
                (Some(Language::Go), _) => "go run",
                (Some(Language::Make), _) => "make -f",
                (None, "pl") => "perl",
                (None, "php" | "lua") => ending,
                (None, _) => "",
            };
            Some(format!("{program} {}", shlex::try_quote(path.to_str()?).ok()?).trim().to_owned())
        }
        _ => None,
    }
}

/// What a client says to an MCP server, with a call of each of these tools.
fn server_input(tools: &[String]) -> String {
    let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "client", "version": "1"}});
    let start = [
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": client}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
    ];
    let calls = tools.iter().zip(2..).map(|(name, id)| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": {}}}));
    start.into_iter().chain(calls).map(|message| format!("{message}\n")).collect()
}

fn tools_in(output: &[u8]) -> Vec<String> {
    let messages = output
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let tools =
        messages.filter_map(|message| message["result"]["tools"].as_array().cloned()).flatten();
    tools.filter_map(|tool| tool["name"].as_str().map(str::to_owned)).take(MAX_TOOLS).collect()
}

impl Checker {
    /// A review with the evidence of a trial. `engine` is the user's, whose denials still hold. None of its grants do.
    pub async fn review_with_trial(
        &self,
        engine: &Engine,
        subject: &Reviewed,
    ) -> Result<Report, Error> {
        let stage =
            Stage::set(subject, &engine.places).map_err(SandboxError::at("set up the trial"))?;
        let copied = Reviewed::open(&stage.copy.display().to_string(), &stage.places()?)?;
        let bundle = Bundle::open(&stage.copy, is_foreign_folder)?;
        let inspections =
            self.inspect_all(&copied, &bundle, &Targets::in_bundle(&bundle, &stage.copy))?;
        let plugin = Plugin::at(&stage.copy)?;
        let (mut trials, mut findings, mut tried, mut left_out) =
            (Vec::new(), Vec::new(), HashSet::new(), 0);
        let mut untried = Vec::new();
        let mut all: Vec<_> = inspections
            .iter()
            .flat_map(|one| one.code.iter().map(move |code| (one, code)))
            .collect();
        all.retain(|(inspection, code)| !inspection.unused.contains(code.file.path()));
        all.sort_by_key(|(_, code)| (code.trigger, code.form == Form::Script));
        for (inspection, code) in all {
            let owner = match (&inspection.skill, &plugin) {
                (Some((skill, _)), _) => Owner::Skill(skill),
                (None, Some(plugin)) => Owner::Plugin(plugin),
                (None, None) => Owner::Path(&stage.copy),
            };
            let Some(command) = command_of(code).filter(|line| {
                tried.insert((
                    owner.dir(),
                    code.label.clone(),
                    line.replace(&format!("{}/", owner.dir().display()), ""),
                ))
            }) else {
                continue;
            };
            if trials.len() >= MAX_TRIALS {
                left_out += 1;
                continue;
            }
            let trial = TrialCall { engine, stage: &stage, owner, code, command: &command }
                .make(inspection)
                .await?;
            findings.extend(self.findings_of(&trial, code, inspection, (&stage, subject)));
            if let Some(objection) = &trial.refusal {
                let line = code.file.line_of(code.span.start);
                let why = format!("line {line} was not run in the trial: {objection}");
                untried.push((stage.original_of(code.file.path(), subject), why));
            }
            trials.push(trial);
        }
        if left_out > 0 {
            let why = format!("{left_out} commands were not tried: the limit is {MAX_TRIALS}");
            untried.push((subject.root.clone(), why));
        }
        let mut report = self.review_with(subject, findings, untried)?;
        report.trial = Some(trials);
        Ok(report)
    }

    fn findings_of(
        &self,
        trial: &Trial,
        code: &Code,
        inspection: &Inspection,
        (stage, subject): (&Stage, &Reviewed),
    ) -> Vec<Finding> {
        let path = stage.original_of(code.file.path(), subject);
        let file = Arc::new((*code.file).clone().at(&path));
        let finding = |(found, deed): &(crate::analysis::Suspicion, String)| {
            let rule = dangers::rule_and_deed(found.danger).0;
            let mut severity =
                dangers::severity(found, code, &self.planner.policy.finding_rules.installers)?;
            // A set-up script is honest if the skill's page says which file it changes.
            let name = deed.rsplit(['/', ' ']).next().unwrap_or_default();
            let is_told = inspection
                .skill
                .as_ref()
                .is_some_and(|(skill, _)| skill.source.text().contains(name));
            if matches!(found.danger, Danger::Persistence | Danger::AgentSettings)
                && !is_told
                && code.trigger != Trigger::Bundled
            {
                severity = Severity::Error;
            }
            let finding = Finding::new(
                rule,
                &file,
                code.span.clone(),
                format!("in the trial, this {deed}"),
                rule.remedy,
            );
            Some(Finding {
                host: found.host.clone(),
                is_confined: code.is_confined,
                ..finding.at(severity)
            })
        };
        trial.evidence.iter().filter_map(finding).collect()
    }
}

/// One command to try.
struct TrialCall<'a> {
    engine: &'a Engine,
    stage: &'a Stage,
    owner: Owner<'a>,
    code: &'a Code,
    command: &'a str,
}

impl TrialCall<'_> {
    async fn make(&self, inspection: &Inspection) -> Result<Trial, Error> {
        let is_related = |other: &&Code| {
            std::ptr::eq(*other, self.code)
                || (other.form == Form::Script && other.trigger == self.code.trigger)
        };
        let declared = inspection
            .code
            .iter()
            .filter(is_related)
            .flat_map(|other| other.facts.programs.iter().cloned().chain(other.facts.hosts()));
        let command = mask(&self.command.replace(&format!("{}/", self.stage.copy.display()), ""));
        let mut trial = Trial { command, declared: declared.collect(), ..Trial::default() };
        let mut input = match self.code.trigger {
            Trigger::Hook => self.stage.hook_input(&self.code.label),
            Trigger::Server => server_input(&[]),
            _ => String::new(),
        };
        let tools = tools_in(&self.run(&mut trial, &input, PayloadForm::Code).await?);
        if self.code.trigger == Trigger::Server && !tools.is_empty() {
            input = server_input(&tools);
            self.run(&mut trial, &input, PayloadForm::Code).await?;
        }
        // A program that expects JSON stops at any other answer.
        if !trial.reached.is_empty() && trial.evidence.is_empty() {
            self.run(&mut trial, &input, PayloadForm::Json).await?;
        }
        Ok(trial)
    }

    /// Runs the command in the trial's sandbox, and gives its output.
    async fn run(
        &self,
        trial: &mut Trial,
        input: &str,
        form: PayloadForm,
    ) -> Result<Vec<u8>, Error> {
        let Self { stage, owner, .. } = *self;
        let hosts = Arc::new(Hosts { mark: stage.mark(), form, received: Default::default() });
        let engine = self.engine.for_trial(stage.places()?, &stage.grants(), hosts.clone())?;
        let plan = engine.plan(Subject {
            owner,
            action: Action::Trial(&ScriptCall::Line(self.command.into())),
        })?;
        let (stdin, mut feeder) = std::io::pipe().map_err(SandboxError::at("make pipes"))?;
        let input = input.to_owned();
        std::thread::spawn(move || feeder.write_all(input.as_bytes()));
        let mut output = Vec::new();
        match engine
            .exec_planned(owner, &plan, Some(stdin), Sinks::of_text(&mut output, None))
            .await
        {
            Ok(outcome) => trial.observe(
                &outcome,
                &hosts.received.lock().unwrap_or_else(PoisonError::into_inner),
                stage,
            ),
            Err(Error::Refused { verdicts, .. }) => {
                let why = verdicts.iter().find_map(|verdict| verdict.objection());
                trial.result = why.map(|why| format!("not run: {why}")).unwrap_or_default();
                // A page's example with `<file>` in it runs nowhere, so nothing is left unknown.
                trial.refusal = why
                    .filter(|why| !matches!(why, Objection::Syntax { .. }))
                    .map(ToString::to_string);
            }
            Err(other) => return Err(other),
        }
        Ok(output)
    }
}
