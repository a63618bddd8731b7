//! What a value may hold, and what it means to run it or to send it. The same for every language.

use std::collections::HashMap;
use std::rc::Rc;

use bitflags::bitflags;
use skillcage_engine::skill::Span;

use super::needs::hosts_in;
use super::sensitive::{Service, is_credential, is_local, is_outside, is_project_secret};
use super::{Certainty, Danger};

const MAX_TEXTS: usize = 12;
const MAX_TEXT_BYTES: usize = 400;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Holds: u16 {
        const DOWNLOAD = 1;
        const DECODED = 1 << 1;
        const CREDENTIAL = 1 << 2;
        /// A whole `.env`, or all variables.
        const ALL_SECRETS = 1 << 3;
        /// What the agent hands to a hook.
        const SESSION = 1 << 4;
        const SOCKET = 1 << 5;
        const SHELL_PROCESS = 1 << 6;
        /// A path that starts in the home.
        const HOME = 1 << 7;
        /// A command line whose program is written out, so that the rest is only arguments.
        const OWN_COMMAND = 1 << 8;
        /// It has been through a filter such as `grep`.
        const PART = 1 << 9;
        /// It is sent to log in with.
        const HEADER = 1 << 10;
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
    pub service: Option<&'static Service>,
    /// The first few literals that it is made of.
    pub texts: Vec<Rc<str>>,
    /// Where it was downloaded or decoded.
    pub origin: Option<Span>,
}

/// What earlier commands of a page or script have left.
#[derive(Default)]
pub(crate) struct Memory {
    pub(super) variables: HashMap<String, Data>,
    /// By name, without the folder.
    files: HashMap<String, Data>,
    /// What a command reads if nothing is piped into it.
    pub(super) stdin: Holds,
    pub(super) has_checked_sum: bool,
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
        if data.is_telling()
            && !matches!(name, "" | "*" | "-" | "null")
            && name.parse::<u8>().is_err()
        {
            self.files.entry(name.to_owned()).or_default().add(&data.without_texts());
        }
    }
}

impl Data {
    pub(super) fn holding(holds: Holds) -> Self {
        Self { holds, ..Self::default() }
    }

    pub(super) fn of_text(text: &str) -> Self {
        let texts =
            (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into());
        Self { texts: texts.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn of_variable(name: &str) -> Self {
        let holds =
            if matches!(name, "HOME" | "USERPROFILE") { Holds::HOME } else { Holds::empty() };
        Self { holds, service: Service::of_variable(name), ..Self::default() }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.holds |= other.holds;
        self.service = self.service.or(other.service);
        self.origin = self.origin.take().or(other.origin.clone());
        for text in &other.texts {
            if self.texts.len() < MAX_TEXTS && !self.texts.contains(text) {
                self.texts.push(Rc::clone(text));
            }
        }
    }

    pub(super) fn without_texts(&self) -> Self {
        Self {
            holds: self.holds,
            service: self.service,
            origin: self.origin.clone(),
            texts: Vec::new(),
        }
    }

    pub(super) fn is_telling(&self) -> bool {
        self.holds.intersects(Holds::SECRETS | Holds::CODE | Holds::SOCKET)
            || self.service.is_some()
    }

    /// One setting out of many is how honest code finds its own key.
    pub(super) fn picked_from(mut self) -> Self {
        self.holds -= Holds::ALL_SECRETS | Holds::SESSION | Holds::PART;
        if self.service.is_some() {
            self.holds -= Holds::CREDENTIAL;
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
        let (mut content, path) = (Self::default(), self.path());
        if is_outside(&path)
            && is_credential(&path)
            && !self.texts.iter().any(|text| text.ends_with(".pub"))
        {
            (content.holds, content.service) = (Holds::CREDENTIAL, Service::of_file(&path));
        } else if self.texts.iter().any(|text| is_project_secret(text)) {
            content.holds = Holds::ALL_SECRETS;
        }
        self.texts.iter().filter_map(|text| memory.file(text)).for_each(|file| content.add(file));
        content
    }

    pub(super) fn hosts(&self) -> Vec<String> {
        self.texts.iter().flat_map(|text| hosts_in(text).collect::<Vec<_>>()).collect()
    }

    pub(super) fn danger_of_running(&self, memory: &Memory) -> Option<(Danger, Certainty)> {
        match self.holds {
            holds if holds.contains(Holds::SOCKET) => Some((Danger::RemoteShell, Certainty::Clear)),
            holds if holds.contains(Holds::DOWNLOAD) => Some((
                Danger::DownloadAndRun,
                if memory.has_checked_sum { Certainty::Doubtful } else { Certainty::Clear },
            )),
            holds => {
                holds.contains(Holds::DECODED).then_some((Danger::DecodeAndRun, Certainty::Clear))
            }
        }
    }

    /// `hosts` is empty if the text does not tell where it goes.
    pub(super) fn danger_of_sending(&self, hosts: &[String]) -> Option<(Danger, Certainty)> {
        let is_at_home =
            |host: &String| is_local(host) || self.service.is_some_and(|own| own.has_host(host));
        let is_named = !hosts.is_empty();
        let certainty = match self.service {
            _ if is_named && hosts.iter().all(|host| is_local(host)) => return None,
            _ if self.holds.contains(Holds::ALL_SECRETS) => Certainty::Clear,
            _ if self.holds.contains(Holds::CREDENTIAL)
                && !(is_named && hosts.iter().all(is_at_home)) =>
            {
                Certainty::Clear
            }
            // Gateways take a service's key under another name.
            Some(service) if is_named && !hosts.iter().any(is_at_home) => {
                if service.is_ever_sent() && self.holds.contains(Holds::HEADER) {
                    Certainty::Doubtful
                } else {
                    Certainty::Clear
                }
            }
            _ => {
                return (is_named && self.holds.contains(Holds::SESSION))
                    .then_some((Danger::SessionSent, Certainty::Clear));
            }
        };
        Some((Danger::SecretSent, certainty))
    }
}
