//! Answers a job's name look-ups without any leaving the machine. A granted name gets a made-up
//! address, by which the broker knows the host when the job connects. Any other is refused.

use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::super::channel;
use super::super::context::Sandbox;
use super::super::names::Names;
use super::super::tree::{JobState, lock};
use skillcage_grants::Denial;

pub(super) const MAX_QUERY_BYTES: usize = 512;
const MAX_RESOLVERS: usize = 128;
const HEADER_BYTES: u8 = 12;
const TYPE_A: [u8; 2] = [0, 1];
const REFUSED: u8 = 5;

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
            .then(|| lock(&self.names).learn(&name))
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
