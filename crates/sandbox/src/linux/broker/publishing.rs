//! Offers a job's server to the caller, which may ask the user whether to open it to this machine.

use std::io;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::Builder;

use super::super::channel;
use super::super::tree::lock;
use super::request::Request;

const MAX_OFFERS: usize = 8;

impl Request<'_> {
    /// `address` is in the job's own network.
    pub(super) fn offer_server(&self, mut address: SocketAddr) -> io::Result<()> {
        let offered = &mut lock(&self.broker.sockets).offered_ports;
        if offered.len() >= MAX_OFFERS || !offered.insert(address.port()) {
            return Ok(());
        } else if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let (near, far) = channel::packet_pair()?;
        let no_host: [&str; 0] = [];
        channel::send(
            &self.broker.gateway,
            &serde_json::to_vec(&(no_host, address.port()))?,
            &[far.as_fd()],
        )?;
        Builder::new().spawn(move || relay(&near, address)).map(drop)
    }
}

fn relay(channel: &OwnedFd, address: SocketAddr) -> io::Result<()> {
    let Some(listener) = channel::receive(channel, &mut [0])?.1.pop() else { return Ok(()) };
    for outer in TcpListener::from(listener).incoming() {
        let (outer, Ok(inner)) = (outer?, TcpStream::connect(address)) else { continue };
        for (mut from, mut to) in [(outer.try_clone()?, inner.try_clone()?), (inner, outer)] {
            Builder::new()
                .spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)))?;
        }
    }
    Ok(())
}
