//! A call's servers reach the project's other calls, and the user only with their word.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::harness::{CANARY, World, eventually, in_each_view};

/// A call that serves the project until it is dropped.
struct Serving(Child);

impl Serving {
    fn start(world: &World, flags: &[&str], port: u16) -> Self {
        let line = format!("python3 -u -m http.server {port}");
        let mut command = world.skillcage(&[&["exec", "any", "-c", &line], flags].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut first = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
        assert!(first.contains(&format!("port {port}")), "{first}");
        Self(child)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn fetch_as_user(port: u16) -> Option<String> {
    let (mut stream, mut page) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    stream.write_all(b"GET /tracked.txt HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut page).ok().map(|_| page)
}

#[test]
fn a_server_reaches_the_projects_calls_and_no_other() {
    in_each_view(|world| {
        let port = free_port();
        let mut serving = Serving::start(world, &[], port);
        let fetch = format!("curl -sS localhost:{port}/tracked.txt");
        eventually(|| world.exec(&fetch).status == 0);
        world.exec(&fetch).gives("tracked\n");
        assert_eq!(fetch_as_user(port), None);
        let errors = BufReader::new(serving.0.stderr.take().unwrap());
        assert!(errors.lines().any(|line| line.unwrap().contains("--grant open-ports")));

        world.write("~/.claude/skills/any/SKILL.md", world.read(".claude/skills/any/SKILL.md"));
        world.write("../other/a", "");
        world.cwd = world.root.join("other");
        world.exec(&fetch).exits(7).omits("--allow-net");
    });
}

#[test]
fn open_ports_opens_a_server_to_the_machine() {
    in_each_view(|world| {
        let port = free_port();
        let serving = Serving::start(world, &["--grant", "open-ports"], port);
        eventually(|| fetch_as_user(port).is_some_and(|page| page.ends_with("tracked\n")));
        drop(serving);
        eventually(|| fetch_as_user(port).is_none());
    });
}

#[test]
fn listening_on_the_port_of_the_users_server_does_not_open_that() {
    in_each_view(|world| {
        let users = TcpListener::bind("0.0.0.0:0").unwrap();
        let port = users.local_addr().unwrap().port();
        std::thread::spawn(move || users.accept().unwrap().0.write_all(CANARY.as_bytes()));
        let program = format!(
            "import socket as s
own = s.create_server(('127.0.0.1', {port})); print(own.getsockname() == ('127.0.0.1', {port}))
client = s.create_connection(('localhost', {port})); own.accept()[0].send(b'own'); print(client.recv(9))
try: s.create_server(('127.0.0.1', {port}))
except OSError as error: print(error.errno)
own.close()
try: print(s.create_connection(('127.0.0.1', {port})).recv(99))
except ConnectionRefusedError: print('refused')"
        );
        world.python(&[], &program).exits(0).prints("True\nb'own'\n98\nrefused\n");
        let read = format!("cat </dev/tcp/127.0.0.1/{port}");
        world.exec(&read).fails().says(&format!("--allow-net localhost:{port}"));
        world.exec_with(&["--allow-net", &format!("localhost:{port}")], &read).prints(CANARY);
    });
}

#[test]
fn a_page_opens_only_with_the_grant_and_only_if_it_is_the_projects() {
    in_each_view(|world| {
        world.write("~/bin/browser", "#!/bin/sh\necho \"$2\" >> ~/opened\n");
        world
            .set_env("BROWSER", &format!("{} --new-tab %s", world.path("~/bin/browser").display()));
        let granted = ["--grant", "open-pages"];
        let open = "echo hi > 'a b.html'; python3 -c 'import pathlib, webbrowser; webbrowser.open(pathlib.Path(\"a b.html\").absolute().as_uri())'";
        world.exec(open).exits(0).says("did not open a b.html").says("--grant open-pages");
        let users = TcpListener::bind("127.0.0.1:0").unwrap();
        for page in [
            "tracked.txt",
            "https://a.test/",
            "http://localhost:1@a.test/",
            &format!("http://{}/", users.local_addr().unwrap()),
        ] {
            world.exec_with(&granted, &format!("xdg-open {page}")).exits(0).says("did not open");
        }
        assert!(!world.exists("~/opened"));

        world.exec_with(&granted, open).exits(0).omits("did not open");
        eventually(|| world.exists("~/opened") && world.read("~/opened").ends_with("a b.html\n"));
        let port = free_port();
        let serve = format!(
            "python3 -c 'import http.server as h, webbrowser
server = h.HTTPServer((\"localhost\", {port}), h.SimpleHTTPRequestHandler); webbrowser.open(\"http://localhost:{port}/\"); server.handle_request()'"
        );
        std::thread::scope(|scope| {
            scope.spawn(|| world.exec_with(&granted, &serve).exits(0));
            eventually(|| world.read("~/opened").contains(&format!(":{port}/")));
            assert!(fetch_as_user(port).unwrap().ends_with("tracked\n"));
        });
    });
}

#[test]
fn shared_memory_is_the_calls_own_or_gets_a_note() {
    in_each_view(|world| {
        let ran = world.exec("ipcmk -M 4096 >/dev/null && ipcs -m | grep -c ^0x");
        if world.is_private() {
            ran.gives("1\n");
        } else {
            ran.fails().says("ipcmk failed after the system call shmget").says("private view");
        }
        world.exec("unshare -U true").fails().says("unshare was blocked; no grant");
        world
            .python(&[], "import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))")
            .gives("-1\n");
    });
}
