//! The policy file format.

use std::collections::BTreeMap;

use serde::Deserialize;
use skillcage_skill::{InputError, SourceFile, yaml};

use crate::rule::{Layer, Rule, Source};

const VERSION: u32 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Document {
    pub version: Option<u32>,
    pub extends: Option<String>,
    pub shell: Option<bool>,
    pub native: Option<bool>,
    pub unapproved_skills: Option<bool>,
    pub broad_rules: Option<bool>,
    pub new_files: Option<bool>,
    pub syslog: Option<std::path::PathBuf>,
    pub bundled_scripts: Option<bool>,
    pub validators: Vec<crate::validators::Declared>,
    pub suppress: Vec<crate::suppressions::Declared>,
    pub delegated: bool,
    pub allow: Allow,
    pub ask: Ask,
    pub deny: Deny,
    pub ceiling: Ceiling,
    #[serde(deserialize_with = "present")]
    pub programs: Option<Vec<String>>,
    pub limits: Limits,
    pub grants: BTreeMap<String, NamedGrant>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Allow {
    pub commands: Vec<String>,
    pub read: Vec<String>,
    pub write: Vec<String>,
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
    pub limits: Limits,
}

/// A key with nothing after it is an empty list, and not an absent one.
fn present<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<String>>, D::Error> {
    Option::deserialize(deserializer).map(|list| Some(list.unwrap_or_default()))
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Limits {
    pub seconds: Option<f64>,
    pub processes: Option<f64>,
    pub memory_mib: Option<f64>,
    pub written_mib: Option<f64>,
    pub output_mib: Option<f64>,
    pub wasm_memory_mib: Option<f64>,
    pub wasm_fuel_millions: Option<f64>,
}

impl Limits {
    pub(crate) fn values(&self) -> [Option<f64>; 7] {
        [
            self.seconds,
            self.processes,
            self.memory_mib,
            self.written_mib,
            self.output_mib,
            self.wasm_memory_mib,
            self.wasm_fuel_millions,
        ]
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct NamedGrant {
    #[serde(rename = "description")]
    pub _description: String,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: Vec<String>,
    pub env: Vec<String>,
    pub git: Option<GitAccess>,
    pub routes: Vec<skillcage_proxy::Route>,
    pub credentials: Vec<skillcage_proxy::Credential>,
    pub github_read: Option<String>,
    pub sockets: Vec<std::path::PathBuf>,
    pub cache: Vec<String>,
    pub set_env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum GitAccess {
    Write,
}

/// A policy or settings file, which can tell where each of its rules stands.
#[derive(Clone, Debug)]
pub(crate) struct LayerFile {
    pub layer: Layer,
    pub file: SourceFile,
}

impl LayerFile {
    pub(crate) fn document(&self) -> Result<Document, InputError> {
        let at_line =
            |line, message| InputError { location: self.file.location_of_line(line), message };
        let document: Document =
            yaml::parse(self.file.text()).map_err(|error| at_line(error.line, error.message))?;
        if document
            .limits
            .values()
            .iter()
            .chain(&document.ceiling.limits.values())
            .flatten()
            .any(|limit| !(*limit > 0.0 && *limit < 1e9))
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
