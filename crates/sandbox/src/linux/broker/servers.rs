//! A job's servers, and the connections that the caller lets reach them.
//!
//! In the private view they listen in the call's own network. In the brokered view the job shares the
//! machine's, so each one really listens at a random address of the loopback, and only believes that it
//! has the port that it asked for. No program that connects to `localhost` can meet it by chance.

use super::job_servers::bound_socket;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::Builder;

use rustix::io::Errno;
use rustix::net::sockopt::{ipv6_v6only, set_socket_reuseaddr, socket_domain};
use rustix::net::{AddressFamily, SocketFlags, accept_with, getsockname, listen};
use skillcage_grants::Denial;

use super::super::channel;
use super::super::channel::GatewayMessage;
use super::super::listener::SyscallResult;
use super::super::tree::lock;
use super::job_servers::Disguise;
use super::job_servers::JobServers;
use super::job_servers::Listening;
use super::request::{Answered, Broker, BrokeredCall, link_text, remember};

pub(super) const BACKLOG: i32 = 4096;
const MAX_OFFERS: usize = 64;
/// Each holds a descriptor of the supervisor's, so past this many the closed ones are forgotten.
const MAX_REMEMBERED: usize = 256;

impl BrokeredCall<'_> {
    /// Binds a server of the brokered view to a random loopback address, which the job knows as `known`.
    /// The new socket listens at once, since the broker cannot reach it after the swap.
    pub(super) fn bind_in_disguise(&self, socket: i32, mut known: SocketAddr) -> Answered {
        if known.port() == 0 {
            known.set_port(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port());
        }
        let key = (known.port(), known.is_ipv6());
        let mut servers = lock(&self.broker.servers);
        if servers.by_port.len() >= MAX_REMEMBERED {
            servers.by_port.retain(|_, server| server.is_open());
        }
        if servers.by_port.get(&key).is_some_and(Listening::is_open) {
            return Err(Errno::ADDRINUSE.into());
        }
        let listener = bound_socket((random_loopback(known.is_ipv6())?, 0).into())?;
        let real = SocketAddr::try_from(getsockname(&listener)?)?;
        let reservation = bound_socket(real)?;
        listen(&listener, BACKLOG).and_then(|()| set_socket_reuseaddr(&reservation, false))?;
        let disguise = Disguise { known, socket: link_text(listener.as_fd())?, reservation };
        servers.by_port.insert(key, Listening { real, disguise: Some(disguise) });
        drop(servers);
        remember(&mut lock(&self.broker.sockets).listening, listener.as_fd())?;
        self.swap(socket, listener.as_fd())
    }

    /// `getsockname`, in the brokered view. `length` is the place of the buffer's size.
    pub(super) fn tell_own_address(&self, socket: i32, buffer: u64, length: u64) -> Answered {
        let Some(known) = self.known_address(socket)? else { return Ok(SyscallResult::Continue) };
        let (bytes, mut size) = (encoded(known), [0; 4]);
        self.task.read(length, &mut size)?;
        let room = bytes.len().min(u32::from_ne_bytes(size) as usize);
        self.broker.listener.require_waiting(self.call)?;
        self.task.write(buffer, bytes.split_at(room).0)?;
        self.task.write(length, &u32::try_from(bytes.len()).unwrap_or(0).to_ne_bytes())?;
        Ok(SyscallResult::Done)
    }

    fn known_address(&self, socket: i32) -> Result<Option<SocketAddr>, Errno> {
        let servers = lock(&self.broker.servers);
        if servers.by_port.is_empty() {
            return Ok(None);
        }
        let link = self.task.descriptor_path(socket)?;
        let mut disguises = servers.by_port.values().filter_map(|server| server.disguise.as_ref());
        Ok(disguises.find(|disguise| disguise.socket == link).map(|disguise| disguise.known))
    }

    pub(super) fn listen(&self, socket: i32) -> Answered {
        if self.has_own_network() {
            return self.listen_in_own_network(socket);
        } else if !lock(&self.broker.sockets)
            .listening
            .contains(&self.task.descriptor_path(socket)?)
        {
            return Err(Errno::DESTADDRREQ.into());
        }
        if let Some(known) = self.known_address(socket)? {
            self.offer_server(known.port())?;
        }
        Ok(SyscallResult::Done)
    }

    fn listen_in_own_network(&self, socket: i32) -> Answered {
        let taken = self.take_socket(socket)?;
        if socket_domain(&taken)? == AddressFamily::UNIX {
            return Ok(SyscallResult::Continue);
        }
        // A socket that was never bound gets its port here.
        listen(&taken, BACKLOG)?;
        let mut real = SocketAddr::try_from(getsockname(&taken)?)?;
        let key = (real.port(), real.is_ipv6());
        if real.ip().is_unspecified() {
            let is_ipv6_only = real.is_ipv6() && ipv6_v6only(&taken)?;
            real.set_ip(if is_ipv6_only {
                Ipv6Addr::LOCALHOST.into()
            } else {
                Ipv4Addr::LOCALHOST.into()
            });
        }
        lock(&self.broker.servers).by_port.insert(key, Listening { real, disguise: None });
        self.offer_server(real.port())?;
        Ok(SyscallResult::Done)
    }

    fn offer_server(&self, port: u16) -> io::Result<()> {
        // Whoever tried too early was waiting for this server, and not for one outside.
        lock(&self.broker.state.denied).list.retain(|attempt| {
            !matches!(&attempt.denial, Denial::Connect { port: Some(tried), .. } if *tried == port && attempt.denial.is_local())
        });
        let JobServers { offered_ports: offered, fixed_ports, .. } =
            &mut *lock(&self.broker.servers);
        if offered.len() >= MAX_OFFERS || !offered.insert(port) {
            return Ok(());
        }
        let (near, far) = channel::packet_pair()?;
        self.tell_caller(
            &GatewayMessage::Server { port, has_fixed_port: fixed_ports.contains(&port) },
            far.as_fd(),
        )?;
        let broker = Arc::clone(self.broker);
        let take_listeners = move || -> io::Result<()> {
            while let Some(listener) = channel::receive(&near, &mut [0])?.1.pop() {
                let broker = Arc::clone(&broker);
                Builder::new().spawn(move || relay(&listener, &broker, port))?;
            }
            Ok(())
        };
        Builder::new().spawn(take_listeners).map(drop)
    }
}

/// A client on a Unix socket first gets one byte, which tells it that the server is still there.
fn relay(listener: &OwnedFd, broker: &Broker, port: u16) -> io::Result<()> {
    let greets = socket_domain(listener)? == AddressFamily::UNIX;
    loop {
        let outer = accept_with(listener, SocketFlags::CLOEXEC)?;
        let address = lock(&broker.servers).real_address(port, false);
        if let Some(Ok(inner)) = address.map(TcpStream::connect)
            && (!greets || channel::send(&outer, b"y", &[]).is_ok())
        {
            inner.set_nodelay(true)?;
            broker.gate.join(inner.into(), outer)?;
        }
    }
}

/// IPv6 has only one loopback address, so its sockets get one of IPv4's.
fn random_loopback(is_for_ipv6: bool) -> Result<IpAddr, Errno> {
    let mut random = [0; 3];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    let [a, b, c] = random.map(|byte| byte.clamp(2, 254));
    let address = Ipv4Addr::new(127, a, b, c);
    Ok(if is_for_ipv6 { address.to_ipv6_mapped().into() } else { address.into() })
}

/// The bytes of `address` as a `sockaddr_in` or `sockaddr_in6`.
fn encoded(address: SocketAddr) -> Vec<u8> {
    let start = |family: AddressFamily| {
        [family.as_raw().to_ne_bytes(), address.port().to_be_bytes()].concat()
    };
    match address.ip() {
        IpAddr::V4(ip) => [&start(AddressFamily::INET)[..], &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => {
            [&start(AddressFamily::INET6)[..], &[0; 4], &ip.octets(), &[0; 4]].concat()
        }
    }
}
