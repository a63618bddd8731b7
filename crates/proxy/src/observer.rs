//! What the proxy tells its owner.

use serde::Serialize;
use skillcage_grants::HostRule;

use crate::upstream::Destination;

/// One request, or one connection that is carried whole.
#[derive(Debug, Serialize)]
pub struct RequestRecord<'a> {
    /// `allowed` or `refused`.
    pub decision: &'static str,
    /// `TCP` for a connection that is carried whole.
    pub method: &'a str,
    /// The host that the request goes to.
    pub host: &'a str,
    /// The port that the request goes to.
    pub port: u16,
    /// The request's path, without the query.
    pub path: &'a str,
    /// Why the request is refused, if it is.
    pub reason: Option<&'a str>,
}

/// How much of a host a request needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAccess {
    /// `GET` and `HEAD`.
    Download,
    /// Any request.
    Whole,
}

/// One branch of a push.
#[derive(Debug)]
pub struct Push<'a> {
    /// What the remote has, which is all zeros for a new branch.
    pub old: &'a str,
    /// The commit that the remote is to get.
    pub new: &'a str,
    /// The branch's name, without `refs/heads/`.
    pub branch: &'a str,
}

/// Hears of all that happens.
pub trait Observer: Send + Sync {
    /// Called before anything is sent. An error stops the request.
    fn record(&self, request: &RequestRecord<'_>) -> Result<(), String>;
    /// Whether to grant a host for the rest of the run. It may wait for a person.
    fn grants(&self, host: &HostRule, access: HostAccess) -> bool;
    /// Why this branch may not be pushed, if it may not.
    fn objection_to_push(&self, push: &Push<'_>) -> Option<String>;
    /// Something that the command's reader must know.
    fn note(&self, text: &str);
}

impl<'a> RequestRecord<'a> {
    pub(crate) fn new(
        method: &'a str,
        target: &'a Destination,
        path: &'a str,
        reason: Option<&'a str>,
    ) -> Self {
        let decision = if reason.is_some() { "refused" } else { "allowed" };
        Self {
            decision,
            method: shortened(method),
            host: &target.host,
            port: target.port,
            path: shortened(path),
            reason: reason.map(shortened),
        }
    }
}

/// Cuts a text to a length that suits the log and notes.
pub(crate) fn shortened(text: &str) -> &str {
    const MAX_BYTES: usize = 400;
    text.split_at(text.floor_char_boundary(MAX_BYTES)).0
}
