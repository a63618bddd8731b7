//! Findings for machines: JSON, SARIF 2.1.0 and GitHub's workflow commands.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};
use skillcage_engine::{Severity, printable};

use crate::check::Checked;
use crate::finding::Finding;
use crate::rules;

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
}

impl ShownFinding {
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
        }
    }
}

/// Accepted findings are left out, since GitHub ignores SARIF's own suppressions.
pub fn sarif(checked: &Checked, root: &Path) -> Value {
    let rule = |name: &str| {
        let summary = rules::ALL
            .iter()
            .find(|rule| rule.name == name)
            .map_or("A finding of one of the policy's validators.", |rule| rule.summary);
        json!({"id": name, "shortDescription": {"text": summary}})
    };
    let result = |finding: &Finding| {
        let ((line, column), (end_line, end_column)) =
            (finding.position(finding.span.start), finding.position(finding.span.end));
        // In a SARIF message, brackets would make a link.
        let text = format!("{}; {}", finding.message, finding.help)
            .replace('[', "\\[")
            .replace(']', "\\]");
        json!({
            "ruleId": finding.rule, "level": finding.severity, "message": {"text": text},
            "partialFingerprints": {"skillcage/v1": finding.fingerprint(root)},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": uri(&finding.path(root))},
                "region": {"startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column},
            }}],
        })
    };
    let used: BTreeSet<_> = checked.findings.iter().map(|finding| finding.rule.as_str()).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "skillcage", "version": env!("CARGO_PKG_VERSION"), "rules": used.into_iter().map(rule).collect::<Vec<_>>()}},
            "columnKind": "unicodeCodePoints",
            "results": checked.findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

fn uri(path: &str) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    [if path.starts_with('/') { "file://" } else { "" }.to_owned()]
        .into_iter()
        .chain(path.bytes().map(encode))
        .collect()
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
