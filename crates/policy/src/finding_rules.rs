//! What a policy says about the findings of `check`: their severities, and patterns of its own.

use std::collections::BTreeMap;

use skillcage_grants::PathPattern;
use skillcage_skill::{InputError, Places};

use crate::document::{Document, LayerFile};
use crate::rule::{Rule, Source};
use crate::severity::Severity;

/// One entry of `patterns`.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "docs/check.md describes the fields")]
pub struct PatternRule {
    pub name: String,
    pub regex: String,
    pub files: Option<PathPattern>,
    pub severity: Severity,
    pub message: String,
    pub help: String,
    pub source: Source,
}

/// The rules on findings, summed over all layers.
#[derive(Clone, Debug, Default)]
pub struct FindingRules {
    /// The highest severity that any layer sets for each rule. `None` switches a rule off.
    pub severities: BTreeMap<String, (Option<Severity>, Source)>,
    /// The patterns, in the order of their layers.
    pub patterns: Vec<PatternRule>,
    /// The hosts, each with an optional path, whose installers may be downloaded and run.
    pub installers: Vec<String>,
}

impl FindingRules {
    pub(crate) fn add(
        &mut self,
        file: &LayerFile,
        document: &Document,
        places: &Places,
    ) -> Result<(), InputError> {
        for rule in file.rules(&["trusted-installers"], &document.trusted_installers) {
            let place = rule.text.trim_start_matches("https://").trim_end_matches('/');
            let host = place.split('/').next().unwrap_or_default();
            if host.contains('*') || host.parse::<skillcage_grants::HostRule>().is_err() {
                return Err(rule.source.error(format!("`{}` is not HOST or HOST/PATH", rule.text)));
            }
            self.installers.push(host.to_ascii_lowercase() + &place[host.len()..]);
        }
        let names: Vec<_> = document.patterns.iter().map(|one| one.name.clone()).collect();
        for (one, Rule { source, .. }) in
            document.patterns.iter().zip(file.rules(&["patterns"], &names))
        {
            // A bare name holds at any depth, and so does a path, since a review has no project.
            let files = one.files.as_ref().map(|glob| {
                PathPattern::new(&places.project, &format!("/**/{}", glob.trim_start_matches("./")))
            });
            let files = files.transpose().map_err(|cause| source.error(cause))?;
            let help = one.help.clone().unwrap_or_else(|| format!("see the pattern at {source}"));
            let severity = one.severity.unwrap_or(Severity::Error);
            self.set(&one.name, Some(severity), source.clone());
            self.patterns.push(PatternRule {
                name: one.name.clone(),
                regex: one.regex.clone(),
                files,
                severity,
                message: one.message.clone(),
                help,
                source,
            });
        }
        for (name, level) in &document.rules {
            let source = file.source(&["rules", name]);
            let severity = match level.to_ascii_lowercase().as_str() {
                "error" => Some(Severity::Error),
                "warning" => Some(Severity::Warning),
                "note" => Some(Severity::Note),
                "off" => None,
                _ => {
                    return Err(
                        source.error(format!("`{level}` is not error, warning, note or off"))
                    );
                }
            };
            self.set(name, severity, source);
        }
        Ok(())
    }

    fn set(&mut self, name: &str, severity: Option<Severity>, source: Source) {
        if self.severities.get(name).is_none_or(|(earlier, _)| *earlier < severity) {
            self.severities.insert(name.to_owned(), (severity, source));
        }
    }
}
