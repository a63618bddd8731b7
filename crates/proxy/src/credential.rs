//! Tokens that the sandbox knows only by a placeholder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use serde::Deserialize;

use crate::host::HostRule;
use crate::route::Route;

/// Room for a scheme or a user. More would let a sandbox push the token to where a server cuts its echo.
const MAX_BYTES_AROUND: usize = 40;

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

    pub(crate) fn fetch(
        &self,
        env: &BTreeMap<String, String>,
        home: &Path,
    ) -> Result<String, String> {
        let usable = |text: String| Some(text.trim().to_owned()).filter(|token| !token.is_empty());
        let from_file = || {
            let path = self.from_file.as_ref()?;
            usable(std::fs::read_to_string(home.join(path.strip_prefix("~").unwrap_or(path))).ok()?)
        };
        let from_command = || {
            let (program, arguments) = self.from_command.split_first()?;
            let mut command = Command::new(program);
            command.args(arguments).env_clear().envs(env).current_dir(home).stdin(Stdio::null());
            let output = command.output().ok().filter(|output| output.status.success())?;
            usable(String::from_utf8(output.stdout).ok()?)
        };
        let from_env = self.from_env.iter().find_map(|name| usable(env.get(name)?.clone()));
        from_env.or_else(from_file).or_else(from_command).ok_or_else(|| {
            let file = self.from_file.iter().map(|path| path.display().to_string());
            let command = (!self.from_command.is_empty())
                .then(|| format!("`{}`", self.from_command.join(" ")));
            let sources: Vec<_> =
                self.from_env.iter().cloned().chain(file).chain(command).collect();
            format!("there is no token in {}", sources.join(", "))
        })
    }

    /// The header that this request should carry the token in, if any.
    pub(crate) fn slot(&self, head: &Parts) -> Option<Slot> {
        let name = HeaderName::try_from(self.header.as_deref().unwrap_or("authorization")).ok()?;
        let placeholder = self.placeholder();
        let Some(value) = head.headers.get(&name) else {
            let is_routed = |route: &Route| {
                route.host == self.host
                    && route.has_method(head.method.as_str())
                    && route.has_path(head.uri.path())
            };
            if !self.routes.is_empty() && !self.routes.iter().any(is_routed) {
                return None;
            }
            let text = format!("{}:{placeholder}", self.basic_user.as_ref()?);
            return Some(Slot { name, text, placeholder, is_basic: true, is_asked_for: false });
        };
        let value = value.to_str().ok()?;
        let decoded =
            value.strip_prefix("Basic ").and_then(|coded| BASE64_STANDARD.decode(coded).ok());
        let is_basic = decoded.is_some();
        let text = decoded.map_or(Ok(value.to_owned()), String::from_utf8).ok()?;
        (text.contains(&placeholder) && text.len() <= placeholder.len() + MAX_BYTES_AROUND)
            .then_some(Slot { name, text, placeholder, is_basic, is_asked_for: true })
    }
}

/// A header with a placeholder in it.
pub(crate) struct Slot {
    name: HeaderName,
    text: String,
    placeholder: String,
    is_basic: bool,
    pub is_asked_for: bool,
}

impl Slot {
    /// Puts the token in. Gives the encoded form of it, if one was made.
    pub(crate) fn fill(
        self,
        token: &str,
        headers: &mut HeaderMap,
    ) -> Result<Option<String>, String> {
        let text = self.text.replacen(&self.placeholder, token, 1);
        let coded = self.is_basic.then(|| BASE64_STANDARD.encode(&text));
        let value =
            HeaderValue::try_from(coded.as_ref().map_or(text, |coded| format!("Basic {coded}")));
        headers.insert(self.name, value.map_err(|_| "the token is not one line of text")?);
        Ok(coded)
    }
}
