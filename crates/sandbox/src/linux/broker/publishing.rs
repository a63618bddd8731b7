//! Carries connections between a job's servers and whoever the caller lets reach them.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::Builder;

use rustix::net::{Shutdown, SocketFlags, accept_with, shutdown};

use super::super::channel;
use super::super::session::GatewayMessage;
use super::super::tree::lock;
use super::request::Request;

const MAX_OFFERS: usize = 64;

impl Request<'_> {
    /// `address` is in the job's own network, if it has one.
    pub(super) fn offer_server(&self, mut address: SocketAddr) -> io::Result<()> {
        let offered = &mut lock(&self.broker.sockets).offered_ports;
        if offered.len() >= MAX_OFFERS || !offered.insert(address.port()) {
            return Ok(());
        } else if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let (near, far) = channel::packet_pair()?;
        let is_private = self.has_own_network();
        self.tell_caller(
            &GatewayMessage::Server { port: address.port(), is_private },
            far.as_fd(),
        )?;
        let take_listeners = move || -> io::Result<()> {
            while let Some(listener) = channel::receive(&near, &mut [0])?.1.pop() {
                Builder::new().spawn(move || relay(&listener, address))?;
            }
            Ok(())
        };
        Builder::new().spawn(take_listeners).map(drop)
    }
}

fn relay(listener: &OwnedFd, address: SocketAddr) -> io::Result<()> {
    loop {
        let outer = accept_with(listener, SocketFlags::CLOEXEC)?;
        if let Ok(inner) = TcpStream::connect(address) {
            inner.set_nodelay(true)?;
            join(outer, inner.into())?;
        }
    }
}

/// Copies between two connected sockets, in both directions, until each has ended.
pub(super) fn join(one: OwnedFd, other: OwnedFd) -> io::Result<()> {
    let (one, other) = (File::from(one), File::from(other));
    for (mut from, mut to) in [(one.try_clone()?, other.try_clone()?), (other, one)] {
        Builder::new().spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            shutdown(&to, Shutdown::Write)
        })?;
    }
    Ok(())
}
