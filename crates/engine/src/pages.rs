//! A command starts this executable as its browser, and the engine opens the real one if the user agrees.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use skillcage_base::real_path;
use skillcage_grants::SandboxSpec;
use skillcage_policy::Request;
use skillcage_proxy::Observer;
use skillcage_sandbox::Service;

use crate::network::Requests;
use crate::questions::{MAX_QUESTIONS, Question};
use crate::servers::Servers;
use crate::summary::shown_path;
use crate::variables::unconfined_env;

const OPEN_PAGES: &str = "open-pages";
const MAX_ADDRESS_BYTES: u64 = 8 << 10;

/// Does not return if a command has started this process as its browser.
pub(crate) fn run_if_asked() {
    let mut words = std::env::args_os();
    let name = words.next().map(PathBuf::from).unwrap_or_default();
    if name.file_name() != Path::new(SandboxSpec::BROWSER).file_name() {
        return;
    }
    let page = words.next_back().unwrap_or_default();
    let send = || -> io::Result<()> {
        let address = match page.to_str() {
            Some(url) if url.contains("://") => url.to_owned(),
            _ => std::path::absolute(&page)?.display().to_string(),
        };
        let mut engine = Service::Pages.connect()?;
        engine.write_all(address.as_bytes())?;
        engine.shutdown(Shutdown::Write)?;
        engine.read_to_end(&mut Vec::new()).map(drop)
    };
    // A page that is not opened gets a note, and must not end the script that has made it.
    let sent = send().inspect_err(|error| eprintln!("skillcage: no page is opened: {error}"));
    std::process::exit(i32::from(sent.is_err()))
}

/// The pages of one command line.
pub(crate) struct Pages {
    requests: Arc<Requests>,
    servers: Arc<Servers>,
    /// A preview's files reach the disk only when it has ended.
    is_live: bool,
    /// Each address that was asked for, and whether it still waits for that.
    asked: Mutex<Vec<(String, bool)>>,
}

impl Pages {
    pub(crate) fn new(requests: &Arc<Requests>, servers: &Arc<Servers>, is_live: bool) -> Self {
        let (requests, servers) = (Arc::clone(requests), Arc::clone(servers));
        Self { requests, servers, is_live, asked: Mutex::default() }
    }

    /// Reads the address that a command wants opened, and opens it now or keeps it for later. This may wait for a person.
    pub(crate) fn answer(&self, client: &UnixStream) -> io::Result<()> {
        let mut address = String::new();
        client.take(MAX_ADDRESS_BYTES).read_to_string(&mut address)?;
        let waits = !self.is_live && file_of(&address).is_some();
        let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        if asked.len() >= MAX_QUESTIONS {
            self.requests.note(&format!("one command may open {MAX_QUESTIONS} pages"));
            return Ok(());
        }
        asked.push((address.clone(), waits));
        drop(asked);
        if !waits {
            self.open(&address, &[]);
        }
        Ok(())
    }

    /// Call it when the changes are settled. `held` are the paths that have not reached the disk.
    pub(crate) fn open_waiting(&self, held: &[PathBuf]) {
        let asked = std::mem::take(&mut *self.asked.lock().unwrap_or_else(PoisonError::into_inner));
        for (address, _) in asked.iter().filter(|(_, waits)| *waits) {
            self.open(address, held);
        }
    }

    fn open(&self, address: &str, held: &[PathBuf]) {
        let file = file_of(address);
        let shown = file
            .as_ref()
            .map_or(address.to_owned(), |file| shown_path(file, &self.requests.places));
        let opened = match &file {
            Some(file) if held.contains(file) => {
                Err("open it when you have applied the change".into())
            }
            Some(file) => self.open_file(file, &shown),
            None => self.open_from_server(address),
        };
        if let Err(advice) = opened {
            self.requests.tell_at_once(&format!("did not open {shown} in your browser; {advice}"));
        }
    }

    /// The desktop would hand any other kind of file to some other program.
    fn open_file(&self, file: &Path, shown: &str) -> Result<(), String> {
        let is_page = file.extension().is_some_and(|ending| ending == "html" || ending == "htm");
        if !is_page || !self.requests.is_within_reach(file) {
            return Err(
                "only an HTML file of the project, of /tmp or under a write grant is opened".into(),
            );
        } else if !file.is_file() {
            return Err("there is no such file".into());
        }
        self.require_consent(shown, "open it yourself, or ")?;
        self.start_browser(&file.to_string_lossy())
    }

    /// A request to any other server would carry the user's cookies, and whatever the command has put in the address.
    fn open_from_server(&self, address: &str) -> Result<(), String> {
        let url = address.parse::<http::Uri>().unwrap_or_default();
        let is_local = url.scheme_str() == Some("http")
            && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
            && url
                .host()
                .is_some_and(|host| ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].contains(&host));
        let port = url.port_u16().filter(|port| is_local && self.servers.can_show(*port));
        let port = port.ok_or("only a page of the project's own servers is opened")?;
        self.require_consent(address, "")?;
        if !self.servers.open(port) {
            return Err("its port is not free on this machine".into());
        }
        self.start_browser(address)
    }

    /// `instead` goes before the advice on the grant.
    fn require_consent(&self, shown: &str, instead: &str) -> Result<(), String> {
        let text = format!(
            "skillcage: {} wants to open {shown} in your browser, where its scripts run outside the sandbox. Allow that?",
            self.requests.asker
        );
        let question = Question::new(&text).with_always();
        if self.requests.named_grants.contains(OPEN_PAGES)
            || self.requests.is_agreed(&question, Request::named(&[OPEN_PAGES]))
        {
            return Ok(());
        }
        Err(format!("{instead}{}", self.requests.advice(&format!("--grant {OPEN_PAGES}"))))
    }

    fn start_browser(&self, page: &str) -> Result<(), String> {
        let (places, env) = (&self.requests.places, unconfined_env(&self.requests.places));
        // The variable is a list of commands, each with `%s` for the page or without.
        let first = env.get("BROWSER").and_then(|list| shlex::split(list.split(':').next()?));
        let mut words = first.filter(|words| !words.is_empty()).unwrap_or(vec!["xdg-open".into()]);
        words.retain(|word| word != "%s");
        let start = || -> io::Result<()> {
            self.requests.record_use("page", page)?;
            let mut command = Command::new(words.first().map_or("", String::as_str));
            command
                .args(words.iter().skip(1))
                .arg(page)
                .env_clear()
                .envs(&env)
                .current_dir(&places.home);
            let mut browser =
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            std::thread::Builder::new().spawn(move || browser.wait()).map(drop)
        };
        start().map_err(|error| format!("`{}` could not start: {error}", words.join(" ")))
    }
}

/// The real path, if the address is that of a file.
fn file_of(address: &str) -> Option<PathBuf> {
    if address.starts_with('/') {
        return Some(real_path(Path::new(address)));
    }
    let path = address.strip_prefix("file://").filter(|path| path.starts_with('/'))?;
    // Scripts often put a path behind `file://` as it is.
    let plain = Some(PathBuf::from(path)).filter(|path| path.exists());
    let decoded =
        || percent_encoding::percent_decode_str(path.split(['#', '?']).next().unwrap_or(path));
    Some(real_path(&plain.unwrap_or_else(|| decoded().decode_utf8_lossy().into_owned().into())))
}
