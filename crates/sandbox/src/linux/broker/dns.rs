//! Answers a job's name look-ups without any leaving the machine. A granted name gets a made-up
//! address, by which the broker knows the host when the job connects. Any other is refused.

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::super::channel;
use super::super::context::Sandbox;
use super::super::tree::{JobState, lock};
use skillcage_grants::Denial;

/// 198.18.0.0/15 is set aside for benchmarks, and is routed nowhere.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
pub(super) const HOSTS_FILE: &str = "/etc/hosts";
pub(super) const MAX_QUERY_BYTES: usize = 512;
const MAX_NAMES: usize = 4096;
const MAX_RESOLVERS: usize = 128;
const HEADER_BYTES: u8 = 12;
const TYPE_A: [u8; 2] = [0, 1];
const REFUSED: u8 = 5;

/// The granted names that a job has looked up.
#[derive(Default)]
pub(super) struct Names(Vec<String>);

impl Names {
    fn address_of(&mut self, name: &str) -> Option<Ipv4Addr> {
        let index = self.0.iter().position(|known| known == name).unwrap_or(self.0.len());
        if index == self.0.len() && index < MAX_NAMES {
            self.0.push(name.to_owned());
        }
        let offset = u32::try_from(index).ok().filter(|_| index < MAX_NAMES)?;
        Some(Ipv4Addr::from_bits(FIRST_ADDRESS + offset))
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        self.0.get(address.to_bits().checked_sub(FIRST_ADDRESS)? as usize).cloned()
    }
}

/// Resolvers read this file themselves, and ask no server for the names in it.
pub(super) fn names_in_hosts_file(address: IpAddr) -> Vec<String> {
    let hosts = std::fs::read_to_string(HOSTS_FILE).unwrap_or_default();
    let entries =
        hosts.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    entries
        .filter_map(|mut words| (words.next()?.parse() == Ok(address)).then_some(words))
        .flatten()
        .map(str::to_ascii_lowercase)
        .collect()
}

/// Answers one program's queries.
pub(super) struct Resolver {
    pub sandbox: Arc<Sandbox>,
    pub state: Arc<JobState>,
    pub names: Arc<Mutex<Names>>,
    /// The program that asks.
    pub task: i32,
    pub argv: Vec<String>,
}

impl Resolver {
    /// A socket on which queries are answered until the job closes it.
    pub(super) fn start(self) -> Result<OwnedFd, Errno> {
        if Arc::strong_count(&self.names) > MAX_RESOLVERS {
            return Err(Errno::AGAIN);
        }
        let (near, far) = channel::packet_pair()?;
        let serve = move || {
            let mut query = [0; MAX_QUERY_BYTES];
            while let Ok((length @ 1.., _)) = recv(&far, &mut query, RecvFlags::empty()) {
                let Some(reply) = self.answer(query.split_at(length).0) else { return };
                let _ = send(&far, &reply, SendFlags::NOSIGNAL);
            }
        };
        std::thread::Builder::new().spawn(serve).map(|_| near).map_err(|_| Errno::AGAIN)
    }

    pub(super) fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (name, question) = parse(query)?;
        let address = self
            .sandbox
            .spec
            .hosts
            .may_connect(&name, None)
            .then(|| lock(&self.names).address_of(&name))
            .flatten();
        let mut denials = lock(&self.state.denied);
        // A resolver goes on to try the name with each search domain appended.
        let is_retry = |known: &Denial| matches!(known, Denial::Connect { host, .. } if name.strip_prefix(host).is_some_and(|rest| rest.starts_with('.')));
        if address.is_none()
            && !denials.list.iter().map(|attempt| &attempt.denial).any(is_retry)
            && !name.ends_with(".arpa")
        {
            denials
                .add(Denial::Connect { host: name, port: None }, self.task, || self.argv.clone());
        }
        Some(reply(question, address))
    }

    /// `/etc/hosts`, with each granted name that is known so far.
    pub(super) fn hosts_file(&self) -> String {
        let real = std::fs::read_to_string(HOSTS_FILE).unwrap_or_default();
        let mut names = lock(&self.names);
        let listed: Vec<_> = real
            .lines()
            .flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace())
            .collect();
        for name in self.sandbox.spec.hosts.exact_names().filter(|name| !listed.contains(name)) {
            names.address_of(name);
        }
        let lines = names
            .0
            .iter()
            .zip(FIRST_ADDRESS..)
            .map(|(name, address)| format!("\n{} {name}", Ipv4Addr::from_bits(address)));
        lines.fold(real.clone(), |text, line| text + &line) + "\n"
    }
}

/// The name that is asked for, and the query up to the end of its question (RFC 1035, 4.1).
fn parse(query: &[u8]) -> Option<(String, &[u8])> {
    let mut labels = Vec::new();
    let mut at = usize::from(HEADER_BYTES);
    while let length @ 1.. = usize::from(*query.get(at)?) {
        let label = query.get(at + 1..at + 1 + length)?;
        label
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
            .then_some(())?;
        labels.push(String::from_utf8_lossy(label).to_ascii_lowercase());
        at += 1 + length;
    }
    Some((labels.join("."), query.get(..at + 5)?))
}

fn reply(question: &[u8], address: Option<Ipv4Addr>) -> Vec<u8> {
    let answer =
        address.filter(|_| question.last_chunk::<4>().is_some_and(|end| end.starts_with(&TYPE_A)));
    let mut reply = question.to_vec();
    let status = if address.is_some() { 0 } else { REFUSED };
    // A recursive response with one question and at most one answer.
    let header = [0x81, 0x80 | status, 0, 1, 0, answer.is_some().into(), 0, 0, 0, 0];
    reply.splice(2..usize::from(HEADER_BYTES), header);
    if let Some(address) = answer {
        // The question's name, type A, class IN, valid for a minute, four bytes.
        reply.extend([0xc0, HEADER_BYTES, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
        reply.extend(address.octets());
    }
    reply
}
