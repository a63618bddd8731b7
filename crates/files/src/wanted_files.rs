//! The names of the files that the survey must look at. It passes over all others.

use std::ffi::OsStr;

use globset::{Glob, GlobSet};
use skillcage_base::sha256_hex;
use skillcage_grants::FileRules;
use skillcage_grants::secrets::has_secret_name;

use crate::imports::{INSTRUCTIONS, is_instructions_name};

const MCP_SETTINGS: &str = ".mcp.json";

#[derive(Default)]
pub(crate) struct WantedFiles {
    /// The last names of the deny rules. Without them, any name may be denied.
    denied: Option<GlobSet>,
    /// Tells one choice of names from another.
    pub key: String,
}

impl WantedFiles {
    pub(crate) fn of(rules: &FileRules) -> Self {
        let patterns = rules.deny_read.iter().map(|deny| &deny.pattern);
        let names: Option<Vec<_>> = patterns
            .filter(|pattern| !pattern.is_tree())
            .map(|pattern| pattern.last_name())
            .collect();
        let fixed = rules.deny_read.iter().filter(|deny| deny.pattern.is_tree());
        let fixed =
            fixed.filter_map(|deny| deny.pattern.base().file_name()?.to_str()).map(globset::escape);
        let names: Option<Vec<_>> =
            names.map(|names| names.into_iter().map(str::to_owned).chain(fixed).collect());
        let compile = |names: &Vec<String>| {
            GlobSet::new(names.iter().map(|name| Glob::new(name).ok()).collect::<Option<Vec<_>>>()?)
                .ok()
        };
        Self {
            denied: names.as_ref().and_then(compile),
            key: sha256_hex(format!("{names:?} {MCP_SETTINGS} {INSTRUCTIONS:?}").as_bytes()),
        }
    }

    pub(crate) fn may_be_denied(&self, name: &OsStr) -> bool {
        self.denied.as_ref().is_none_or(|names| names.is_match(name))
    }

    pub(crate) fn has(&self, name: &OsStr) -> bool {
        has_secret_name(name.as_encoded_bytes())
            || name == MCP_SETTINGS
            || is_instructions_name(name)
            || self.may_be_denied(name)
    }
}
