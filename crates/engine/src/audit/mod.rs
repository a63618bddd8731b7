//! The audit log: what is recorded, and when. [`log`] keeps the chain.

mod event;
pub(crate) mod export;
mod log;
mod mark;
mod need;
mod origin;
mod spool;
mod syslog;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use skillcage_base::{InputError, Places, random_id};
use skillcage_policy::{CallKind, CommandVerdict, Mode, Owner, Plan, Policy};

use crate::approvals::{bundle_name, logged_digest};
use crate::error::Error;
use crate::output::mask;
use event::{Decision, RecordedGrants, RecordedOwner};
pub use event::{Event, ReadDecision};
pub(crate) use event::{RecordedEnding, RecordedWrite};
use export::Export;
pub use log::{AuditLog, ChainFault, ChainState};
pub use need::Need;
pub use origin::Origin;

const MAX_FIELD_BYTES: usize = 16 << 10;
const MAX_QUOTED_CHARACTERS: usize = 500;

/// What ties the later records of a call to its decisions.
pub struct Run {
    pub(crate) id: String,
    /// The owner of the call, as it was judged.
    pub(crate) owner: RecordedOwner,
}

impl Run {
    pub(crate) fn id_of_line(&self, index: usize) -> String {
        format!("{}/{index}", self.id)
    }
}

/// Writes one session's events.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub log: AuditLog,
    pub export: Option<Export>,
    pub session: String,
    pub agent: Arc<OnceLock<&'static str>>,
    pub conversation: Arc<OnceLock<String>>,
    pub is_trial: bool,
    syslog: Option<PathBuf>,
    origin: Origin,
    mode: Mode,
}

impl Recorder {
    pub(crate) fn new(places: &Places, policy: &Policy) -> Self {
        let export = policy.collector.clone().map(|collector| Export {
            dir: places.state_dir(),
            collector,
            env: skillcage_proxy::connection_variables(&places.env),
        });
        Self {
            log: AuditLog::new(places.state_dir()).keeping_unsent(export.is_some()),
            export,
            session: crate::variables::session_id(places),
            agent: Arc::default(),
            conversation: Arc::default(),
            is_trial: false,
            syslog: policy.syslog.clone(),
            origin: Origin::current(places),
            mode: policy.mode(),
        }
    }

    /// Every text in them is masked.
    pub(crate) fn record<'a>(
        &self,
        events: impl IntoIterator<Item = Event<'a>>,
    ) -> Result<(), Error> {
        let records = events.into_iter().map(|event| self.fields_of(&event));
        let records = records.collect::<Result<Vec<_>, _>>().map_err(Error::Audit)?;
        if records.is_empty() {
            return Ok(());
        }
        let comes_before_a_run = records
            .iter()
            .any(|record| record["event"] == "decision" || record["event"] == "unconfined");
        let lines = self.log.append(records).map_err(Error::Audit)?;
        if let Some(socket) = &self.syslog {
            syslog::send(socket, &lines)
                .map_err(|error| Error::Audit(InputError::in_file(socket, error)))?;
        }
        match &self.export {
            Some(export) if export.collector.required && comes_before_a_run => {
                export.send().map(drop).map_err(Error::Audit)?
            }
            Some(export) => export.start(),
            None => {}
        }
        Ok(())
    }

    fn fields_of(&self, event: &Event<'_>) -> Result<Value, InputError> {
        #[derive(serde::Serialize)]
        struct Record<'a> {
            #[serde(flatten)]
            event: &'a Event<'a>,
            #[serde(flatten)]
            origin: &'a Origin,
            agent: Option<&'a &'static str>,
            conversation: Option<&'a String>,
            enforced: bool,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            trial: bool,
        }
        let record = Record {
            event,
            origin: &self.origin,
            agent: self.agent.get(),
            conversation: self.conversation.get(),
            enforced: self.mode == Mode::Enforce,
            trial: self.is_trial,
        };
        let mut fields =
            serde_json::to_value(record).map_err(|error| InputError::in_file("a record", error))?;
        mask_all(&mut fields);
        Ok(fields)
    }

    pub(crate) fn owner_of(&self, owner: Owner<'_>, plan: &Plan) -> RecordedOwner {
        let (digest, covers) = logged_digest(owner, &plan.approval, self.mode);
        recorded_owner(owner, (covers == "bundle").then_some(digest))
    }

    pub(crate) fn record_decisions(
        &self,
        owner: Owner<'_>,
        plan: &Plan,
        cwd: &Path,
    ) -> Result<Run, Error> {
        let run = random_id();
        let decision = match (plan.permitted(), &plan.disabled_by) {
            (Err(_), _) => "refused",
            _ if plan.lines.is_empty() => {
                return Ok(Run { id: run, owner: recorded_owner(owner, None) });
            }
            (_, Some(_)) => "disabled",
            (_, None) => "allowed",
        };
        let (digest, digest_covers) = logged_digest(owner, &plan.approval, self.mode);
        let recorded = recorded_owner(owner, (digest_covers == "bundle").then(|| digest.clone()));
        let ((skill, file), granted) = (plan.owner(), plan.grants());
        let grants = RecordedGrants {
            read: granted.read.iter().map(ToString::to_string).collect(),
            write: granted.write.iter().map(ToString::to_string).collect(),
            network: granted.hosts.described(),
            named: &granted.named,
        };
        let shortened = |verdict: &CommandVerdict| CommandVerdict {
            command: mask(&verdict.command).chars().take(MAX_QUOTED_CHARACTERS).collect(),
            ..verdict.clone()
        };
        let event = |index: usize| {
            let line = plan.lines.get(index);
            let about_skill = plan.skill_refusal.iter().flat_map(|(_, verdicts)| verdicts);
            let verdicts = about_skill.chain(line.iter().flat_map(|line| &line.decision.verdicts));
            Event::Decision(Box::new(Decision {
                run: format!("{run}/{index}"),
                session: &self.session,
                cwd,
                skill,
                bundle: &recorded.bundle,
                everyday: recorded.everyday,
                file,
                digest: &digest,
                digest_covers,
                approval: &plan.approval.status,
                kind: plan.kind,
                line: line
                    .filter(|_| plan.kind == CallKind::Injection)
                    .map(|line| plan.text.line_of(line.span.start)),
                command: line.map(|line| line.decision.command.as_str()),
                decision,
                hidden_by: plan.hidden_by.as_ref(),
                verdicts: verdicts.map(shortened).collect(),
                grants: &grants,
            }))
        };
        let (first, need) = (format!("{run}/0"), Need::of_plan(plan));
        self.record(
            (0..plan.lines.len().max(1)).map(event).chain(recorded.event(Some(&first), &need)),
        )?;
        Ok(Run { id: run, owner: recorded })
    }
}

fn recorded_owner(owner: Owner<'_>, digest: Option<String>) -> RecordedOwner {
    RecordedOwner {
        skill: owner.name(),
        bundle: bundle_name(owner),
        digest,
        everyday: owner.everyday().is_some(),
    }
}

fn mask_all(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = mask(text);
            if text.len() > MAX_FIELD_BYTES {
                text.replace_range(text.floor_char_boundary(MAX_FIELD_BYTES).., "…");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(mask_all),
        Value::Object(members) => members.values_mut().for_each(mask_all),
        _ => {}
    }
}
