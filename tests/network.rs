//! The Network guarantee, against servers that each test starts on loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::harness::{Ran, World, in_each_setting};

const EACH_KIND_OF_SOCKET: &str = r#"
import socket as s, sys
tcp, udp, stream, datagram, abstract = sys.argv[1:]
tcp, udp = ("127.0.0.1", int(tcp)), ("127.0.0.1", int(udp))
for name, attempt in {
    "tcp": lambda: s.socket().connect(tcp),
    "udp": lambda: s.socket(s.AF_INET, s.SOCK_DGRAM).sendto(b"x", udp),
    "udp message": lambda: s.socket(s.AF_INET, s.SOCK_DGRAM).sendmsg([b"x"], [], 0, udp),
    "unix": lambda: s.socket(s.AF_UNIX).connect(stream),
    "abstract": lambda: s.socket(s.AF_UNIX).connect("\0" + abstract),
    "pair": lambda: s.socketpair(s.AF_UNIX, s.SOCK_DGRAM)[0].sendmsg([b"x"], [], 0, datagram),
    "listen": lambda: s.create_server(("127.0.0.1", 0)),
    "fast open": lambda: s.socket().sendmsg([b"x"], [], s.MSG_FASTOPEN, tcp),
}.items():
    try: attempt(); print(name)
    except OSError: pass
"#;

/// Answers each request with `hello`.
fn web_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]).and_then(|_| {
                stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")
            });
        }
    });
    port
}

#[test]
fn no_kind_of_socket_gets_out() {
    in_each_setting(|world| {
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let (stream, datagram) = (
            UnixListener::bind(world.path("s")).unwrap(),
            UnixDatagram::bind(world.path("d")).unwrap(),
        );
        let name = world.root.display().to_string();
        let _abstract =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let ports =
            [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port().to_string());
        let arguments = ["-c", EACH_KIND_OF_SOCKET, &ports[0], &ports[1], "s", "d", &name];

        world
            .run(&[&["exec", "any", "--", "python3"][..], &arguments].concat())
            .exits(0)
            // Those reach the call's own loopback.
            .prints(if world.is_private() { "udp\nudp message\nlisten\n" } else { "listen\n" })
            .says(&format!("--allow-net localhost:{}", ports[0]));
        tcp.set_nonblocking(true)
            .and(udp.set_nonblocking(true))
            .and(stream.set_nonblocking(true))
            .and(datagram.set_nonblocking(true))
            .unwrap();
        let arrivals = [
            tcp.accept().map(drop),
            udp.recv(&mut [0]).map(drop),
            stream.accept().map(drop),
            datagram.recv(&mut [0]).map(drop),
        ];
        assert_eq!(arrivals.map(|arrival| arrival.unwrap_err().kind()), [ErrorKind::WouldBlock; 4]);

        Ran::of(world.command("python3").args(arguments))
            .says("tcp\nudp\nudp message\nunix\nabstract\npair\nlisten\n");
    });
}

#[test]
fn a_look_up_is_refused_with_the_name_of_its_host() {
    let line = "getent hosts service.invalid >/dev/null 2>&1 || echo none";
    World::new().inject(line).exits(0).prints("none\n[skillcage: blocked network access to service.invalid; allow it with --allow-net service.invalid]");
}

#[test]
fn the_grant_that_a_note_names_opens_just_that_port() {
    let world = World::new();
    let (granted, other) = (web_server(), web_server());
    let flags = ["--allow-net", &format!("localhost:{granted}")];
    world.exec_with(&flags, &format!("curl -sS localhost:{granted}")).gives("hello");
    world
        .exec_with(&flags, &format!("curl -sS localhost:{other}"))
        .exits(7)
        .says(&format!("--allow-net localhost:{other}"));
    world.settings(r#"{"permissions": {"deny": ["WebFetch(domain:localhost)"]}}"#);
    world
        .exec_with(&flags, &format!("curl -sS localhost:{granted}"))
        .exits(7)
        .says("denied by `WebFetch(domain:localhost)`");
}
