//! Fetches a token, and puts it in the place of its placeholder.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use skillcage_base::expand_home;

use skillcage_grants::{Credential, Route};

/// Room for a scheme or a user. More would let a sandbox push the token to where a server cuts its echo.
const MAX_BYTES_AROUND: usize = 40;

pub(crate) fn fetch_token(
    credential: &Credential,
    env: &BTreeMap<String, String>,
    home: &Path,
) -> Result<String, String> {
    let usable = |text: String| Some(text.trim().to_owned()).filter(|token| !token.is_empty());
    let from_file = || {
        let path = credential.from_file.as_ref()?;
        usable(std::fs::read_to_string(expand_home(path, home, home)).ok()?)
    };
    let from_command = || {
        let (program, arguments) = credential.from_command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(env).current_dir(home).stdin(Stdio::null());
        let output = command.output().ok().filter(|output| output.status.success())?;
        usable(String::from_utf8(output.stdout).ok()?)
    };
    let from_env = credential.from_env.iter().find_map(|name| usable(env.get(name)?.clone()));
    from_env.or_else(from_file).or_else(from_command).ok_or_else(|| {
        let file = credential.from_file.iter().map(|path| path.display().to_string());
        let command = (!credential.from_command.is_empty())
            .then(|| format!("`{}`", credential.from_command.join(" ")));
        let sources: Vec<_> =
            credential.from_env.iter().cloned().chain(file).chain(command).collect();
        format!("there is no token in {}", sources.join(", "))
    })
}

/// The header that this request should carry the token in, if any.
pub(crate) fn token_slot(credential: &Credential, head: &Parts) -> Option<Slot> {
    let name =
        HeaderName::try_from(credential.header.as_deref().unwrap_or("authorization")).ok()?;
    let placeholder = credential.placeholder();
    let Some(value) = head.headers.get(&name) else {
        let is_routed = |route: &Route| {
            route.host == credential.host
                && route.has_method(head.method.as_str())
                && route.has_path(head.uri.path())
        };
        if !credential.routes.is_empty() && !credential.routes.iter().any(is_routed) {
            return None;
        }
        let text = format!("{}:{placeholder}", credential.basic_user.as_ref()?);
        return Some(Slot { name, text, placeholder, is_basic: true, is_asked_for: false });
    };
    let value = value.to_str().ok()?;
    let decoded = value.strip_prefix("Basic ").and_then(|coded| BASE64_STANDARD.decode(coded).ok());
    let is_basic = decoded.is_some();
    let text = decoded.map_or(Ok(value.to_owned()), String::from_utf8).ok()?;
    (text.contains(&placeholder) && text.len() <= placeholder.len() + MAX_BYTES_AROUND)
        .then_some(Slot { name, text, placeholder, is_basic, is_asked_for: true })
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
