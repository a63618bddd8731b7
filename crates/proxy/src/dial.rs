//! Resolves a host once, checks each address, and dials that address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tokio::net::{TcpStream, lookup_host};

use skillcage_grants::HostRules;

/// Why a granted host was not reached.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DialError {
    /// The host's address is local, and no grant names that address.
    #[error("it resolves to the local address {0}")]
    LocalAddress(SocketAddr),
    /// Resolving or connecting failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The addresses of a granted host that may be dialled.
pub(crate) async fn addresses(
    rules: &HostRules,
    host: &str,
    port: u16,
) -> Result<Vec<SocketAddr>, DialError> {
    let mut permitted = Vec::new();
    let mut failure = DialError::Io(io::ErrorKind::NotFound.into());
    for address in lookup_host((host, port)).await? {
        let ip = address.ip().to_canonical();
        // Whoever runs a name's DNS can point it anywhere. `localhost` has no such owner.
        let is_named = rules.names(&ip.to_string(), port)
            || (ip.is_loopback() && rules.names("localhost", port));
        if (is_local(ip) && !is_named) || rules.denial(&ip.to_string(), Some(port)).is_some() {
            failure = DialError::LocalAddress(address);
        } else {
            permitted.push(address);
        }
    }
    if permitted.is_empty() { Err(failure) } else { Ok(permitted) }
}

pub(crate) async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(addresses).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// Whether it lies on this machine or in a private network, so that a grant must name it.
pub fn is_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let [first, second, third, _] = v4.octets();
            let is_shared = first == 100 && (64..128).contains(&second);
            let is_reserved = first == 0 || first >= 224 || (first, second, third) == (192, 0, 0);
            v4.is_loopback() || v4.is_private() || v4.is_link_local() || is_shared || is_reserved
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_local(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => first & 0xe000 != 0x2000,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::is_local;

    #[test]
    fn only_global_addresses_are_not_local() {
        for address in [
            "127.0.0.2",
            "10.0.0.1",
            "169.254.0.1",
            "100.64.0.1",
            "0.0.0.0",
            "::1",
            "fe80::1",
            "fd00::1",
            "64:ff9b::a00:1",
        ] {
            assert!(is_local(address.parse().unwrap()), "{address}");
        }
        for address in ["203.0.113.7", "2001:db8::1"] {
            assert!(!is_local(address.parse().unwrap()), "{address}");
        }
    }
}
