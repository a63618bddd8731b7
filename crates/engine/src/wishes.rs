//! Answers a command that wants a local port, a socket, a `.env` file, a signature or a page opened.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::fs::OFlags;
use skillcage_base::{Places, real_path};
use skillcage_files::open_to_read;
use skillcage_grants::{Attempt, Denial};
use skillcage_policy::Request;
use skillcage_proxy::{Observer, RequestRecord};
use skillcage_sandbox::{OpenWish, Service, Wish, is_listening};

use crate::globs::stored_glob;
use crate::network::Requests;
use crate::notes::routine::is_routine;
use crate::pages::Pages;
use crate::questions::Question;
use crate::servers::Servers;
use crate::signing;
use crate::summary::shown_path;
use crate::variables::unconfined_env;

/// These open every file that they come across, and need none of them.
const SWEEPING_PROGRAMS: &[&str] =
    &["ag", "cp", "diff", "git", "grep", "rg", "rsync", "tar", "zip"];

/// The wishes of one command line.
pub(crate) struct Wishes {
    pub requests: Arc<Requests>,
    pub servers: Arc<Servers>,
    pub pages: Pages,
    /// The sockets that a person has let the line connect to.
    agreed_sockets: Mutex<Vec<PathBuf>>,
}

impl Wishes {
    pub(crate) fn new(requests: Arc<Requests>, is_live: bool) -> Arc<Self> {
        let servers = Servers::new(&requests);
        let pages = Pages::new(&requests, &servers, is_live);
        Arc::new(Self { pages, requests, servers, agreed_sockets: Mutex::default() })
    }

    /// Whether this was carried out after a question, although the sandbox has no grant for it.
    pub(crate) fn has_granted(&self, denial: &Denial) -> bool {
        let agreed = self.agreed_sockets.lock().unwrap_or_else(PoisonError::into_inner);
        matches!(denial, Denial::UnixSocket { path } if agreed.contains(&real_path(path.as_ref())))
    }

    /// Hands the job what it wishes for, if that is allowed. This may wait for a person.
    pub(crate) fn answer(&self, open: OpenWish) -> io::Result<()> {
        let granted = match &open.wish {
            Wish::Port(port) => self.connection_to_port(*port),
            Wish::Socket(path) => self.connection_to_socket(&real_path(&path.0)),
            Wish::Secret(path) => self.secret_file(&path.0, &open.program),
            &Wish::Service(service) => return self.serve(service, open),
        };
        granted.map_or(Ok(()), |descriptor| open.grant(&descriptor))
    }

    fn serve(&self, service: Service, open: OpenWish) -> io::Result<()> {
        let requests = &self.requests;
        if service == Service::Signing && !requests.signs_commits {
            return Ok(());
        }
        let (client, far_end) = UnixStream::pair()?;
        open.grant(&far_end.into())?;
        match service {
            Service::Pages => self.pages.answer(&client),
            Service::Signing => {
                let places =
                    Places { env: unconfined_env(&requests.places), ..requests.places.clone() };
                signing::answer(&client, &places, |what| requests.record_use("signature", what))
            }
        }
    }

    fn is_granted(&self, request: Request) -> bool {
        self.requests.is_agreed(&Question::about_grant(&self.requests.asker, &request, ""), request)
    }

    fn connection_to_port(&self, port: u16) -> Option<OwnedFd> {
        if let Ok(shared) = self.servers.connect(port) {
            return Some(shared.into());
        }
        let request = Request { network: vec![format!("localhost:{port}")], ..Request::default() };
        if !(self.requests.is_agents_shell
            && self.requests.has_person()
            && is_listening(port)
            && self.is_granted(request))
        {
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
        if !self.requests.is_agreed(&Question::new(&text).with_always(), request) {
            return None;
        }
        self.agreed_sockets.lock().unwrap_or_else(PoisonError::into_inner).push(path.to_owned());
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
        if !(is_offered && self.requests.is_agreed(&Question::new(&text).with_always(), request)) {
            return None;
        }
        open_to_read(path, OFlags::RDONLY).ok().map(OwnedFd::from)
    }
}
