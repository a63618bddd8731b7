//! The audit log: what is recorded, and when. [`log`] keeps the chain.

mod event;
mod log;

use std::path::Path;

use serde_json::Value;
use skillcage_base::{InputError, random_id};
use skillcage_policy::{CallKind, CommandVerdict, Owner, Plan};

use crate::approvals::logged_digest;
use crate::error::Error;
use crate::output::mask;
use event::{Decision, RecordedGrants};
pub use event::{Event, ReadDecision};
pub(crate) use event::{RecordedEnding, Written};
pub use log::{AuditLog, ChainFault};

const MAX_FIELD_BYTES: usize = 16 << 10;
const MAX_QUOTED_CHARACTERS: usize = 500;

/// What ties the later records of a call to its decisions.
pub struct Run {
    pub(crate) id: String,
    /// Of the owner's bundle, as it was judged.
    pub(crate) digest: Option<String>,
}

/// Writes one session's events.
#[derive(Clone)]
pub(crate) struct Recorder {
    pub log: AuditLog,
    pub session: String,
    pub is_trial: bool,
}

impl Recorder {
    /// Every text in them is masked.
    pub(crate) fn record<'a>(
        &self,
        events: impl IntoIterator<Item = Event<'a>>,
    ) -> Result<(), Error> {
        let fields = |event| {
            let mut fields = serde_json::to_value(event)
                .map_err(|error| InputError::in_file("a record", error))?;
            mask_all(&mut fields);
            if self.is_trial {
                fields["trial"] = true.into();
            }
            Ok(fields)
        };
        let records: Result<_, _> = events.into_iter().map(fields).collect();
        records.and_then(|records| self.log.append(records)).map_err(Error::Audit)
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
            _ if plan.lines.is_empty() => return Ok(Run { id: run, digest: None }),
            (_, Some(_)) => "disabled",
            (_, None) => "allowed",
        };
        let (digest, digest_covers) = logged_digest(owner, &plan.approval);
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
        self.record((0..plan.lines.len().max(1)).map(event))?;
        Ok(Run { id: run, digest: (digest_covers == "bundle").then_some(digest) })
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
