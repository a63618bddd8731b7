//! Shares a command's servers with the project's other calls, and opens them to the machine if the user agrees.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use skillcage_base::{make_private_dir, path_key};
use skillcage_files::Stamp;
use skillcage_policy::Request;
use skillcage_proxy::Observer;
use skillcage_sandbox::Server;

use crate::network::Requests;
use crate::project_grants::main_work_tree;
use crate::questions::Question;

const OPEN_PORTS: &str = "open-ports";
/// A server that lasts no longer than this belongs to a test, and nobody wants to see it.
const SHORT_LIFE: Duration = Duration::from_secs(2);

/// The servers of one command line.
pub(crate) struct Servers {
    requests: Arc<Requests>,
    state: Mutex<ServersState>,
    has_changed: Condvar,
}

#[derive(Default)]
struct ServersState {
    /// The line's servers by port, each with whether it is open to the machine.
    own: HashMap<u16, (Server, bool)>,
    /// What this line has put into the project's shared folder.
    files: Vec<(PathBuf, Option<Stamp>)>,
    has_told_user: bool,
    /// The locks on the marks of the ports that the line has opened.
    locks: Vec<File>,
    has_ended: bool,
}

impl Servers {
    pub(crate) fn new(requests: &Arc<Requests>) -> Arc<Self> {
        let requests = Arc::clone(requests);
        Arc::new(Self { requests, state: Mutex::default(), has_changed: Condvar::new() })
    }

    fn state(&self) -> MutexGuard<'_, ServersState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a short while, or until the line ends or `is_met`.
    fn wait(&self, is_met: impl Fn(&ServersState) -> bool) -> MutexGuard<'_, ServersState> {
        let goes_on = |state: &mut ServersState| !state.has_ended && !is_met(state);
        let waited = self.has_changed.wait_timeout_while(self.state(), SHORT_LIFE, goes_on);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn shared_dir(&self) -> PathBuf {
        let places = &self.requests.places;
        places.state_dir().join("servers").join(path_key(&main_work_tree(places)))
    }

    /// The file that exists while the server on `port` is open to the machine.
    fn mark_of_opening(&self, port: u16) -> PathBuf {
        self.shared_dir().join(format!("{port}.open"))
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

    /// To the server that any call of the project has on this port.
    pub(crate) fn connect(&self, port: u16) -> io::Result<UnixStream> {
        let mut stream = self.at_shared_socket(port, |path| UnixStream::connect(path))?;
        stream.read_exact(&mut [0]).map(|()| stream)
    }

    /// Lets the project's other calls reach it. Of two servers on one port, they get the newer.
    pub(crate) fn add(self: &Arc<Self>, server: Server) {
        let has_fixed_port = server.has_fixed_port;
        let (port, path) = (server.port, self.shared_dir().join(server.port.to_string()));
        let share = || {
            make_private_dir(&self.shared_dir())?;
            skillcage_files::remove_tree(&path)?;
            skillcage_files::remove_tree(&self.mark_of_opening(port))?;
            server.publish(self.at_shared_socket(port, |at| UnixListener::bind(at))?.into())
        };
        if let Err(error) = share() {
            self.requests.note(&format!("other calls cannot reach port {port}: {error}"));
        }
        let mut state = self.state();
        state.files.push((path.clone(), Stamp::at(&path)));
        state.own.insert(port, (server, false));
        self.has_changed.notify_all();
        let servers = Arc::clone(self);
        let _ =
            std::thread::Builder::new().spawn(move || servers.offer_to_user(port, has_fixed_port));
    }

    fn offer_to_user(&self, port: u16, has_fixed_port: bool) {
        let Requests { is_lasting, is_agents_shell, asker, named_grants, .. } = &*self.requests;
        if named_grants.contains(OPEN_PORTS) {
            self.open(port);
            return;
        }
        let is_of_a_test =
            !is_lasting && (*is_agents_shell || !has_fixed_port || self.wait(|_| false).has_ended);
        if is_of_a_test || self.is_open(port) {
            return;
        }
        let request = Request::named(&[OPEN_PORTS]);
        if self.requests.can_grant(&request) {
            let text = format!(
                "skillcage: {asker} starts a server. A page from it would run in your browser, outside the sandbox. Open it at http://localhost:{port} until the command ends?"
            );
            if self.requests.is_agreed(&Question::new(&text).with_always(), request) {
                self.open(port);
            }
        } else if !std::mem::replace(&mut self.state().has_told_user, true) {
            self.requests.tell_at_once(&format!(
                "only this project's calls reach the server on port {port}; to open it in your browser, {}",
 self.requests.advice(&format!("--grant {OPEN_PORTS}"))
            ));
        }
    }

    fn is_open(&self, port: u16) -> bool {
        // A call that was killed leaves its mark, but not its lock.
        File::open(self.mark_of_opening(port)).is_ok_and(|mark| mark.try_lock_shared().is_err())
    }

    /// Whether this line serves the port, or another call does and has opened it. A page is often opened just before its server starts.
    pub(crate) fn can_show(&self, port: u16) -> bool {
        self.is_open(port)
            || self.wait(|state| state.own.contains_key(&port)).own.contains_key(&port)
    }

    /// Gives whether programs on this machine now reach the project's server on that port.
    pub(crate) fn open(&self, port: u16) -> bool {
        let mut state = self.state();
        let has_ended = state.has_ended;
        let Some((server, is_open)) = state.own.get_mut(&port).filter(|_| !has_ended) else {
            return self.is_open(port);
        };
        if *is_open {
            return true;
        }
        let publish = |listener: TcpListener| server.publish(listener.into());
        // Not every machine has IPv6. Where another server has the port there, `localhost` would lead to that one.
        let by_ipv6 = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)) {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => Err(error),
            other => Ok(other.ok()),
        };
        let published = by_ipv6.and_then(|by_ipv6| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).and_then(publish)?;
            by_ipv6.map_or(Ok(()), publish)
        });
        if let Err(error) = published {
            self.requests
                .tell_at_once(&format!("could not open port {port} on this machine: {error}"));
            return false;
        }
        *is_open = true;
        let mark = self.mark_of_opening(port);
        state.locks.extend(File::create(&mark).ok().filter(|mark| mark.lock().is_ok()));
        state.files.push((mark.clone(), Stamp::at(&mark)));
        true
    }

    /// Call it when the line has ended. Gives whether it has had a server.
    pub(crate) fn withdraw(&self) -> bool {
        let mut state = self.state();
        state.has_ended = true;
        self.has_changed.notify_all();
        for (path, stamp) in state.files.drain(..) {
            if Stamp::at(&path) == stamp {
                let _ = std::fs::remove_file(path);
            }
        }
        state.own.drain().count() > 0
    }
}
