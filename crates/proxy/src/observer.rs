//! What the proxy tells its owner.

use serde::Serialize;

/// One request, or one connection that is carried whole.
#[derive(Debug, Serialize)]
pub struct RequestRecord<'a> {
    /// `allowed` or `refused`.
    pub decision: &'static str,
    /// `TCP` for a connection that is carried whole.
    pub method: &'a str,
    /// Where to.
    pub host: &'a str,
    /// Where to.
    pub port: u16,
    /// Without the query.
    pub path: &'a str,
    /// Why it is refused.
    pub reason: Option<&'a str>,
}

/// Hears of all that happens.
pub trait Observer: Send + Sync {
    /// Called before anything is sent. An error stops the request.
    fn record(&self, request: &RequestRecord<'_>) -> Result<(), String>;
    /// Something that the command's reader must know.
    fn note(&self, text: &str);
}
