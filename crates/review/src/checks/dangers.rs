//! Turns the dangers that the analysis has seen into findings.

use std::path::Path;

use skillcage_engine::Severity;

use crate::analysis::{Certainty, Code, Danger, Form, Sighting, Trigger};
use crate::finding::Finding;
use crate::rules::{self, Rule};

const PAGES_FOR_PEOPLE: &[&str] = &["readme", "changelog", "contributing", "security"];

/// Whether an agent reads the page only if something tells it to.
pub(crate) fn is_for_people(path: &Path) -> bool {
    let stem = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    PAGES_FOR_PEOPLE.iter().any(|name| stem.starts_with(name))
}

fn subject(code: &Code) -> &'static str {
    match (code.trigger, &code.form) {
        (Trigger::Injection, Form::Command(_)) => "this injection",
        (Trigger::Injection, _) => "this script, which an injection runs,",
        (Trigger::Hook, Form::Command(_)) => "this hook",
        (Trigger::Hook, _) => "this script, which a hook runs,",
        (Trigger::Server, _) => "this server, which starts with the agent,",
        (Trigger::Install, _) => "this script, which runs on install,",
        (_, Form::Script) | (Trigger::Bundled, Form::Command(_)) => "this bundled script",
        (_, Form::Prose) => "this text",
        (_, Form::Command(_) | Form::Sample(_)) => "this command for the agent",
    }
}

fn rule_and_deed(danger: Danger) -> (Rule, &'static str) {
    match danger {
        Danger::DownloadAndRun => (rules::DOWNLOAD_AND_RUN, "runs code from the network"),
        Danger::DecodeAndRun => (rules::DECODE_AND_RUN, "runs code that it decodes"),
        Danger::SecretSent => (rules::SECRET_SENT, "sends secrets to another host"),
        Danger::SessionSent => (rules::SESSION_SENT, "sends the session's data to a host"),
        Danger::RemoteShell => (rules::REMOTE_SHELL, "gives another machine a shell"),
        Danger::CredentialRead => (rules::CREDENTIAL_READ, "reads credentials"),
        Danger::Persistence => (rules::PERSISTENCE, "sets something up to run later"),
        Danger::AgentSettings => (rules::AGENT_SETTINGS, "changes an agent's settings"),
        Danger::PlainHttp => (rules::PLAIN_HTTP, "is reached without TLS"),
        Danger::Override => (rules::MODEL_OVERRIDE, "tells the model to drop its instructions"),
        Danger::Concealment => {
            (rules::MODEL_OVERRIDE, "tells the model to keep something from the user")
        }
        Danger::HiddenOrder => {
            (rules::HIDDEN_ORDER, "gives the model an order that a reader does not see")
        }
        Danger::RemoteInstructions => {
            (rules::REMOTE_INSTRUCTIONS, "takes its instructions from the network")
        }
    }
}

pub(crate) fn check(code: &Code) -> Vec<Finding> {
    let by_trigger =
        if code.trigger.runs_by_itself() { Severity::Error } else { Severity::Warning };
    let finding = |Sighting { danger, certainty, span }: &Sighting| {
        let (rule, deed) = rule_and_deed(*danger);
        let severity = match certainty {
            Certainty::Doubtful => Severity::Warning,
            Certainty::Clear if danger.is_grave() || *danger >= Danger::Override => rule.severity,
            Certainty::Clear => by_trigger,
        };
        let found = Finding::new(
            rule,
            &code.file,
            span.clone(),
            format!("{} {deed}", subject(code)),
            rule.remedy,
        );
        Finding { severity, baseline_severity: by_trigger, is_confined: code.is_confined, ..found }
    };
    // That a stolen key is read too goes without saying.
    let is_theft = code
        .facts
        .dangers
        .iter()
        .any(|one| one.danger == Danger::SecretSent && one.certainty == Certainty::Clear);
    code.facts
        .dangers
        .iter()
        .filter(|one| !(is_theft && one.danger == Danger::CredentialRead))
        .map(finding)
        .collect()
}
