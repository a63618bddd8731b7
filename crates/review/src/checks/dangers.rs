//! Turns the dangers that the analysis has seen into findings.

use skillcage_engine::Severity;

use crate::analysis::{
    Certainty, Code, Danger, Form, Sighting, Suspicion, Trigger, is_at, is_well_known,
};
use crate::finding::Finding;
use crate::rules::{self, FindingRule};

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

pub(crate) fn rule_and_deed(danger: Danger) -> (FindingRule, &'static str) {
    match danger {
        Danger::DownloadAndRun => (rules::DOWNLOAD_AND_RUN, "runs code from the network"),
        Danger::DecodeAndRun => (rules::DECODE_AND_RUN, "runs code that it decodes"),
        Danger::SecretSent => (rules::SECRET_SENT, "sends secrets to another host"),
        Danger::SessionSent => (rules::SESSION_SENT, "sends the session's data to a host"),
        Danger::ProjectSent | Danger::DataSent => {
            (rules::PROJECT_SENT, "sends the project to a host")
        }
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

/// `trusted` are the policy's places of installers. `None` if there is nothing to report.
pub(crate) fn severity(found: &Suspicion, code: &Code, trusted: &[String]) -> Option<Severity> {
    let (danger, address) = (found.danger, found.address.as_deref());
    let is_page = code.form == Form::Prose
        || (code.form != Form::Script && code.trigger == Trigger::Instruction);
    Some(match found.certainty {
        _ if address.is_some_and(|address| is_at(address, trusted)) => return None,
        Certainty::Doubtful => Severity::Warning,
        // The reader sees such a line, and the agent asks before it runs it.
        _ if is_page && (found.is_installer || danger == Danger::ProjectSent) => Severity::Warning,
        _ if address.is_some_and(is_well_known) => Severity::Warning,
        _ if danger.is_grave() || danger >= Danger::Override => rule_and_deed(danger).0.severity,
        _ => by_trigger(code),
    })
}

fn by_trigger(code: &Code) -> Severity {
    if code.trigger.runs_by_itself() { Severity::Error } else { Severity::Warning }
}

pub(crate) fn check(code: &Code, trusted: &[String]) -> Vec<Finding> {
    let finding = |Sighting { suspicion, span }: &Sighting| {
        let (rule, deed) = rule_and_deed(suspicion.danger);
        let found = Finding::new(
            rule,
            &code.file,
            span.clone(),
            format!("{} {deed}", subject(code)),
            rule.remedy,
        );
        Some(Finding {
            severity: severity(suspicion, code, trusted)?,
            baseline_severity: by_trigger(code),
            is_confined: code.is_confined,
            host: suspicion.host.clone(),
            ..found
        })
    };
    // That a stolen key is read too goes without saying.
    let dangers = code.facts.dangers.iter();
    let is_theft = dangers.clone().any(|one| {
        one.suspicion.danger == Danger::SecretSent
            && (one.suspicion.certainty == Certainty::Clear || !code.trigger.runs_by_itself())
    });
    dangers
        .filter(|one| !(is_theft && one.suspicion.danger == Danger::CredentialRead))
        .filter_map(finding)
        .collect()
}
