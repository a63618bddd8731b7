//! The audit log: what is recorded, and when. [`log`] keeps the chain.

mod log;

pub use log::{AuditLog, ChainFault};
use serde_json::{Value, json};
use skillcage_policy::{CallKind, Verdict};
use skillcage_skill::Skill;

use crate::approvals::logged_digest;
use crate::output::mask;
use crate::{Engine, Error, Outcome, Plan};

const MAX_QUOTED_CHARACTERS: usize = 500;
const MAX_CHANGES: usize = 1000;

impl Engine {
    /// The log of this user.
    pub fn audit_log(&self) -> AuditLog {
        AuditLog::new(self.places.state_dir(), self.policy.syslog.clone())
    }

    /// Appends events, with every text in them masked. If that fails, nothing may run.
    pub fn record(&self, mut events: Vec<Value>) -> Result<(), Error> {
        events.iter_mut().for_each(mask_all);
        events.iter_mut().filter(|_| self.is_trial).for_each(|event| event["trial"] = true.into());
        self.audit_log().append(events).map_err(Error::Audit)
    }

    /// One record for each line of a plan, before any of them runs.
    pub(crate) fn record_decisions(&self, skill: &Skill, plan: &Plan) -> Result<(), Error> {
        let refusal = plan.approvals().err();
        if plan.lines.is_empty() && refusal.is_none() {
            return Ok(());
        }
        let decision = match (&refusal, &plan.disabled_by) {
            (Some(_), _) => "refused",
            (None, Some(_)) => "disabled",
            (None, None) => "allowed",
        };
        let (digest, covers) = logged_digest(skill, &plan.standing);
        let shortened = |verdict: &Verdict| Verdict {
            command: mask(&verdict.command).chars().take(MAX_QUOTED_CHARACTERS).collect(),
            ..verdict.clone()
        };
        let about_skill = plan.skill_refusal.iter().flat_map(|(_, verdicts)| verdicts);
        let event = |index: usize| {
            let line = plan.lines.get(index);
            json!({
                "event": "decision", "run": plan.run_id(index), "session": self.session_id, "cwd": self.places.cwd,
                "skill": skill.name, "file": skill.source.path(), "digest": digest, "digest_covers": covers, "approval": plan.standing,
                "kind": plan.kind, "line": line.filter(|_| plan.kind == CallKind::Injection).map(|line| plan.text.line_of(line.span.start)),
                "command": line.map(|line| &line.decision.command), "decision": decision, "hidden_by": plan.hidden_by,
                "verdicts": about_skill.clone().chain(line.iter().flat_map(|line| &line.decision.verdicts)).map(shortened).collect::<Vec<_>>(),
                "grants": {
                    "read": strings(&plan.grants.read), "write": strings(&plan.grants.write),
                    "network": plan.grants.hosts.described(), "named": plan.grants.named,
                },
            })
        };
        self.record((0..plan.lines.len().max(1)).map(event).collect())
    }

    pub(crate) fn record_outcome(
        &self,
        plan: &Plan,
        index: usize,
        outcome: &Outcome,
        is_cancelled: bool,
    ) -> Result<(), Error> {
        let report = &outcome.report;
        self.record(vec![json!({
            "event": "outcome", "run": plan.run_id(index), "skill": plan.skill_name, "ending": if is_cancelled { json!("cancelled") } else { json!(report.ending) }, "programs": report.programs,
            "denials": report.denials, "killed": report.killed,
            "written": report.changes.iter().take(MAX_CHANGES).collect::<Vec<_>>(), "written_count": report.changes.len(),
        })])
    }
}

fn strings(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

pub(crate) fn mask_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = mask(text),
        Value::Array(items) => items.iter_mut().for_each(mask_all),
        Value::Object(members) => members.values_mut().for_each(mask_all),
        _ => {}
    }
}
