//! What the broker knows of the servers that a job has started.

use rustix::io::Errno;
use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

/// The job's TCP servers.
#[derive(Default)]
pub(super) struct JobServers {
    /// The servers, by the port that the job knows and by whether that is one of IPv6.
    pub by_port: HashMap<(u16, bool), Listening>,
    /// The ports that the job has asked for by number.
    pub fixed_ports: HashSet<u16>,
    pub offered_ports: HashSet<u16>,
}

impl JobServers {
    /// Where a connection to this port goes.
    pub(super) fn real_address(&self, port: u16, prefers_ipv6: bool) -> Option<SocketAddr> {
        let found = |is_ipv6| self.by_port.get(&(port, is_ipv6)).map(|server| server.real);
        found(prefers_ipv6).or_else(|| found(!prefers_ipv6))
    }
}

pub(super) struct Listening {
    pub real: SocketAddr,
    /// Present in the brokered view.
    pub disguise: Option<Disguise>,
}

impl Listening {
    /// The kernel lets a socket share an address with any other but one that listens.
    pub(super) fn is_open(&self) -> bool {
        self.disguise.as_ref().is_none_or(|Disguise { reservation, .. }| {
            let _ = set_socket_reuseaddr(reservation, true);
            let is_taken = bound_socket(self.real).is_err();
            let _ = set_socket_reuseaddr(reservation, false);
            is_taken
        })
    }
}

pub(super) struct Disguise {
    /// The address that the job has asked for.
    pub known: SocketAddr,
    /// The text of the socket's link under `/proc`.
    pub socket: PathBuf,
    /// Holds the real port after the job has closed it, so that no other program's server can take its place.
    pub reservation: OwnedFd,
}

pub(super) fn bound_socket(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    set_socket_reuseaddr(&socket, true)?;
    bind(&socket, &address).map(|()| socket)
}
