//! Findings as SARIF 2.1.0, with what GitHub's code scanning requires.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use skillcage_engine::Severity;

use crate::check::Checked;
use crate::finding::Finding;
use crate::rules::{self, FindingRule};

const ESCAPED_IN_URI: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const OWN_RULE: &str = "A finding of one of the policy's validators or patterns.";

fn rule(name: &str, rule: &FindingRule) -> Value {
    let is_security = rule.sandbox.is_some() || rule.name == rules::SECRET.name;
    let properties = match (is_security, rule.severity) {
        (true, Severity::Error) => {
            json!({"tags": ["security"], "security-severity": "8.0", "precision": "high"})
        }
        (true, _) => {
            json!({"tags": ["security"], "security-severity": "5.0", "precision": "medium"})
        }
        (false, severity) => {
            json!({"tags": ["correctness"], "problem.severity": severity.to_string().replace("note", "recommendation")})
        }
    };
    json!({
        "id": name,
        "name": name.split(['-', '/']).map(|word| word.char_indices().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c }).collect::<String>()).collect::<String>(),
        "shortDescription": {"text": plain(rule.summary.split_inclusive(". ").next().unwrap_or_default().trim_end())},
        "fullDescription": {"text": plain(rule.summary)},
        "help": {"text": plain(&format!("To mend it: {}.", rule.remedy))},
        "defaultConfiguration": {"level": rule.severity},
        "properties": properties,
    })
}

/// In a message, brackets would make a link and braces a placeholder.
fn plain(text: &str) -> String {
    text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}")
}

/// Accepted findings are left out, since GitHub ignores SARIF's own suppressions.
pub fn sarif(checked: &Checked, root: &Path) -> Value {
    let mut repeats: HashMap<String, usize> = HashMap::new();
    let result = |finding: &Finding| {
        let ((line, column), (end_line, end_column)) =
            (finding.position(finding.span.start), finding.position(finding.span.end));
        let (fingerprint, path) = (finding.fingerprint(root), finding.path(root));
        let number =
            *repeats.entry(fingerprint.clone()).and_modify(|count| *count += 1).or_insert(1);
        let scheme = if path.starts_with('/') { "file://" } else { "" };
        json!({
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": plain(&format!("{}; {}", finding.message, finding.help))},
            "partialFingerprints": {"skillcage/v1": fingerprint, "primaryLocationLineHash": format!("{}:{number}", &fingerprint[..16])},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": format!("{scheme}{}", utf8_percent_encode(&path, ESCAPED_IN_URI))},
                "region": {"startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column},
            }}],
        })
    };
    let own = checked.findings.iter().filter(|finding| rules::named(&finding.rule).is_none());
    let own: BTreeMap<_, _> = own
        .map(|finding| {
            (
                &finding.rule,
                FindingRule {
                    severity: finding.severity,
                    summary: OWN_RULE,
                    ..rules::DENIED_BY_POLICY
                },
            )
        })
        .collect();
    let rules: Vec<_> = rules::ALL
        .iter()
        .map(|one| rule(one.name, one))
        .chain(own.iter().map(|(name, one)| rule(name, one)))
        .collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "skillcage", "version": env!("CARGO_PKG_VERSION"), "semanticVersion": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": checked.findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}
