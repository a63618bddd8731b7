//! Findings for machines: JSON, and GitHub's workflow commands.

use std::path::Path;

use serde_json::{Value, json};
use skillcage_engine::{Severity, printable};

use crate::check::Checked;
use crate::finding::Finding;
use crate::rules;

pub(crate) const RUNS_OUTSIDE: &str =
    "NOT stopped, if you let it start: it runs outside the sandbox";
const MAX_TEXT_CHARACTERS: usize = 200;

/// Paths are given from `root`.
pub fn json(checked: &Checked, root: &Path) -> Value {
    let findings: Vec<_> =
        checked.findings.iter().map(|finding| ShownFinding::of(finding, root)).collect();
    json!({"version": 1, "skills": checked.skills, "accepted": checked.accepted, "findings": findings})
}

/// A finding as reports hold it.
#[derive(Debug, serde::Serialize)]
#[expect(missing_docs, reason = "docs/check.md describes the fields")]
pub struct ShownFinding {
    pub rule: String,
    pub severity: Severity,
    pub message: String,
    pub help: String,
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    pub fixable: bool,
    pub fingerprint: String,
    pub text: String,
    pub host: Option<String>,
    pub unused: bool,
    pub sandbox: Option<&'static str>,
}

/// The last line of its span, or the span's start within a long line. A secret is not repeated.
fn shown_text(finding: &Finding) -> String {
    let file = &finding.file;
    let (first, last) = (
        file.line_of(finding.span.start),
        file.line_of(finding.span.end.saturating_sub(1).max(finding.span.start)),
    );
    // A command that is continued over several lines makes sense only as a whole.
    let is_continued =
        first < last && file.text()[file.line_span(last - 1)].trim_end().ends_with(['\\', '|']);
    let line = if is_continued { finding.span.clone() } else { file.line_span(last) };
    let start = if line.len() > MAX_TEXT_CHARACTERS {
        finding.span.start.clamp(line.start, line.end)
    } else {
        line.start
    };
    let end = file.text().floor_char_boundary(line.end.min(start + 4 * MAX_TEXT_CHARACTERS));
    let text = if finding.rule == rules::SECRET.name { "" } else { file.text()[start..end].trim() };
    let text = text.replace("\\\n", " ").split_whitespace().collect::<Vec<_>>().join(" ");
    skillcage_engine::mask(&text).chars().take(MAX_TEXT_CHARACTERS).collect()
}

impl ShownFinding {
    /// The start of its fingerprint, by which a person names it.
    pub fn id(&self) -> &str {
        &self.fingerprint[..8]
    }

    pub(crate) fn of(finding: &Finding, root: &Path) -> Self {
        let ((line, column), (end_line, end_column)) =
            (finding.position(finding.span.start), finding.position(finding.span.end));
        Self {
            rule: finding.rule.clone(),
            severity: finding.severity,
            message: finding.message.clone(),
            help: finding.help.clone(),
            file: finding.path(root),
            line,
            column,
            end_line,
            end_column,
            fixable: finding.fix.is_some(),
            fingerprint: finding.fingerprint(root),
            text: shown_text(finding),
            unused: finding.is_unused,
            host: finding.host.as_deref().map(skillcage_engine::mask),
            sandbox: rules::named(&finding.rule)
                .and_then(|rule| rule.sandbox)
                .map(|effect| if finding.is_confined { effect } else { RUNS_OUTSIDE }),
        }
    }
}

/// One line for each finding. A skill's text cannot start a command of its own.
pub fn github_annotations(checked: &Checked, root: &Path) -> String {
    let data = |text: &str| printable(text, &[]).replace('%', "%25");
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let annotation = |finding: &Finding| {
        let ((line, column), (end_line, _)) =
            (finding.position(finding.span.start), finding.position(finding.span.end));
        let level = finding.severity.to_string().replace("note", "notice");
        let (file, title) = (property(&finding.path(root)), property(&finding.rule));
        format!(
            "::{level} file={file},line={line},col={column},endLine={end_line},title={title}::{}; {}\n",
            data(&finding.message),
            data(&finding.help)
        )
    };
    checked.findings.iter().map(annotation).collect()
}
