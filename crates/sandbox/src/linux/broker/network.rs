//! Internet sockets. A job may make a TCP socket, but never connects, binds or listens itself:
//! the broker swaps in a socket of its own making.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use skillcage_files::FileRefusal;
use skillcage_grants::Denial;

use super::super::channel::GatewayMessage;
use super::super::listener::SyscallResult;
use super::super::names::names_in_hosts_file;
use super::super::syscall::AddressArgument;
use super::super::tree::lock;
use super::dns;
use super::request::{Answered, Broker, BrokeredCall, remember};
use crate::job::{Wish, is_listening};

const TYPE_MASK: i32 = 0xf;
const DNS_PORT: u16 = 53;
const MAX_BOUND_DECOYS: usize = 64;
const MAX_ALIASES: usize = 200;

enum Address {
    Internet(SocketAddr),
    Unix(PathBuf),
    Other,
}

impl BrokeredCall<'_> {
    pub(super) fn socket(&self, family: i32, kind: i32, protocol: i32) -> Answered {
        match (family, kind & TYPE_MASK, protocol) {
            (libc::AF_UNIX, _, _) => self.socket_pair(family, kind),
            // They reach only the call's own loopback and interfaces.
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP)
            | (libc::AF_NETLINK, _, libc::NETLINK_ROUTE)
                if self.has_own_network() =>
            {
                Ok(SyscallResult::Continue)
            }
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {
                Ok(SyscallResult::Continue)
            }
            // A real one could send anywhere. The decoy lets a resolver get as far as naming its host.
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                let flags =
                    SocketFlags::from_bits_retain((kind & libc::SOCK_NONBLOCK).cast_unsigned())
                        | SocketFlags::CLOEXEC;
                let file = socket_with(
                    if family == libc::AF_INET {
                        AddressFamily::INET
                    } else {
                        AddressFamily::INET6
                    },
                    SocketType::STREAM,
                    flags,
                    None,
                )?;
                remember(&mut lock(&self.broker.sockets).decoys, file.as_fd())?;
                Ok(SyscallResult::Descriptor {
                    file,
                    open_flags: OFlags::from_bits_retain(kind.cast_unsigned()),
                })
            }
            (libc::AF_INET | libc::AF_INET6 | libc::AF_PACKET, _, _) => {
                Err(FileRefusal::Denied(Denial::Udp { address: "a raw socket".into() }))
            }
            // ZeroMQ and others carry on without the list of interfaces only after this error.
            (libc::AF_NETLINK, _, _) => Err(Errno::OPNOTSUPP.into()),
            _ => Err(Errno::AFNOSUPPORT.into()),
        }
    }

    /// A datagram socket, even of a pair, can send to any named socket.
    pub(super) fn socket_pair(&self, family: i32, kind: i32) -> Answered {
        match (family, kind & TYPE_MASK) {
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET) => {
                Ok(SyscallResult::Continue)
            }
            _ => Err(Errno::ACCESS.into()),
        }
    }

    pub(super) fn connect(&self, socket: i32, address: AddressArgument) -> Answered {
        match self.read_address(address)? {
            Address::Unix(path) => self.connect_unix(socket, &path),
            Address::Internet(address) if self.has_own_network() => {
                self.connect_in_own_network(socket, address)
            }
            Address::Other if self.has_own_network() => {
                Ok(rustix::net::connect_unspec(self.take_socket(socket)?)
                    .map(|()| SyscallResult::Done)?)
            }
            Address::Internet(address) if self.is_decoy(socket)? => {
                self.connect_datagram(socket, address)
            }
            Address::Internet(address) => {
                let names =
                    is_local(address.ip()).then(|| self.names_of(address.ip().to_canonical()));
                match names.and_then(|names| self.own_server(address, &names)) {
                    Some(real) => self.connect_to_own_server(socket, real),
                    None => self.connect_stream(socket, address),
                }
            }
            Address::Other => Err(Errno::AFNOSUPPORT.into()),
        }
    }

    pub(super) fn bind(&self, socket: i32, address: AddressArgument) -> Answered {
        let address = self.read_address(address)?;
        if let Address::Internet(address) = address {
            lock(&self.broker.servers).fixed_ports.insert(address.port());
        }
        match address {
            Address::Unix(path) if !(self.has_own_network() && is_abstract_or_unnamed(&path)) => {
                self.bind_unix(socket, &path)
            }
            // Landlock and the mounts decide where a socket file may be made, whatever the address is by then.
            _ if self.has_own_network() => Ok(SyscallResult::Continue),
            // Libraries find out whether there is IPv6 by binding to `::1`.
            Address::Internet(address) if address == (Ipv6Addr::LOCALHOST, 0).into() => {
                Err(Errno::ADDRNOTAVAIL.into())
            }
            Address::Internet(address) if address.port() == 0 && self.is_decoy(socket)? => {
                self.bind_decoy(socket)
            }
            Address::Internet(address) if self.is_decoy(socket)? => {
                Err(FileRefusal::Denied(Denial::Udp { address: address.to_string() }))
            }
            Address::Internet(address) if is_local(address.ip()) => {
                self.bind_in_disguise(socket, address)
            }
            _ => Err(Errno::ADDRNOTAVAIL.into()),
        }
    }

    /// Gradle waits on such a socket for word from its other runs, and must simply hear nothing.
    fn bind_decoy(&self, socket: i32) -> Answered {
        let ((near, far), sockets) = (loopback_pair()?, &mut *lock(&self.broker.sockets));
        remember(&mut sockets.decoys, near.as_fd())?;
        sockets.silent_peers.push_front(far);
        sockets.silent_peers.truncate(MAX_BOUND_DECOYS);
        self.swap(socket, near.as_fd())
    }

    pub(super) fn send_to(&self, data: AddressArgument, address: AddressArgument) -> Answered {
        match self.read_address(address)? {
            // musl's resolver takes an answer only from a real server. It finds granted names in `/etc/hosts`.
            Address::Internet(address) if address.port() == DNS_PORT => {
                let mut query = vec![0; (data.length as usize).min(dns::MAX_QUERY_BYTES)];
                self.task.read(data.address, &mut query)?;
                self.resolver().answer(&query);
                Err(Errno::ACCESS.into())
            }
            Address::Internet(address)
                if !(self.has_own_network() && address.ip().is_loopback()) =>
            {
                Err(FileRefusal::Denied(Denial::Udp { address: address.to_string() }))
            }
            // No socket of the job's can send to a name in the file system.
            _ if self.has_own_network() => Ok(SyscallResult::Continue),
            _ => Err(Errno::ACCESS.into()),
        }
    }

    pub(super) fn has_own_network(&self) -> bool {
        self.sandbox.private_view.is_some()
    }

    /// The job's very socket. Left to the kernel, a call could meet another socket and address by then.
    pub(super) fn take_socket(&self, socket: i32) -> Result<std::os::fd::OwnedFd, Errno> {
        use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
        let process = pidfd_open(
            Pid::from_raw(self.task.process()).ok_or(Errno::SRCH)?,
            PidfdFlags::empty(),
        )?;
        pidfd_getfd(process, socket, PidfdGetfdFlags::empty())
    }

    /// Connecting may have to wait for the job's own server, which may be waiting for the broker.
    pub(super) fn answer_later(
        &self,
        connect: impl FnOnce() -> Result<(), Errno> + Send + 'static,
    ) -> Answered {
        self.on_own_thread(|_| Ok(connect().map(|()| SyscallResult::Done)?))
    }

    fn connect_in_own_network(&self, socket: i32, address: SocketAddr) -> Answered {
        let (taken, ip, port) =
            (self.take_socket(socket)?, address.ip().to_canonical(), address.port());
        let is_stream = rustix::net::sockopt::socket_type(&taken)? == SocketType::STREAM;
        let is_local = is_local(ip);
        let names = self.names_of(ip);
        let has_own_server = is_local && self.own_server(address, &names).is_some();
        if !is_stream && (port == DNS_PORT || !is_local) {
            return self.connect_datagram(socket, address);
        } else if is_stream
            && !has_own_server
            && (!is_local
                || names.iter().any(|name| self.sandbox.spec.hosts.allows(name, Some(port))))
        {
            return self.connect_stream(socket, address);
        } else if is_stream && !has_own_server {
            return self.connect_to_local_port(socket, &names, port);
        }
        self.answer_later(move || rustix::net::connect(&taken, &address))
    }

    /// Where the job's own server on that port is. A grant means the machine's, once the job has closed its own.
    fn own_server(&self, address: SocketAddr, names: &[String]) -> Option<SocketAddr> {
        let port = address.port();
        let real =
            lock(&self.broker.servers).real_address(port, address.ip().to_canonical().is_ipv6())?;
        let is_granted = names.iter().any(|name| self.sandbox.spec.hosts.allows(name, Some(port)));
        (!is_granted || is_listening(real.port())).then_some(real)
    }

    /// Connecting may have to wait for the server, which may be waiting for the broker.
    fn connect_to_own_server(&self, socket: i32, real: SocketAddr) -> Answered {
        self.on_own_thread(move |request| {
            let connection = TcpStream::connect(real)?;
            connection.set_nodelay(true)?;
            request.swap(socket, connection.as_fd())
        })
    }

    /// Another call of the project may serve it, or a person may grant it.
    fn connect_to_local_port(&self, socket: i32, names: &[String], port: u16) -> Answered {
        let denial = self.denied_connection(names, port);
        let refuse = |request: &BrokeredCall<'_>| {
            request.note(denial);
            Err(Errno::CONNREFUSED.into())
        };
        if names.iter().any(|name| self.sandbox.spec.hosts.denial(name, Some(port)).is_some()) {
            return refuse(self);
        }
        self.ask_caller(Wish::Port(port), move |request, granted| {
            let Some(connection) = granted else { return refuse(request) };
            // The job must not hold a socket of another network, which it could connect anew.
            let (near, far) = loopback_pair()?;
            far.set_nodelay(true)?;
            request.broker.gate.join(far.into(), connection)?;
            request.swap(socket, near.as_fd())
        })
    }

    fn denied_connection(&self, names: &[String], port: u16) -> Denial {
        Denial::Connect { host: names.first().cloned().unwrap_or_default(), port: Some(port) }
    }

    pub(super) fn resolver(&self) -> dns::Resolver {
        let Broker { sandbox, state, .. } = &**self.broker;
        dns::Resolver {
            sandbox: Arc::clone(sandbox),
            state: Arc::clone(state),
            names: Arc::clone(&sandbox.names),
            task: self.task.0,
            argv: self.task.argv_text(),
        }
    }

    fn is_decoy(&self, socket: i32) -> Result<bool, Errno> {
        Ok(lock(&self.broker.sockets).decoys.contains(&self.task.descriptor_path(socket)?))
    }

    fn connect_datagram(&self, socket: i32, address: SocketAddr) -> Answered {
        if address.port() == DNS_PORT {
            let near = self.resolver().start()?;
            return self.swap(socket, near.as_fd());
        }
        // Resolvers connect to each address that they found, only to rank them.
        if self.names_of(address.ip()).len() > 1 || is_local(address.ip()) {
            return Err(Errno::ACCESS.into());
        }
        Err(FileRefusal::Denied(Denial::Udp { address: address.to_string() }))
    }

    fn connect_stream(&self, socket: i32, address: SocketAddr) -> Answered {
        let port = address.port();
        let (mut names, hosts) =
            (self.names_of(address.ip().to_canonical()), &self.sandbox.spec.hosts);
        let granted = names.iter().position(|name| hosts.allows(name, Some(port)));
        let is_askable = || {
            names.iter().all(|name| hosts.denial(name, Some(port)).is_none())
                && !address.ip().is_loopback()
                && names.first().is_some_and(|name| hosts.may_connect(name, Some(port)))
        };
        match granted {
            Some(index) => names.swap(0, index),
            None if is_askable() => {}
            None if is_local(address.ip()) => {
                return self.connect_to_local_port(socket, &names, port);
            }
            None => return Err(FileRefusal::Denied(self.denied_connection(&names, port))),
        }
        names.truncate(MAX_ALIASES);
        let (near, mut far) = loopback_pair()?;
        if self.sandbox.secret_watch.is_some() {
            let (gated, for_caller) = loopback_pair()?;
            far.set_nodelay(true)?;
            self.broker.gate.join(std::mem::replace(&mut far, for_caller).into(), gated.into())?;
        }
        self.tell_caller(&GatewayMessage::Connection { names, port }, far.as_fd())?;
        self.swap(socket, near.as_fd())
    }

    /// What the job may have meant by an address, with the address itself last.
    fn names_of(&self, address: IpAddr) -> Vec<String> {
        let mut names: Vec<_> = lock(&self.sandbox.names).name_of(address).into_iter().collect();
        names.extend(names_in_hosts_file(address));
        names.push(address.to_string());
        names
    }

    /// Puts `replacement` in the place of the job's socket, with the same flags.
    pub(super) fn swap(&self, socket: i32, replacement: BorrowedFd<'_>) -> Answered {
        let flags = self.task.descriptor_flags(socket).ok_or(Errno::BADF)?;
        rustix::io::ioctl_fionbio(replacement, flags.contains(OFlags::NONBLOCK))?;
        self.broker.listener.replace_descriptor(self.call, socket, replacement, flags)?;
        Ok(SyscallResult::Done)
    }

    fn read_address(&self, address: AddressArgument) -> Result<Address, Errno> {
        let mut bytes = [0; size_of::<libc::sockaddr_storage>()];
        let length = (address.length as usize).min(bytes.len());
        self.task.read(address.address, bytes.split_at_mut(length).0)?;
        let [family_low, family_high, port_high, port_low, a, b, c, d, rest @ ..] = bytes;
        let port = u16::from_be_bytes([port_high, port_low]);
        Ok(match i32::from(u16::from_ne_bytes([family_low, family_high])) {
            libc::AF_INET => Address::Internet(([a, b, c, d], port).into()),
            libc::AF_INET6 => {
                Address::Internet((*rest.first_chunk::<16>().ok_or(Errno::INVAL)?, port).into())
            }
            libc::AF_UNIX => {
                // An abstract name keeps its leading NUL.
                let name = bytes.get(2..length).unwrap_or_default();
                let end = name
                    .iter()
                    .position(|&byte| byte == 0)
                    .filter(|at| *at > 0)
                    .unwrap_or(name.len());
                Address::Unix(OsStr::from_bytes(name.split_at(end).0).into())
            }
            _ => Address::Other,
        })
    }
}

/// Real TCP, because clients set TCP options after connecting. No port stays open.
fn loopback_pair() -> std::io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = TcpStream::connect(listener.local_addr()?)?;
    near.set_nodelay(true)?;
    loop {
        let (far, peer) = listener.accept()?;
        if peer == near.local_addr()? {
            return Ok((near, far));
        }
    }
}

fn is_local(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.is_unspecified()
}

fn is_abstract_or_unnamed(path: &std::path::Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes().first(), None | Some(0))
}
