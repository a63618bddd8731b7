//! The policy file format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillcage_skill::{InputError, SourceFile, yaml};

use crate::limits::{LimitValues, is_usable};
use crate::request::{List, Request};
use crate::rule::{Layer, Rule, Source};

const VERSION: u32 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Document {
    pub version: Option<u32>,
    pub extends: Option<String>,
    pub mode: Option<Mode>,
    pub shell: Option<bool>,
    pub native: Option<bool>,
    pub unapproved_skills: Option<bool>,
    pub exceptions: Option<bool>,
    pub user_grants: Option<bool>,
    pub confine_all: bool,
    pub broad_rules: Option<bool>,
    pub new_files: Option<bool>,
    pub view: Option<skillcage_grants::View>,
    pub syslog: Option<std::path::PathBuf>,
    pub otlp: Option<Collector>,
    pub bundled_scripts: Option<bool>,
    pub validators: Vec<DeclaredValidator>,
    pub suppress: Vec<DeclaredSuppression>,
    pub rules: BTreeMap<String, String>,
    pub patterns: Vec<DeclaredPattern>,
    pub trusted_installers: Vec<String>,
    pub delegated: bool,
    pub allow: Allow,
    pub everyday: Request,
    pub approve: Vec<DeclaredApproval>,
    pub block: Vec<DeclaredBlock>,
    pub ask: Ask,
    pub deny: Deny,
    pub ceiling: Ceiling,
    #[serde(deserialize_with = "present")]
    pub programs: Option<Vec<String>>,
    pub limits: LimitValues,
    pub grants: BTreeMap<String, NamedGrant>,
}

/// The OpenTelemetry collector that audit records also go to.
#[derive(Clone, Debug, serde::Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collector {
    /// The collector's address for OTLP over HTTP.
    pub endpoint: String,
    /// What each request carries.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Whether nothing may run until it has taken the record.
    #[serde(default)]
    pub required: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Allow {
    pub commands: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub download: Vec<String>,
    pub network: Vec<String>,
    pub env: Vec<String>,
    pub grants: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Ask {
    pub commands: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Deny {
    pub commands: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: Vec<String>,
    pub env: Vec<String>,
}

/// A key that is absent sets no ceiling. An empty list allows nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Ceiling {
    #[serde(deserialize_with = "present")]
    pub commands: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    pub read: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    pub write: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    pub network: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    pub env: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    pub grants: Option<Vec<String>>,
    pub limits: LimitValues,
}

/// A key with nothing after it is an empty list, and not an absent one.
fn present<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<String>>, D::Error> {
    Option::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct NamedGrant {
    #[serde(rename = "description")]
    pub _description: String,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub download: Vec<String>,
    pub network: Vec<String>,
    pub env: Vec<String>,
    pub git: Option<GitAccess>,
    pub routes: Vec<skillcage_grants::Route>,
    pub credentials: Vec<skillcage_grants::Credential>,
    pub github_read: Option<String>,
    pub github_write: Option<String>,
    pub signs_commits: bool,
    pub sockets: Vec<std::path::PathBuf>,
    pub cache: Vec<String>,
    pub set_env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum GitAccess {
    Write,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DeclaredValidator {
    pub builtin: Option<String>,
    pub path: Option<String>,
    pub sha256: Option<String>,
    pub settings: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeclaredSuppression {
    pub rule: String,
    pub path: String,
    pub reason: String,
    pub expires: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DeclaredPattern {
    pub name: String,
    pub regex: String,
    pub message: String,
    pub help: Option<String>,
    pub files: Option<String>,
    pub severity: Option<crate::severity::Severity>,
}

impl Allow {
    pub(crate) fn request(&self) -> Request {
        let Self { read, write, network, download, env, grants, .. } = self.clone();
        Request { read, write, network, download, env, grants, ..Request::default() }
    }
}

impl NamedGrant {
    pub(crate) fn request(&self) -> Request {
        let Self { read, write, network, download, env, .. } = self.clone();
        Request { read, write, network, download, env, ..Request::default() }
    }
}

impl Ceiling {
    pub(crate) fn list(&self, list: List) -> Option<&[String]> {
        match list {
            List::Read => &self.read,
            List::Write => &self.write,
            List::Network => &self.network,
            List::Env => &self.env,
            List::Grants => &self.grants,
        }
        .as_deref()
    }
}

/// What relative paths start from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Anchor {
    Project,
    CurrentDirectory,
}

/// A policy or settings file, which can tell where each of its rules stands.
#[derive(Clone, Debug)]
pub(crate) struct LayerFile {
    pub layer: Layer,
    pub file: SourceFile,
    pub anchor: Anchor,
}

impl LayerFile {
    pub(crate) fn new(layer: Layer, file: SourceFile) -> Self {
        Self { layer, file, anchor: Anchor::Project }
    }

    pub(crate) fn document(&self) -> Result<Document, InputError> {
        let at_line =
            |line, message| InputError { location: self.file.location_of_line(line), message };
        let is_blank =
            |line: &str| matches!(line.trim(), "" | "---") || line.trim().starts_with('#');
        let text =
            if self.file.text().lines().all(is_blank) { "version: 1" } else { self.file.text() };
        let document: Document =
            yaml::parse(text).map_err(|error| at_line(error.line, error.message))?;
        if document
            .limits
            .values()
            .chain(document.ceiling.limits.values())
            .flatten()
            .any(|limit| !is_usable(*limit))
        {
            return Err(self
                .source(&["limits"])
                .error("a limit must be above zero and below a billion"));
        }
        match document.version {
            Some(VERSION) => Ok(document),
            Some(other) => Err(self.source(&["version"]).error(format!(
                "version {other} is not known to this release, which reads version {VERSION}"
            ))),
            None => Err(at_line(1, format!("a policy must say `version: {VERSION}`"))),
        }
    }

    /// The line of the last of `keys`, each found after the one before.
    pub(crate) fn source(&self, keys: &[&str]) -> Source {
        self.source_at(self.offset_of(keys))
    }

    /// The items of the list under `keys`, each with its line.
    pub(crate) fn rules(&self, keys: &[&str], items: &[String]) -> Vec<Rule> {
        let mut cursor = if items.is_empty() { 0 } else { self.offset_of(keys) };
        let rule = |item: &String| {
            let escaped = item.replace('\\', "\\\\").replace('"', "\\\"");
            let found = [item, &escaped]
                .into_iter()
                .find_map(|text| Some((self.file.find_near(cursor, text)?, text.len())));
            let (skipped, length) = found.unwrap_or_default();
            let source = self.source_at(cursor + skipped);
            cursor += skipped + length;
            Rule { text: item.clone(), source }
        };
        items.iter().map(rule).collect()
    }

    fn offset_of(&self, keys: &[&str]) -> usize {
        let text = self.file.text();
        keys.iter().fold(0, |from, key| {
            let is_key =
                |at: &usize| text[at + key.len()..].trim_start_matches(['"', ' ']).starts_with(':');
            text[from..].match_indices(key).map(|(at, _)| from + at).find(is_key).unwrap_or(from)
        })
    }

    fn source_at(&self, offset: usize) -> Source {
        let mut location = self.file.location(offset);
        location.line = location.line.filter(|_| !self.file.text().is_empty());
        Source { layer: self.layer, location }
    }
}

/// A value of `mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Commands run confined.
    Enforce,
    /// Commands run as without skillcage, and the log gets what they would have been refused.
    Report,
}

/// One entry of `approve`, as it is written.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct DeclaredApproval {
    pub name: Option<String>,
    pub digest: Option<String>,
    pub source: Option<String>,
    pub branch: Option<String>,
    pub signed_by: Option<Vec<String>>,
    pub allow: Request,
}

/// One entry of `block`, as it is written.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DeclaredBlock {
    pub digest: Option<String>,
    pub source: Option<String>,
    pub reason: Option<String>,
}
