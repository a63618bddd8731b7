//! Tells from the first bytes of a connection which host it is meant for.

use hyper::Uri;
use hyper::http::uri::Authority;
use tokio_rustls::rustls::server::Acceptor;

/// The host, with its port where the connection's own may be a proxy's. `None` unless it is TLS or HTTP.
pub fn host_named_in(first_bytes: &[u8]) -> Option<(String, Option<u16>)> {
    in_tls(first_bytes)
        .map(|host| (host, None))
        .or_else(|| in_http(&String::from_utf8_lossy(first_bytes)))
}

fn in_tls(mut bytes: &[u8]) -> Option<String> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes).ok()?;
    }
    Some(acceptor.accept().ok()??.client_hello().server_name()?.to_owned())
}

fn in_http(text: &str) -> Option<(String, Option<u16>)> {
    let (request, headers) =
        text.split_once("\r\n").filter(|(line, _)| line.contains(" HTTP/1."))?;
    let target: Uri = request.split(' ').nth(1)?.parse().ok()?;
    let plain = |host: &str| host.trim_matches(['[', ']']).to_ascii_lowercase();
    if let Some(host) = target.host() {
        return Some((plain(host), Some(target.port_u16().unwrap_or(80))));
    }
    let mut fields = headers.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
    Some((plain(value.trim().parse::<Authority>().ok()?.host()), None))
}
