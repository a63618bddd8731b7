//! The record of what a call lacked, from which `audit suggest` works.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcage_base::Places;
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{Denial, FileReason};
use skillcage_policy::{CommandVerdict, Plan, Request};

use crate::globs::stored_glob;

/// What a call lacked. In report mode, it is what the call would have lacked. Paths are written as in a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Need {
    /// The grants that would have let it work.
    pub wanted: Request,
    /// Whether the call lacked an approval.
    pub approval: bool,
    /// Why it, or a part of it, was refused.
    pub refusals: BTreeSet<String>,
    /// The credentials and secret files that it went to read.
    pub credentials: BTreeSet<String>,
    /// The protected paths, and the dotfiles of the home, that the call went to write.
    pub guarded_writes: BTreeSet<String>,
    /// The hosts that it went to, granted or not. Only report mode knows the granted ones.
    pub hosts: BTreeSet<String>,
}

impl Need {
    const MAX_LISTED: usize = 20;

    /// The need of a call that no grant would allow.
    pub fn refused(reason: &str) -> Self {
        Self { refusals: [reason.to_owned()].into(), ..Self::default() }
    }

    /// What the policy holds against a plan.
    pub fn of_plan(plan: &Plan) -> Self {
        let mut need = Self::default();
        let about_skill = plan.skill_refusal.iter().flat_map(|(_, verdicts)| verdicts);
        let verdicts =
            about_skill.chain(plan.lines.iter().flat_map(|line| &line.decision.verdicts));
        for objection in verdicts.filter_map(CommandVerdict::objection) {
            match objection.needed_pattern() {
                Some(pattern) => need.wanted.commands.push(pattern.to_owned()),
                None if matches!(objection, skillcage_policy::Objection::Unapproved { .. }) => {
                    need.approval = true
                }
                None => drop(need.refusals.insert(objection.to_string())),
            }
        }
        need.refusals.extend(plan.above_ceiling.iter().map(ToString::to_string));
        need
    }

    /// Adds what the denials tell beyond the grants that they call for.
    pub(crate) fn add_denials<'a>(
        &mut self,
        denials: impl IntoIterator<Item = &'a Denial>,
        places: &Places,
    ) {
        let is_credential = |path: &Path| {
            places.credentials.iter().any(|credential| path.starts_with(credential))
                || has_secret_name(path.file_name().unwrap_or_default().as_encoded_bytes())
        };
        let has_dot_name_in_home = |path: &Path| {
            !path.starts_with(&places.project)
                && path
                    .strip_prefix(&places.home)
                    .is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
        };
        for denial in denials {
            let glob = |path: &str| stored_glob(path.as_ref(), places);
            let (list, item) = match denial {
                Denial::Read { path, reason }
                    if *reason == FileReason::Secret || is_credential(path.as_ref()) =>
                {
                    (&mut self.credentials, glob(path))
                }
                Denial::Write { path, reason }
                    if matches!(reason, FileReason::Protected | FileReason::Reserved)
                        || has_dot_name_in_home(path.as_ref()) =>
                {
                    (&mut self.guarded_writes, glob(path))
                }
                Denial::Read { path, reason: FileReason::Rule(rule) }
                | Denial::Write { path, reason: FileReason::Rule(rule) } => {
                    (&mut self.refusals, format!("{} is denied by {rule}", glob(path)))
                }
                Denial::Connect { host, .. } => (&mut self.hosts, host.clone()),
                Denial::Program { command, objection } => {
                    (&mut self.refusals, format!("`{command}`: {objection}"))
                }
                Denial::UnixSocket { path } => {
                    (&mut self.refusals, format!("the socket {} is not granted", glob(path)))
                }
                _ => continue,
            };
            if list.len() < Self::MAX_LISTED {
                list.insert(item);
            }
        }
    }

    /// Whether there is nothing in it but granted hosts.
    pub fn is_met(&self) -> bool {
        *self == Self { hosts: self.hosts.clone(), ..Self::default() }
    }
}
