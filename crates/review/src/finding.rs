//! One thing that `check` has to say.

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use skillcage_engine::skill::{InputError, SourceFile, Span};
use skillcage_engine::{Severity, ValidatorFinding, mask};

use crate::rules::{self, FindingRule};

/// Text that takes the place of a span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    /// The span to replace, in the finding's file.
    pub span: Span,
    /// The new text.
    pub text: String,
}

/// A finding, with its place.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The name of its rule.
    pub rule: String,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// The next step.
    pub help: String,
    /// The file that the finding is in.
    pub file: Arc<SourceFile>,
    /// The finding's place in that file.
    pub span: Span,
    /// A repair that is safe to make unseen.
    pub fix: Option<Edit>,
    /// The host that data goes to, or that code comes from.
    pub host: Option<String>,
    /// The one in its fingerprint, which no policy moves, so that a baseline keeps holding.
    pub(crate) baseline_severity: Severity,
    /// Whether the code that it is about runs in the sandbox.
    pub(crate) is_confined: bool,
    /// Whether it is in a file that no skill uses.
    pub(crate) is_unused: bool,
    /// The plugin that a marketplace's entry is about.
    pub(crate) plugin: Option<std::path::PathBuf>,
}

impl Finding {
    pub(crate) fn new(
        rule: FindingRule,
        file: &Arc<SourceFile>,
        span: Span,
        message: impl AsRef<str>,
        help: impl AsRef<str>,
    ) -> Self {
        let (message, help) = (mask(message.as_ref()), mask(help.as_ref()));
        Self {
            rule: rule.name.into(),
            severity: rule.severity,
            message,
            help,
            file: Arc::clone(file),
            span,
            fix: None,
            host: None,
            baseline_severity: rule.severity,
            is_confined: true,
            is_unused: false,
            plugin: None,
        }
    }

    /// About a file that has no text to show.
    pub(crate) fn about(rule: FindingRule, path: &Path, message: impl AsRef<str>) -> Self {
        Self::new(rule, &Arc::new(SourceFile::new(path, "")), 0..0, message, rule.remedy)
    }

    pub(crate) fn unreadable(error: &InputError) -> Self {
        let line = error.location.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        Self::about(
            rules::UNREADABLE_FILE,
            Path::new(&error.location.file),
            format!("{line}{}", error.message),
        )
    }

    pub(crate) fn from_validator(found: ValidatorFinding, file: &Arc<SourceFile>) -> Self {
        let is_built_in =
            skillcage_engine::BUILT_IN_VALIDATORS.iter().any(|(name, _)| *name == found.validator);
        let rule = if is_built_in {
            found.rule
        } else {
            format!("{}/{}", found.validator.trim_end_matches(".wasm"), found.rule)
        };
        // Hidden text is evidence, so it is left for a person to look at.
        // Before a fence's marks, an invisible character keeps an outer fence open.
        let line = &file.text()[file.line_span(file.line_of(found.span.start))];
        let fix = (rule == rules::INVISIBLE_CHARACTER.name
            && !line.contains("``")
            && !line.contains("~~"))
        .then(|| Edit { span: found.span.clone(), text: String::new() });
        Self {
            rule,
            severity: found.severity,
            message: found.message,
            help: found.help,
            file: Arc::clone(file),
            span: found.span,
            fix,
            host: None,
            baseline_severity: found.severity,
            is_confined: true,
            is_unused: false,
            plugin: None,
        }
    }

    pub(crate) fn at(self, severity: Severity) -> Self {
        Self { severity, baseline_severity: severity, ..self }
    }

    pub(crate) fn fixed_by(self, span: Span, text: impl Into<String>) -> Self {
        Self { fix: Some(Edit { span, text: text.into() }), ..self }
    }

    /// Its file's path from `root`, or the whole path if it lies elsewhere.
    pub fn path(&self, root: &Path) -> String {
        self.file.path().strip_prefix(root).unwrap_or(self.file.path()).display().to_string()
    }

    /// Line and column of an offset, both from 1. Columns count characters.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let line = self.file.line_of(offset);
        (line, self.file.text()[self.file.line_span(line).start..offset].chars().count() + 1)
    }

    /// Stays the same while the text that it is about does, wherever in the file that moves.
    pub fn fingerprint(&self, root: &Path) -> String {
        let text = Some(&self.file.text()[self.span.clone()])
            .filter(|text| !text.is_empty())
            .unwrap_or(&self.message);
        let parts = [
            &self.rule,
            &self.baseline_severity.to_string(),
            &self.path(root),
            &text.replace("\r\n", "\n"),
        ]
        .map(String::as_str)
        .join("\0");
        format!("{:x}", Sha256::digest(parts))[..32].to_owned()
    }
}
