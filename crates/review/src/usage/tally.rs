//! Adds records up by skill. Memory grows with what differs, up to fixed bounds, and not with their number.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;
use skillcage_engine::Need;
use skillcage_engine::base::{InputError, Location};

use super::logs::{LoggedRecord, each_line, files_in};
use crate::analysis::sensitive::{
    TokenService, danger_of_writing, is_credential, is_local, is_session_file,
};

const MAX_VERSIONS: usize = 20_000;
const MAX_ITEMS: usize = 2000;
/// The most bytes that all lists keep together.
const MAX_KEPT_BYTES: usize = 32 << 20;
const MAX_ITEM_BYTES: usize = 1000;
/// What the map spends on an item besides its text.
const ITEM_OVERHEAD_BYTES: usize = 80;

/// A kind of thing that a policy's `allow` lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum GrantList {
    Commands,
    Read,
    Write,
    Download,
    Network,
    Env,
    Grants,
}

/// Texts, each with the number of records that have it.
pub(super) type Counts = BTreeMap<String, u64>;

/// Whose the records are. Everyday commands come last.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// One version of a skill or plugin. The digest is empty if it is not known.
    Version {
        name: String,
        digest: String,
    },
    Everyday,
}

/// All that the logs say about one [`Key`].
#[derive(Debug, Default, Serialize)]
pub(super) struct Tally {
    pub calls: u64,
    pub refused: u64,
    pub machines: Counts,
    pub users: Counts,
    pub agents: Counts,
    pub lacks_approval: bool,
    pub wanted: BTreeMap<GrantList, Counts>,
    pub seconds: Option<f64>,
    pub refusals: Counts,
    pub credentials: Counts,
    pub guarded_writes: Counts,
    pub hosts: Counts,
    /// What looks like theft, in words.
    pub suspicions: Counts,
    /// By conversation, a credential that an everyday command has read without going to any host.
    #[serde(skip)]
    unused_credentials: BTreeMap<String, String>,
}

/// The sum of some logs.
#[derive(Debug, Default)]
pub struct Usage {
    pub(super) tallies: BTreeMap<Key, Tally>,
    pub(super) machines: Counts,
    pub(super) reporting_machines: Counts,
    pub(super) records: u64,
    pub(super) unconfined: u64,
    pub(super) period: Option<(String, String)>,
    room: Room,
    /// The first line that is no record, and the number of such lines.
    pub damaged: Option<(Location, u64)>,
    /// The logs within a folder that could not be read.
    pub unreadable: Vec<InputError>,
}

#[derive(Debug, Default)]
struct Room {
    used_bytes: usize,
    has_left_out: bool,
}

impl Room {
    fn count(&mut self, counts: &mut Counts, item: &str) {
        if let Some(count) = counts.get_mut(item) {
            *count += 1;
        } else if counts.len() >= MAX_ITEMS
            || item.len() > MAX_ITEM_BYTES
            || self.used_bytes > MAX_KEPT_BYTES
        {
            self.has_left_out = true;
        } else if !item.is_empty() {
            self.used_bytes += item.len() + ITEM_OVERHEAD_BYTES;
            counts.insert(item.to_owned(), 1);
        }
    }

    fn count_all<'a>(&mut self, counts: &mut Counts, items: impl IntoIterator<Item = &'a String>) {
        items.into_iter().for_each(|item| self.count(counts, item));
    }
}

impl Usage {
    /// Reads the logs at or below `paths`. `since` is a time as the log writes it.
    pub fn read(paths: &[PathBuf], since: &str) -> Result<Self, InputError> {
        let mut usage = Self::default();
        for file in files_in(paths)? {
            match each_line(&file, |line| usage.add(line, since).is_ok()) {
                Ok((Some(first), count)) => usage.damaged.get_or_insert((first, 0)).1 += count,
                Ok((None, _)) => {}
                Err(error) if paths.contains(&file) => return Err(error),
                Err(error) => usage.unreadable.push(error),
            }
        }
        let versions = usage.tallies.iter_mut().filter(|(key, _)| **key != Key::Everyday);
        versions.for_each(|(_, tally)| tally.suspect_across_calls());
        Ok(usage)
    }

    /// Whether a bound was reached, so that some lists are not complete.
    pub fn is_partial(&self) -> bool {
        self.room.has_left_out
    }

    fn add(&mut self, line: &[u8], since: &str) -> serde_json::Result<()> {
        let record: LoggedRecord<'_> = serde_json::from_slice(line)?;
        if record.trial || *record.time < *since {
            return Ok(());
        }
        self.records += 1;
        self.room.count(&mut self.machines, &record.machine);
        if record.enforced == Some(false) {
            self.room.count(&mut self.reporting_machines, &record.machine);
        }
        let (first, last) =
            self.period.get_or_insert_with(|| (record.time.to_string(), String::new()));
        if *record.time < **first {
            record.time.as_ref().clone_into(first);
        }
        if *record.time > **last {
            record.time.as_ref().clone_into(last);
        }
        let need: Option<Need> = match &*record.event {
            "need" => Some(serde_json::from_slice(line)?),
            "decision" => None,
            other => {
                self.unconfined += u64::from(other == "unconfined");
                return Ok(());
            }
        };
        let key = key_of(&record);
        let is_oversized = matches!(&key, Key::Version { name, digest } if name.len() + digest.len() > MAX_ITEM_BYTES);
        if is_oversized || (self.tallies.len() >= MAX_VERSIONS && !self.tallies.contains_key(&key))
        {
            self.room.has_left_out = true;
            return Ok(());
        }
        let (tally, room) = (self.tallies.entry(key).or_default(), &mut self.room);
        room.count(&mut tally.machines, &record.machine);
        room.count(&mut tally.users, &record.user);
        room.count(&mut tally.agents, record.agent.as_deref().unwrap_or_default());
        match need {
            Some(need) => tally.add_need(need, &record, room),
            None => {
                tally.calls += 1;
                tally.refused += u64::from(record.decision == "refused");
            }
        }
        Ok(())
    }
}

fn key_of(record: &LoggedRecord<'_>) -> Key {
    if record.everyday {
        return Key::Everyday;
    }
    let name = if record.bundle.is_empty() { &record.skill } else { &record.bundle };
    let digest = record.digest.as_deref().filter(|_| record.digest_covers != "file");
    Key::Version { name: name.to_string(), digest: digest.unwrap_or_default().to_owned() }
}

/// The hosts that have no business with this credential.
fn strangers<'a>(credential: &str, hosts: impl Iterator<Item = &'a String>) -> Vec<&'a str> {
    let is_its_own = |host: &str| {
        let variable = credential.strip_prefix('$').and_then(TokenService::of_variable);
        variable.or(TokenService::of_file(credential)).is_some_and(|service| service.has_host(host))
    };
    hosts.map(String::as_str).filter(|host| !is_local(host) && !is_its_own(host)).collect()
}

/// The sandbox knows fewer credentials by name than a review does.
fn add_wanted_credentials(need: &mut Need) {
    let files =
        need.wanted.read.extract_if(.., |path| is_credential(path) || is_session_file(path));
    need.credentials.extend(files);
    let variables =
        need.wanted.env.extract_if(.., |name| TokenService::of_variable(name).is_some());
    need.credentials.extend(variables.map(|name| format!("${name}")));
}

impl Tally {
    /// One everyday command can put a credential aside, and a later one send it.
    fn suspect_within_conversation(
        &mut self,
        need: &Need,
        record: &LoggedRecord<'_>,
    ) -> Option<String> {
        let conversation = record.conversation.as_deref().filter(|_| record.everyday)?;
        if let Some(credential) = need.credentials.first()
            && need.hosts.is_empty()
            && self.unused_credentials.len() < MAX_VERSIONS
            && conversation.len() + credential.len() < MAX_ITEM_BYTES
        {
            self.unused_credentials.insert(conversation.to_owned(), credential.clone());
        }
        let credential = self.unused_credentials.get(conversation)?;
        let host = *strangers(credential, need.wanted.network.iter()).first()?;
        Some(format!("went to {host} after another had read {credential}"))
    }

    fn add_need(&mut self, mut need: Need, record: &LoggedRecord<'_>, room: &mut Room) {
        add_wanted_credentials(&mut need);
        let mut suspicions = BTreeSet::from_iter(self.suspect_within_conversation(&need, record));
        for credential in &need.credentials {
            let hosts = strangers(credential, need.hosts.iter());
            if !hosts.is_empty() {
                suspicions.insert(format!("read {credential} and went to {}", hosts.join(", ")));
            }
        }
        let persists = need.guarded_writes.iter().filter(|path| danger_of_writing(path).is_some());
        suspicions.extend(persists.map(|path| format!("wrote {path}, which acts later by itself")));
        for suspicion in &suspicions {
            let text = if record.everyday {
                &format!("under {}, a command {suspicion}", record.skill)
            } else {
                suspicion
            };
            // A flood of other items must not hide this one.
            let text = &text[..text.floor_char_boundary(MAX_ITEM_BYTES)];
            if self.suspicions.is_empty() {
                self.suspicions.insert(text.to_owned(), 0);
            }
            room.count(&mut self.suspicions, text);
        }
        self.lacks_approval |= need.approval;
        room.count_all(&mut self.refusals, &need.refusals);
        room.count_all(&mut self.credentials, &need.credentials);
        room.count_all(&mut self.guarded_writes, &need.guarded_writes);
        room.count_all(&mut self.hosts, &need.hosts);
        // Everyday commands are many people's work, so only the call itself is held against them.
        if record.everyday && !suspicions.is_empty() {
            return;
        }
        let wanted = &need.wanted;
        let lists = [
            (GrantList::Commands, &wanted.commands),
            (GrantList::Read, &wanted.read),
            (GrantList::Write, &wanted.write),
            (GrantList::Download, &wanted.download),
            (GrantList::Network, &wanted.network),
            (GrantList::Env, &wanted.env),
            (GrantList::Grants, &wanted.grants),
        ];
        for (list, items) in lists.into_iter().filter(|(_, items)| !items.is_empty()) {
            room.count_all(self.wanted.entry(list).or_default(), items);
        }
        if wanted.seconds > self.seconds {
            self.seconds = wanted.seconds;
        }
    }

    /// A skill can read in one call, and send in another.
    fn suspect_across_calls(&mut self) {
        let sent = self.credentials.keys().find_map(|credential| {
            let host = *strangers(credential, self.hosts.keys()).first()?;
            Some(format!("read {credential} in one call and went to {host} in another"))
        });
        if let Some(suspicion) = sent.filter(|_| self.suspicions.is_empty()) {
            self.suspicions.insert(suspicion, 1);
        }
    }
}
