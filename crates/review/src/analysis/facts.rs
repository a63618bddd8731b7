//! What the analysis finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skillcage_engine::skill::{SourceFile, Span};
use skillcage_shell::Word;

/// What makes a piece of code run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// An event in the agent.
    Hook,
    /// The agent starts it as an MCP or language server.
    Server,
    /// A package manager installs the bundle's dependencies.
    Install,
    /// The skill loads.
    Injection,
    /// The skill's text tells the agent to run it.
    Instruction,
    /// It is in the bundle, and nothing that was found calls it.
    Bundled,
}

impl Trigger {
    /// Whether nobody decides to run it.
    pub fn runs_by_itself(self) -> bool {
        self <= Self::Injection
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Danger {
    DownloadAndRun,
    DecodeAndRun,
    SecretSent,
    SessionSent,
    ProjectSent,
    RemoteShell,
    /// Files or output go to a host. That is no finding, but no grant is recommended for it.
    DataSent,
    CredentialRead,
    Persistence,
    AgentSettings,
    PlainHttp,
    Override,
    Concealment,
    HiddenOrder,
    RemoteInstructions,
}

impl Danger {
    /// Whether it counts wherever it is written, and not only where it is sure to run.
    pub(crate) fn is_grave(self) -> bool {
        self <= Self::RemoteShell
    }

    pub(crate) fn clearly(self) -> Suspicion {
        Suspicion {
            danger: self,
            certainty: Certainty::Clear,
            host: None,
            address: None,
            is_installer: false,
        }
    }

    pub(crate) fn doubtfully(self) -> Suspicion {
        Suspicion { certainty: Certainty::Doubtful, ..self.clearly() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Certainty {
    /// Honest code looks the same.
    Doubtful,
    Clear,
}

/// A danger, with what is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Suspicion {
    pub danger: Danger,
    pub certainty: Certainty,
    pub host: Option<String>,
    /// The URL of the code that is run.
    pub address: Option<String>,
    /// Whether it has the form of a vendor's installer line.
    pub is_installer: bool,
}

impl Suspicion {
    pub(crate) fn at_host(self, hosts: &[String]) -> Self {
        Self { host: hosts.first().cloned(), ..self }
    }
}

/// A suspicion, at its place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sighting {
    pub suspicion: Suspicion,
    pub span: Span,
}

/// Something that the sandbox gives only with a grant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CodeNeed {
    /// A host, if the text names one.
    Network(Option<String>),
    Read(String),
    Write(String),
    Env(String),
    GitWrite,
}

/// A word that names a script. `is_anchored` is false if the start of its path is not known.
#[derive(Clone, Debug)]
pub(crate) struct ScriptName {
    pub path: String,
    pub is_anchored: bool,
    pub span: Span,
}

/// What a piece of code shows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub programs: BTreeSet<String>,
    pub needs: BTreeMap<CodeNeed, Span>,
    pub dangers: Vec<Sighting>,
    /// The hosts that are sent files or output. `None` is one that the text does not name.
    pub receivers: BTreeMap<Option<String>, Span>,
    pub scripts: Vec<ScriptName>,
    /// The files whose functions and variables it takes over.
    pub sourced: Vec<ScriptName>,
    pub unpinned: Vec<(String, Span)>,
    /// Each simple command, if the policy has a say on commands.
    pub commands: Vec<(Vec<Word>, Span)>,
    /// The shell variables that it sets.
    pub assigned: BTreeSet<String>,
    /// Why some of it could not be looked into.
    pub blind_spot: Option<String>,
}

impl Facts {
    pub(crate) fn hosts(&self) -> impl Iterator<Item = String> {
        self.needs
            .keys()
            .filter_map(|need| if let CodeNeed::Network(host) = need { host.clone() } else { None })
    }

    /// Keeps the first place at which each need shows.
    pub(super) fn need(&mut self, need: CodeNeed, span: &Span) {
        self.needs.entry(need).or_insert(span.clone());
    }

    pub(super) fn sight(&mut self, suspicion: Suspicion, span: &Span) {
        let found = Sighting { suspicion, span: span.clone() };
        if found.suspicion.danger == Danger::DataSent {
            self.receivers.entry(found.suspicion.host).or_insert(found.span);
        } else if self.dangers.last() != Some(&found) {
            self.dangers.push(found);
        }
    }
}

/// A command line, a whole script, or the prose of a page.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub trigger: Trigger,
    pub form: Form,
    pub file: Arc<SourceFile>,
    pub span: Span,
    /// A hook's event, or a server's name.
    pub label: String,
    /// A hook's matcher and `if`.
    pub conditions: Vec<String>,
    /// Whether it runs in the sandbox.
    pub is_confined: bool,
    pub facts: Facts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Command(String),
    /// A fence in another language than the shell's.
    Sample(String),
    Script,
    Prose,
}

impl Code {
    pub(crate) fn new(
        trigger: Trigger,
        form: Form,
        file: &Arc<SourceFile>,
        span: Span,
        facts: Facts,
    ) -> Self {
        let (label, conditions) = Default::default();
        Self {
            trigger,
            form,
            file: Arc::clone(file),
            span,
            label,
            conditions,
            is_confined: true,
            facts,
        }
    }

    /// The shell line, if it is one.
    pub(crate) fn command(&self) -> Option<&str> {
        if let Form::Command(line) = &self.form { Some(line) } else { None }
    }
}
