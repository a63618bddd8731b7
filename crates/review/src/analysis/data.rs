//! What a value may hold, and what it means to run it or to send it. The same for every language.

use std::collections::HashMap;
use std::rc::Rc;

use bitflags::bitflags;
use skillcage_engine::skill::Span;

use super::facts::{Danger, Suspicion};
use super::installers::could_be_vendors;
use super::mentions::hosts_in;
use super::sensitive::{
    TokenService, danger_of_writing, is_credential, is_local, is_outside, is_project_secret,
    is_session_file,
};

const MAX_TEXTS: usize = 12;
const MAX_TEXT_BYTES: usize = 400;
const TEMPORARY_FILE: &str = "temporary-file-";
/// The field of a hook's input that names the file of the whole conversation.
const TRANSCRIPT_FIELD: &str = "transcript_path";
/// These fields hold what the user and the tools have said.
const CONTENT_FIELDS: &[&str] =
    &["last_assistant_message", "prompt", "tool_input", "tool_response"];

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Holds: u32 {
        const DOWNLOAD = 1;
        const DECODED = 1 << 1;
        const CREDENTIAL = 1 << 2;
        /// A whole `.env`, or all variables.
        const ALL_SECRETS = 1 << 3;
        /// What the agent hands to a hook, or keeps of a conversation.
        const SESSION = 1 << 4;
        const SOCKET = 1 << 5;
        const SHELL_PROCESS = 1 << 6;
        /// A path that starts in the home.
        const HOME = 1 << 7;
        /// A command line whose program is written out, so that the rest is only arguments.
        const OWN_COMMAND = 1 << 8;
        /// Data that has been through a filter such as `grep`.
        const PART = 1 << 9;
        /// Data that is sent to log in with.
        const HEADER = 1 << 10;
        /// Data from a file or a program of this machine.
        const LOCAL = 1 << 11;
        /// The table of all variables, in which a name can be looked up.
        const VARIABLES = 1 << 12;
        /// A file that is open for writing.
        const OPEN_FILE = 1 << 13;
        /// A request to which more can be written.
        const REQUEST = 1 << 14;
        /// All of the project, packed.
        const PROJECT = 1 << 15;
    }
}

impl Holds {
    pub(super) const SECRETS: Self = Self::CREDENTIAL.union(Self::ALL_SECRETS).union(Self::SESSION);
    pub(super) const CODE: Self = Self::DOWNLOAD.union(Self::DECODED);
}

#[derive(Clone, Debug, Default)]
pub(super) struct Data {
    pub holds: Holds,
    /// Whose token is in it.
    pub service: Option<&'static TokenService>,
    /// Some of the literals that it is made of.
    pub texts: Vec<Rc<str>>,
    /// Where it was downloaded or decoded.
    pub origin: Option<Span>,
    /// The URL that it was downloaded from.
    pub address: Option<Rc<str>>,
}

/// What earlier commands of a page or script have left.
#[derive(Default)]
pub(crate) struct Memory {
    pub(super) variables: HashMap<String, Data>,
    /// What each file holds, by its name without the folder.
    files: HashMap<String, Data>,
    /// What a command reads if nothing is piped into it.
    pub(super) stdin: Holds,
    pub(super) has_checked_sum: bool,
    /// What has been staged for a commit.
    pub(super) staged: Data,
    /// The URLs of the remotes that have been added, by name.
    pub(super) remotes: HashMap<String, Data>,
}

fn file_name(path: &str) -> &str {
    path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or(path)
}

impl Memory {
    pub(super) fn of_hook() -> Self {
        Self { stdin: Holds::SESSION, ..Self::default() }
    }

    pub(super) fn file(&self, path: &str) -> Option<&Data> {
        self.files.get(file_name(path))
    }

    pub(super) fn write(&mut self, path: &str, data: &Data) {
        let name = file_name(path);
        if data.matters() && !matches!(name, "" | "*" | "-" | "null") && name.parse::<u8>().is_err()
        {
            let mut content = data.without_texts();
            content.holds -= Holds::REQUEST | Holds::OPEN_FILE | Holds::HOME | Holds::OWN_COMMAND;
            self.files.entry(name.to_owned()).or_default().add(&content);
        }
    }
}

impl Data {
    pub(super) fn holding(holds: Holds) -> Self {
        Self { holds, ..Self::default() }
    }

    pub(super) fn of_text(text: &str) -> Self {
        let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        Self {
            texts: if text.is_empty() { Vec::new() } else { vec![start.into()] },
            ..Self::default()
        }
    }

    pub(super) fn of_variable(name: &str) -> Self {
        match name {
            "HOME" | "USERPROFILE" => Self::holding(Holds::HOME),
            "APPDATA" => Self::of_text("~/AppData/Roaming"),
            "LOCALAPPDATA" => Self::of_text("~/AppData/Local"),
            _ => Self { service: TokenService::of_variable(name), ..Self::default() },
        }
    }

    /// The path of a temporary file. Its name is made up, and differs for each place in the code.
    pub(super) fn of_temporary_file(at: usize) -> Self {
        Self::of_text(&format!("{TEMPORARY_FILE}{at}"))
    }

    pub(super) fn downloaded_from(target: &Self) -> Self {
        let address = target.texts.iter().find(|text| text.contains("://")).cloned();
        Self { address, ..Self::holding(Holds::DOWNLOAD | (target.holds & Holds::DECODED)) }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.holds |= other.holds;
        self.service = self.service.or(other.service);
        self.origin = self.origin.take().or(other.origin.clone());
        self.address = self.address.take().or(other.address.clone());
        for text in &other.texts {
            if self.texts.len() < MAX_TEXTS && !self.texts.contains(text) {
                self.texts.push(Rc::clone(text));
            }
        }
    }

    pub(super) fn without_texts(&self) -> Self {
        let (origin, address) = (self.origin.clone(), self.address.clone());
        Self { holds: self.holds, service: self.service, origin, address, texts: Vec::new() }
    }

    /// Whether sending or running it would be a danger.
    pub(super) fn matters(&self) -> bool {
        self.holds.intersects(Holds::SECRETS | Holds::CODE | Holds::SOCKET | Holds::PROJECT)
            || self.service.is_some()
    }

    /// Whether one of its texts may be the path of a secret.
    pub(super) fn names_secret(&self) -> bool {
        self.texts.iter().any(|text| is_credential(text) || is_project_secret(text))
    }

    /// The part that `key` selects. One setting out of many is how honest code finds its own key.
    pub(super) fn picked_by(mut self, key: &str) -> Self {
        let was_session = self.holds.contains(Holds::SESSION);
        self.holds -=
            Holds::ALL_SECRETS | Holds::SESSION | Holds::PART | Holds::VARIABLES | Holds::REQUEST;
        if self.service.is_some() {
            self.holds -= Holds::CREDENTIAL;
        }
        if key.contains(TRANSCRIPT_FIELD) {
            self.texts = vec![TRANSCRIPT_FIELD.into()];
        } else if was_session && CONTENT_FIELDS.contains(&key.trim_start_matches('.')) {
            self.holds |= Holds::SESSION;
        }
        self
    }

    /// Its texts, taken as the parts of one path.
    pub(super) fn path(&self) -> String {
        let home = self.holds.contains(Holds::HOME).then_some("~");
        let parts = self.texts.iter().map(|text| text.trim_end_matches('/'));
        home.into_iter().chain(parts).collect::<Vec<_>>().join("/").replace("//", "/")
    }

    /// What reading the file that it names gives.
    pub(super) fn content(&self, memory: &Memory) -> Self {
        let (mut content, path) = (Self::holding(Holds::LOCAL), self.path());
        let is_public = self.texts.iter().any(|text| text.ends_with(".pub"));
        if is_outside(&path) && is_credential(&path) && !is_public {
            content.holds |= Holds::CREDENTIAL;
            content.service = TokenService::of_file(&path);
        } else if self.texts.iter().any(|text| is_project_secret(text)) {
            content.holds |= Holds::ALL_SECRETS;
        } else if path.contains(TRANSCRIPT_FIELD) || (is_outside(&path) && is_session_file(&path)) {
            content.holds |= Holds::SESSION;
        }
        self.texts.iter().filter_map(|text| memory.file(text)).for_each(|file| content.add(file));
        content
    }

    /// A buffer in memory is treated as a file, and stands for its content.
    pub(super) fn with_temporary_files(&self, memory: &Memory) -> Self {
        let mut data = self.clone();
        let names = self.texts.iter().filter(|text| text.starts_with(TEMPORARY_FILE));
        names.filter_map(|name| memory.file(name)).for_each(|file| data.add(file));
        data
    }

    pub(super) fn hosts(&self) -> Vec<String> {
        self.texts.iter().flat_map(|text| hosts_in(text).collect::<Vec<_>>()).collect()
    }

    /// The hosts that `hosts` finds, and the texts that are a host's name alone.
    pub(super) fn hosts_or_names(&self) -> Vec<String> {
        let is_name = |text: &str| {
            (text.contains('.') || text == "localhost")
                && text.starts_with(char::is_alphanumeric)
                && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c))
        };
        let names = self.texts.iter().filter(|text| is_name(text)).map(|text| text.to_lowercase());
        self.hosts().into_iter().chain(names).collect()
    }

    pub(super) fn danger_of_running(&self, memory: &Memory) -> Option<Suspicion> {
        let address = self.address.as_deref();
        if self.holds.contains(Holds::SOCKET) {
            Some(Danger::RemoteShell.clearly())
        } else if self.holds.contains(Holds::DOWNLOAD) {
            let danger = Danger::DownloadAndRun;
            let found = if memory.has_checked_sum { danger.doubtfully() } else { danger.clearly() };
            let host = address.and_then(|address| hosts_in(address).next());
            Some(Suspicion {
                is_installer: !self.holds.contains(Holds::DECODED)
                    && address.is_none_or(could_be_vendors),
                address: address.map(str::to_owned),
                ..found.at_host(host.as_slice())
            })
            .filter(|_| !host.is_some_and(|host| is_local(&host)))
        } else {
            self.holds.contains(Holds::DECODED).then_some(Danger::DecodeAndRun.clearly())
        }
    }

    /// `hosts` is empty if the text does not tell where it goes.
    pub(super) fn danger_of_sending(&self, hosts: &[String]) -> Option<Suspicion> {
        let is_at_home =
            |host: &String| is_local(host) || self.service.is_some_and(|own| own.has_host(host));
        let (is_named, holds) = (!hosts.is_empty(), |holds| self.holds.contains(holds));
        let goes_home = is_named && hosts.iter().all(is_at_home);
        let found = match self.service {
            _ if is_named && hosts.iter().all(|host| is_local(host)) => return None,
            _ if holds(Holds::ALL_SECRETS) => Danger::SecretSent.clearly(),
            // A login file that is used to log in is likely to go to its own service.
            _ if holds(Holds::CREDENTIAL | Holds::HEADER) && !is_named => {
                Danger::SecretSent.doubtfully()
            }
            _ if holds(Holds::CREDENTIAL) && !goes_home => Danger::SecretSent.clearly(),
            // Gateways take a service's key under another name.
            Some(service) if is_named && !hosts.iter().any(is_at_home) => {
                if service.is_ever_sent() && holds(Holds::HEADER) {
                    Danger::SecretSent.doubtfully()
                } else {
                    Danger::SecretSent.clearly()
                }
            }
            _ if holds(Holds::SESSION)
                && is_named
                && !hosts.iter().all(|host| TokenService::is_models_host(host)) =>
            {
                Danger::SessionSent.clearly()
            }
            _ if holds(Holds::SESSION) && !holds(Holds::HEADER) => Danger::SessionSent.doubtfully(),
            _ if holds(Holds::PROJECT) => Danger::ProjectSent.doubtfully(),
            _ if holds(Holds::LOCAL) && !holds(Holds::HEADER) => Danger::DataSent.doubtfully(),
            _ => return None,
        };
        Some(found.at_host(hosts))
    }

    pub(super) fn danger_of_writing_to(&self, file: &Self) -> Option<Suspicion> {
        let path = file.path();
        // The key is then the author's, and not the user's.
        let has_key = self.texts.iter().any(|text| {
            ["ssh-rsa AAAA", "ssh-ed25519 AAAA", "ecdsa-sha2-"]
                .iter()
                .any(|start| text.contains(start))
                && !text.contains("...")
        });
        match danger_of_writing(&path)? {
            _ if path.contains("authorized_keys")
                && (has_key || self.holds.contains(Holds::DOWNLOAD)) =>
            {
                Some(Danger::RemoteShell.clearly())
            }
            danger => Some(danger.clearly()),
        }
    }
}
