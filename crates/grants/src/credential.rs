//! Tokens that the sandbox knows only by a placeholder.

use std::path::PathBuf;

use serde::Deserialize;

use crate::host::HostRule;
use crate::route::Route;

/// A token, where it comes from and where it may go. The first source that has one is used.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Credential {
    /// The only host that gets it.
    pub host: HostRule,
    /// The sandbox's variable that holds the placeholder.
    pub variable: String,
    /// The only header that it is put into, if not `Authorization`.
    pub header: Option<String>,
    /// Sends it as this user's password with requests that lack the header.
    pub basic_user: Option<String>,
    /// Variables of skillcage's own environment.
    #[serde(default)]
    pub from_env: Vec<String>,
    /// Absolute, or under `~`.
    pub from_file: Option<PathBuf>,
    /// A program and its arguments. It runs unconfined, in the home directory.
    #[serde(default)]
    pub from_command: Vec<String>,
    /// If there are any, it goes only with these requests, whatever else is granted.
    #[serde(skip)]
    pub routes: Vec<Route>,
}

impl Credential {
    /// What the sandbox holds instead.
    pub fn placeholder(&self) -> String {
        format!("skillcage-placeholder-for-{}.", self.variable)
    }
}

/// How the user signs in to a package mirror. The proxy adds it to downloads from there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MirrorLogin {
    /// The login is for the addresses that start with this one, which has no user in it.
    pub url: http::Uri,
    /// `Basic` or `Bearer`.
    pub scheme: &'static str,
    /// What follows the scheme in the `Authorization` header.
    pub secret: String,
}

impl MirrorLogin {
    /// Whether it is for a mirror there.
    pub fn is_for(&self, host: &str, port: u16) -> bool {
        let usual = if self.url.scheme_str() == Some("http") { 80 } else { 443 };
        self.url.host().is_some_and(|own| own.eq_ignore_ascii_case(host))
            && self.url.port_u16().unwrap_or(usual) == port
    }
}
