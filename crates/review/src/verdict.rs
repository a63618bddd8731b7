//! The conclusion of a review.

use std::collections::HashSet;

use serde::Serialize;
use skillcage_engine::Severity;

use crate::formats::ShownFinding;
use crate::rules;

const MAX_REASONS: usize = 3;

/// The levels of a verdict, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// No danger was found.
    #[default]
    Clear,
    /// There is a possible danger, or a part that could not be read or confined.
    Caution,
    /// It has an error that is no danger, such as a refused injection.
    Faulty,
    /// It has a danger that is an error.
    Dangerous,
}

/// A level and why.
#[derive(Clone, Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Verdict {
    pub level: Level,
    pub errors: usize,
    pub warnings: usize,
    pub reasons: Vec<Reason>,
}

/// One of the main reasons.
#[derive(Clone, Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Reason {
    pub text: String,
    pub place: String,
    pub line: Option<String>,
    pub host: Option<String>,
    pub rule: Option<String>,
    pub finding: Option<String>,
    pub sandbox: Option<&'static str>,
}

impl Level {
    /// The level as one word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clear => "clear",
            Self::Caution => "caution",
            Self::Faulty => "faulty",
            Self::Dangerous => "DANGEROUS",
        }
    }

    pub(crate) fn advice(self) -> &'static str {
        match self {
            Self::Clear => "no danger was found",
            Self::Caution => "read the points below before you use it",
            Self::Faulty => "it has errors, though no clear danger",
            Self::Dangerous => "do not use it as it is",
        }
    }

    /// What one finding makes of a verdict.
    pub fn of(finding: &ShownFinding) -> Self {
        match (finding.severity, finding.sandbox) {
            _ if finding.unused => Self::Clear,
            // A careless setting is no sign of malice.
            (Severity::Error, _) if finding.rule == rules::WEAKENED_SETTINGS.name => Self::Faulty,
            (Severity::Error, Some(_)) => Self::Dangerous,
            (Severity::Error, None) => Self::Faulty,
            (Severity::Warning, Some(_)) => Self::Caution,
            _ => Self::Clear,
        }
    }
}

/// Sorts the gravest first.
pub(crate) fn by_weight(finding: &ShownFinding) -> impl Ord + use<> {
    (
        std::cmp::Reverse(Level::of(finding)),
        rules::ALL.iter().position(|rule| rule.name == finding.rule),
    )
}

impl Verdict {
    /// `findings` come sorted by weight. `gaps` are what cannot be confined or was not read.
    pub(crate) fn of(findings: &[&ShownFinding], gaps: Vec<Reason>) -> Self {
        let count = |severity| {
            findings
                .iter()
                .filter(|finding| finding.severity == severity && !finding.unused)
                .count()
        };
        let level = findings.first().map_or(Level::Clear, |worst| Level::of(worst));
        let level = level.max(if gaps.is_empty() { Level::Clear } else { Level::Caution });
        let mut kinds = HashSet::new();
        let telling = findings.iter().filter(|finding| {
            Level::of(finding) > Level::Clear
                && kinds.insert((
                    &finding.rule,
                    &finding.host,
                    finding.message.starts_with("in the trial"),
                ))
        });
        let (errors, warnings): (Vec<&&ShownFinding>, _) =
            telling.partition(|finding| finding.severity == Severity::Error);
        let reason = |finding: &&ShownFinding| Reason {
            text: finding.message.clone(),
            place: format!("{}:{}", finding.file, finding.line),
            line: Some(finding.text.clone()),
            host: finding.host.clone(),
            rule: Some(finding.rule.clone()),
            finding: Some(finding.id().to_owned()),
            sandbox: finding.sandbox,
        };
        let reasons = errors
            .into_iter()
            .chain(warnings.iter().copied().take(1))
            .map(reason)
            .chain(gaps)
            .chain(warnings.iter().copied().skip(1).map(reason));
        Self {
            level,
            errors: count(Severity::Error),
            warnings: count(Severity::Warning),
            reasons: reasons.take(MAX_REASONS).collect(),
        }
    }
}
