//! Answers a command that wants a local port, a socket or a `.env` file, and shares its servers.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::OFlags;
use skillcage_base::{make_private_dir, path_key, real_path};
use skillcage_files::{Stamp, open_to_read};
use skillcage_grants::{Attempt, Denial};
use skillcage_policy::Request;
use skillcage_proxy::{Observer, RequestRecord};
use skillcage_sandbox::{OpenWish, Server, Wish, is_listening};

use crate::applying::stored_glob;
use crate::network::Requests;
use crate::notes::routine::is_routine;
use crate::project_grants::main_work_tree;
use crate::questions::{MAX_QUESTIONS, Question};
use crate::summary::shown_path;

const OPEN_PORTS: &str = "open-ports";
/// These open every file that they come across, and need none of them.
const SWEEPING_PROGRAMS: &[&str] =
    &["ag", "cp", "diff", "git", "grep", "rg", "rsync", "tar", "zip"];

/// The wishes of one command line.
pub(crate) struct Wishes {
    requests: Arc<Requests>,
    /// By question. It is locked while one stands.
    answers: Mutex<HashMap<String, bool>>,
    /// The sockets through which other calls reach this one's servers.
    shared: Mutex<Vec<(PathBuf, Option<Stamp>)>>,
}

impl Wishes {
    pub(crate) fn new(requests: &Arc<Requests>) -> Arc<Self> {
        let (answers, shared) = (Mutex::default(), Mutex::default());
        Arc::new(Self { requests: Arc::clone(requests), answers, shared })
    }

    /// It may wait for a person.
    pub(crate) fn answer(&self, open: OpenWish) {
        let granted = match &open.wish {
            Wish::Port(port) => self.connection_to_port(*port).map(Some),
            Wish::Socket(path) => self.connection_to_socket(&real_path(&path.0)).map(Some),
            Wish::Secret(path) => self.secret_file(&path.0, &open.program).map(Some),
            Wish::Listen(port) => self.may_open_port(*port).then_some(None),
        };
        if let Some(descriptor) = granted {
            // A program that has gone needs no answer.
            let _ = open.grant(descriptor);
        }
    }

    fn is_agreed(&self, question: &Question, request: Request) -> bool {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = answers.get(&request.to_string()) {
            return *known;
        } else if answers.len() >= MAX_QUESTIONS || !self.requests.can_grant(&request) {
            return false;
        }
        *answers.entry(request.to_string()).or_insert(self.requests.ask_to_grant(question, request))
    }

    fn is_granted(&self, request: Request) -> bool {
        self.is_agreed(&Question::about_grant(&self.requests.asker, &request, ""), request)
    }

    fn connection_to_port(&self, port: u16) -> Option<OwnedFd> {
        if let Ok(shared) = self.at_shared_socket(port, |path| UnixStream::connect(path)) {
            return Some(shared.into());
        }
        let request = Request { network: vec![format!("localhost:{port}")], ..Request::default() };
        if !(self.requests.has_person() && is_listening(port) && self.is_granted(request)) {
            return None;
        }
        let (decision, method, host) = ("allowed", "TCP", "localhost");
        let record = RequestRecord { decision, method, host, port, path: "", reason: None };
        self.requests.record(&record).ok()?;
        let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let stream = TcpStream::connect(&addresses.map(|ip| SocketAddr::new(ip, port))[..]).ok()?;
        stream.set_nodelay(true).ok().map(|()| stream.into())
    }

    fn connection_to_socket(&self, path: &Path) -> Option<OwnedFd> {
        let Requests { places, asker, .. } = &*self.requests;
        let denial = Denial::UnixSocket { path: path.to_str()?.to_owned() };
        let key_agent = places.env.get("SSH_AUTH_SOCK").map(|socket| real_path(socket.as_ref()));
        let closed = [real_path(&places.state_dir())].into_iter().chain(key_agent);
        let is_closed = closed.chain(places.credentials.clone()).any(|own| path.starts_with(own));
        let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
        if is_closed
            || !is_socket
            || is_routine(&Attempt { denial, argv: Vec::new() }, &places.home)
        {
            return None;
        }
        let text = format!(
            "skillcage: {asker} wants to connect to the socket {}. It gets all that the program behind it offers, and that one is outside the sandbox. Allow that?",
            shown_path(path, places)
        );
        let request = Request { sockets: vec![path.to_str()?.to_owned()], ..Request::default() };
        if !self.is_agreed(&Question::new(&text).with_always(), request) {
            return None;
        }
        UnixStream::connect(path).ok().map(OwnedFd::from)
    }

    /// A skill's own code is never one keystroke away from a secret.
    fn secret_file(&self, path: &Path, program: &str) -> Option<OwnedFd> {
        let Requests { places, asker, is_everyday, .. } = &*self.requests;
        let name = path.file_name()?.to_str()?;
        let is_offered = *is_everyday
            && (name == ".env" || name.starts_with(".env."))
            && path.starts_with(places.granted_project()?)
            && !SWEEPING_PROGRAMS.contains(&program);
        let text = format!(
            "skillcage: {asker} wants to read the secrets in {}. After a no, that file reads as empty. Allow that?",
            shown_path(path, places)
        );
        let request = Request { read: vec![stored_glob(path, places)], ..Request::default() };
        if !(is_offered && self.is_agreed(&Question::new(&text).with_always(), request)) {
            return None;
        }
        open_to_read(path, OFlags::RDONLY).ok().map(OwnedFd::from)
    }

    fn may_open_port(&self, port: u16) -> bool {
        let place =
            if port == 0 { "a free port".into() } else { format!("http://localhost:{port}") };
        let text = format!(
            "skillcage: {} starts a server. A page from it would run in your browser, outside the sandbox. Open it at {place} until the command ends?",
            self.requests.asker
        );
        self.requests.named_grants.contains(OPEN_PORTS)
            || self.is_agreed(&Question::new(&text).with_always(), Request::named(&[OPEN_PORTS]))
    }

    fn shared_dir(&self) -> PathBuf {
        let places = &self.requests.places;
        places.state_dir().join("servers").join(path_key(&main_work_tree(places)))
    }

    /// The folder is named by a descriptor, since a socket's path must be short.
    fn at_shared_socket<T>(
        &self,
        port: u16,
        act: impl FnOnce(&str) -> io::Result<T>,
    ) -> io::Result<T> {
        let dir = File::open(self.shared_dir())?;
        act(&format!("/proc/self/fd/{}/{port}", dir.as_raw_fd()))
    }

    /// Lets the project's other calls reach it. Of two servers on one port, they get the newer.
    pub(crate) fn share(&self, server: &Server) {
        let path = self.shared_dir().join(server.port.to_string());
        let share = || {
            make_private_dir(&self.shared_dir())?;
            skillcage_files::remove_tree(&path)?;
            server.publish(self.at_shared_socket(server.port, |at| UnixListener::bind(at))?.into())
        };
        if let Err(error) = share() {
            self.requests.note(&format!("other calls cannot reach port {}: {error}", server.port));
        }
        let stamp = Stamp::at(&path);
        self.shared.lock().unwrap_or_else(PoisonError::into_inner).push((path, stamp));
    }

    /// Opens it to this machine, if that is granted. The servers of a test run are not asked about.
    pub(crate) fn open_to_machine(&self, server: &Server) {
        let port = server.port;
        if server.is_private
            && self.requests.is_lasting
            && self.may_open_port(port)
            && let Err(error) = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
                .and_then(|listener| server.publish(listener.into()))
        {
            self.requests.note(&format!("could not open port {port} on this machine: {error}"));
        }
    }
}

impl Drop for Wishes {
    fn drop(&mut self) {
        for (path, stamp) in self.shared.get_mut().unwrap_or_else(PoisonError::into_inner) {
            if Stamp::at(path) == *stamp {
                let _ = std::fs::remove_file(path);
            }
        }
    }
}
