//! The policy that `check` and `review` judge by.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcage_engine::policy::ValidatorEntry;
use skillcage_engine::skill::{InputError, SourceFile};
use skillcage_engine::{BUILT_IN_VALIDATORS, Error, Places, Planner, read_shared_policy};

use crate::checks::policy::Pattern;
use crate::finding::Finding;
use crate::rules;
use crate::targets::PLUGIN_MANIFEST;

const NO_PROJECT: &str = "/nonexistent/project";

/// A planner, set up to give the same result on every machine.
pub struct Checker {
    /// A planner with the project's policy and `--policy` alone.
    pub planner: Planner,
    pub(crate) is_review: bool,
    patterns: Vec<Pattern>,
}

impl Checker {
    /// Reads the policy. Of `places`, only the project and the cache count.
    pub fn new(places: &Places, policy: Option<&str>) -> Result<Self, Error> {
        let cwd = &places.cwd;
        let places = places.without_user();
        let mut policy = read_shared_policy(&places, policy, cwd)?;
        let own = &policy.finding_rules;
        // A policy's own validators name their rules `validator/rule`.
        let is_known = |name: &str| {
            name.contains('/')
                || rules::named(name).is_some()
                || own.patterns.iter().any(|pattern| pattern.name == name)
        };
        let suppressed = policy.suppressions.iter().map(|one| (&one.rule, &one.source));
        if let Some((name, source)) = suppressed
            .chain(own.severities.iter().map(|(name, (_, source))| (name, source)))
            .find(|(name, _)| !is_known(name))
        {
            let message =
                format!("there is no rule `{name}`; `skillcage check --list-rules` shows them");
            return Err(InputError { location: source.location.clone(), message }.into());
        }
        let patterns = own.patterns.iter().map(Pattern::compile).collect::<Result<_, _>>()?;
        for (name, _) in BUILT_IN_VALIDATORS {
            let entry = ValidatorEntry::built_in(name);
            if !policy.validators.iter().any(|known| known.code == entry.code) {
                policy.validators.push(entry);
            }
        }
        Ok(Self { is_review: false, planner: Planner::new(places, policy), patterns })
    }

    /// What is under review has no say in its own report, so not even the project's policy counts.
    pub fn for_review(places: &Places, policy: Option<&str>) -> Result<Self, Error> {
        Self::new(&Places { project: NO_PROJECT.into(), ..places.clone() }, policy)
            .map(|checker| Self { is_review: true, ..checker })
    }

    /// The project that a path belongs to: this one, another work tree, or else its own folder.
    pub(crate) fn boundary(&self, path: &Path) -> PathBuf {
        let project = &self.planner.places.project;
        let marks = [".git", PLUGIN_MANIFEST, ".claude"];
        let around = || {
            marks.iter().find_map(|mark| {
                path.ancestors().find(|dir| dir.join(mark).exists() && dir.parent().is_some())
            })
        };
        if path.starts_with(project) {
            project.clone()
        } else {
            around().or(path.parent()).unwrap_or(path).to_owned()
        }
    }

    pub(crate) fn check_patterns(&self, file: &Arc<SourceFile>) -> Vec<Finding> {
        self.patterns.iter().flat_map(|pattern| pattern.check(file)).collect()
    }

    /// What the validators and the policy's patterns find in a file other than a skill's own.
    pub(crate) fn check_text(
        &self,
        folder: &Path,
        file: &Arc<SourceFile>,
    ) -> Result<Vec<Finding>, Error> {
        let found = self.planner.validators()?.check_bundled(folder, file)?.into_iter();
        Ok(found
            .map(|found| Finding::from_validator(found, file))
            .chain(self.check_patterns(file))
            .collect())
    }

    /// Gives each finding the severity that the policy sets for its rule.
    pub(crate) fn weigh(&self, findings: &mut Vec<Finding>) {
        findings.retain_mut(|finding| {
            match self.planner.policy.finding_rules.severities.get(&finding.rule) {
                Some((set, _)) => set.inspect(|severity| finding.severity = *severity).is_some(),
                None => true,
            }
        });
    }
}
