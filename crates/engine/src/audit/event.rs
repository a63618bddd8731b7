//! Every kind of record in the audit log.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use skillcage_changes::{Change, Conflicts, Status, Verb};
use skillcage_grants::{Denial, Ending, View, WriteMode};
use skillcage_policy::{ApprovalStatus, CallKind, CommandVerdict, Request, Source};
use skillcage_proxy::RequestRecord;

use super::need::Need;

/// One record, before the log numbers and chains it.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "docs/audit.md describes the fields")]
pub enum Event<'a> {
    Decision(Box<Decision<'a>>),
    Outcome {
        run: &'a str,
        skill: &'a str,
        ending: RecordedEnding,
        programs: &'a [String],
        denials: &'a [Denial],
        killed: &'a [String],
        #[serde(skip_serializing_if = "BTreeSet::is_empty")]
        masked: &'a BTreeSet<&'static str>,
        written: Vec<RecordedWrite>,
        written_count: usize,
        view: Option<View>,
        mode: Option<WriteMode>,
        change: Option<&'a str>,
        change_status: Option<Status>,
    },
    Need {
        run: Option<&'a str>,
        #[serde(flatten)]
        owner: &'a RecordedOwner,
        #[serde(flatten)]
        need: &'a Need,
    },
    Change {
        id: &'a str,
        skill: &'a str,
        action: &'a str,
        written: Vec<RecordedWrite>,
        written_count: usize,
    },
    Request {
        run: &'a str,
        skill: &'a str,
        #[serde(flatten)]
        request: &'a RequestRecord<'a>,
    },
    /// A signature was made, or a page was opened.
    Use {
        run: &'a str,
        skill: &'a str,
        kind: &'a str,
        subject: &'a str,
    },
    Read {
        skill: &'a str,
        path: &'a str,
        decision: ReadDecision,
    },
    Approval {
        skill: &'a str,
        source: &'a str,
        digest: &'a str,
        grants: &'a Request,
        lock: &'a Path,
    },
    Revocation {
        skill: &'a str,
        lock: &'a Path,
    },
    Trust {
        files: Vec<&'a Path>,
    },
    #[serde(rename = "revocation")]
    TrustRevocation {
        project: &'a Path,
    },
    Answer {
        skill: &'a str,
        question: &'a str,
        answer: crate::questions::Answer,
    },
    Unconfined {
        skill: &'a str,
        tool: &'a str,
        command: &'a str,
    },
    HeadMissing,
    Reset {
        archive: &'a Path,
        fault: Option<String>,
    },
}

/// Whose a need is, in the terms that a policy approves it by.
#[derive(Serialize)]
pub struct RecordedOwner {
    pub(crate) skill: String,
    pub(crate) bundle: String,
    /// The digest of the whole bundle, if it is known.
    pub(crate) digest: Option<String>,
    pub(crate) everyday: bool,
}

impl RecordedOwner {
    /// None if nothing was lacking.
    pub(crate) fn event<'a>(&'a self, run: Option<&'a str>, need: &'a Need) -> Option<Event<'a>> {
        (!need.is_met()).then_some(Event::Need { run, owner: self, need })
    }
}

#[derive(Serialize)]
pub struct RecordedWrite {
    path: String,
    kind: Verb,
}

impl RecordedWrite {
    const MAX_LISTED: usize = 1000;

    pub(crate) fn list(change: &Change, spared: &Conflicts) -> Vec<Self> {
        let writes = change.writes().filter(|(path, ..)| !spared.contains_key(path));
        writes
            .take(Self::MAX_LISTED)
            .map(|(path, _, kind)| Self { path: path.display().to_string(), kind })
            .collect()
    }
}

/// Whether a model was given a file of a skill.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum ReadDecision {
    Allowed,
    Refused,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordedEnding {
    Cancelled,
    #[serde(untagged)]
    Ended(Ending),
}

#[derive(Serialize)]
pub struct Decision<'a> {
    pub run: String,
    pub session: &'a str,
    pub cwd: &'a Path,
    pub skill: &'a str,
    pub bundle: &'a str,
    pub everyday: bool,
    pub file: &'a Path,
    pub digest: &'a str,
    pub digest_covers: &'a str,
    pub approval: &'a ApprovalStatus,
    pub kind: CallKind,
    pub line: Option<usize>,
    pub command: Option<&'a str>,
    pub decision: &'a str,
    pub hidden_by: Option<&'a Source>,
    pub verdicts: Vec<CommandVerdict>,
    pub grants: &'a RecordedGrants<'a>,
}

#[derive(Serialize)]
pub struct RecordedGrants<'a> {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: Vec<String>,
    pub named: &'a BTreeSet<String>,
}
