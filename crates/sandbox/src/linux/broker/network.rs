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
use skillcage_files::Refusal;
use skillcage_grants::Denial;

use super::super::channel;
use super::super::listener::Answer;
use super::super::syscall::AddressArgument;
use super::super::tree::lock;
use super::dns;
use super::request::{Answered, Request, remember};

const TYPE_MASK: i32 = 0xf;
const DNS_PORT: u16 = 53;

enum Address {
    Internet(SocketAddr),
    Unix(PathBuf),
    Other,
}

impl Request<'_> {
    pub(super) fn socket(&self, family: i32, kind: i32, protocol: i32) -> Answered {
        match (family, kind & TYPE_MASK, protocol) {
            (libc::AF_UNIX, _, _) => self.socket_pair(family, kind),
            (libc::AF_INET | libc::AF_INET6, libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => {
                Ok(Answer::Continue)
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
                Ok(Answer::Descriptor {
                    file,
                    open_flags: OFlags::from_bits_retain(kind.cast_unsigned()),
                })
            }
            (libc::AF_INET | libc::AF_INET6 | libc::AF_PACKET, _, _) => {
                Err(Refusal::Denied(Denial::Udp { address: "a raw socket".into() }))
            }
            _ => Err(Errno::AFNOSUPPORT.into()),
        }
    }

    /// A datagram socket, even of a pair, can send to any named socket.
    pub(super) fn socket_pair(&self, family: i32, kind: i32) -> Answered {
        match (family, kind & TYPE_MASK) {
            (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET) => Ok(Answer::Continue),
            _ => Err(Errno::ACCESS.into()),
        }
    }

    pub(super) fn connect(&self, socket: i32, address: AddressArgument) -> Answered {
        match self.read_address(address)? {
            Address::Unix(path) => self.connect_unix(socket, &path),
            Address::Internet(address) if self.is_decoy(socket)? => {
                self.connect_datagram(socket, address)
            }
            Address::Internet(address) => self.connect_stream(socket, address),
            Address::Other => Err(Errno::AFNOSUPPORT.into()),
        }
    }

    pub(super) fn bind(&self, socket: i32, address: AddressArgument) -> Answered {
        match self.read_address(address)? {
            Address::Unix(path) => self.bind_unix(socket, &path),
            // Libraries find out whether there is IPv6 by binding to `::1`.
            Address::Internet(address) if address == (Ipv6Addr::LOCALHOST, 0).into() => {
                Err(Errno::ADDRNOTAVAIL.into())
            }
            _ => Err(Refusal::Denied(Denial::Listen)),
        }
    }

    pub(super) fn listen(&self, socket: i32) -> Answered {
        match lock(&self.broker.sockets).listening.contains(&self.task.descriptor_path(socket)?) {
            true => Ok(Answer::Done),
            false => Err(Refusal::Denied(Denial::Listen)),
        }
    }

    pub(super) fn send_to(&self, address: AddressArgument) -> Answered {
        Err(match self.read_address(address)? {
            Address::Internet(address) => {
                Refusal::Denied(Denial::Udp { address: address.to_string() })
            }
            _ => Errno::ACCESS.into(),
        })
    }

    fn is_decoy(&self, socket: i32) -> Result<bool, Errno> {
        Ok(lock(&self.broker.sockets).decoys.contains(&self.task.descriptor_path(socket)?))
    }

    fn connect_datagram(&self, socket: i32, address: SocketAddr) -> Answered {
        if address.port() == DNS_PORT {
            let broker = self.broker;
            let near = dns::start(
                Arc::clone(&broker.sandbox),
                Arc::clone(&broker.state),
                Arc::clone(&broker.names),
            )?;
            return self.swap(socket, near.as_fd());
        }
        // Resolvers connect to each address that they found, only to rank them.
        if self.names_of(address.ip()).len() > 1 || address.ip().is_loopback() {
            return Err(Errno::ACCESS.into());
        }
        Err(Refusal::Denied(Denial::Udp { address: address.to_string() }))
    }

    fn connect_stream(&self, socket: i32, address: SocketAddr) -> Answered {
        let port = address.port();
        let names = self.names_of(address.ip().to_canonical());
        let Some(host) = names.iter().find(|name| self.sandbox.spec.hosts.allows(name, Some(port)))
        else {
            return Err(Refusal::Denied(Denial::Connect {
                host: names.first().cloned().unwrap_or_default(),
                port: Some(port),
            }));
        };
        let (near, far) = loopback_pair()?;
        let message = serde_json::to_vec(&(host, port)).map_err(std::io::Error::from)?;
        channel::send(&self.broker.gateway, &message, &[far.as_fd()])?;
        self.swap(socket, near.as_fd())
    }

    /// What the job may have meant by an address, with the address itself last.
    fn names_of(&self, address: IpAddr) -> Vec<String> {
        let mut names: Vec<_> = lock(&self.broker.names).name_of(address).into_iter().collect();
        names.extend(dns::names_in_hosts_file(address));
        names.push(address.to_string());
        names
    }

    /// Puts `replacement` in the place of the job's socket, with the same flags.
    pub(super) fn swap(&self, socket: i32, replacement: BorrowedFd<'_>) -> Answered {
        let flags = self.task.descriptor_flags(socket).ok_or(Errno::BADF)?;
        rustix::io::ioctl_fionbio(replacement, flags.contains(OFlags::NONBLOCK))?;
        self.broker.listener.replace_descriptor(self.call, socket, replacement, flags)?;
        Ok(Answer::Done)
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
                let end =
                    name.iter().skip(1).position(|&byte| byte == 0).map_or(name.len(), |at| at + 1);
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
