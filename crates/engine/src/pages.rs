//! `open-pages`: a command starts this executable as its browser, and the engine opens the real one.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use skillcage_base::{Places, real_path};

pub(crate) const SOCKET_VARIABLE: &str = "SKILLCAGE_PAGES";
const MAX_ADDRESS_BYTES: u64 = 8 << 10;

/// Does not return if a command has started this process with one page, as `$BROWSER`.
pub(crate) fn run_if_asked() {
    let Some(socket) = std::env::var_os(SOCKET_VARIABLE) else { return };
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let [page] = words.as_slice() else { return };
    let open = || -> io::Result<String> {
        let address = match page.to_str() {
            Some(url) if url.contains("://") => url.to_owned(),
            _ => format!("file://{}", std::path::absolute(page)?.display()),
        };
        let (mut engine, mut refusal) = (UnixStream::connect(socket)?, String::new());
        engine.write_all(address.as_bytes())?;
        engine.shutdown(Shutdown::Write)?;
        engine.read_to_string(&mut refusal).map(|_| refusal)
    };
    let refusal = open().unwrap_or_else(|error| error.to_string());
    if !refusal.is_empty() {
        eprintln!("skillcage: {refusal}");
    }
    std::process::exit(i32::from(!refusal.is_empty()))
}

/// The answer is empty, or says why the page was not opened. `record` gets the page first.
pub(crate) fn answer(
    mut client: &UnixStream,
    places: &Places,
    record: impl FnOnce(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut address = String::new();
    client.take(MAX_ADDRESS_BYTES).read_to_string(&mut address)?;
    let open = || {
        let page = permitted(&address, places).ok_or(io::Error::other(
            "only a page on localhost, or an HTML file in the project or /tmp, is opened",
        ))?;
        record(&page)?;
        let mut command =
            Command::new(places.env.get("BROWSER").map_or("xdg-open", String::as_str));
        command.arg(page).env_clear().envs(&places.env).current_dir(&places.home);
        let mut browser =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        std::thread::Builder::new().spawn(move || browser.wait()).map(drop)
    };
    open().or_else(|error| write!(client, "{error}"))
}

/// The desktop would hand any other kind of file or address to some other program.
fn permitted(address: &str, places: &Places) -> Option<String> {
    let Some(file) = address.strip_prefix("file://") else {
        let (host, port) = address.strip_prefix("http://")?.split('/').next()?.split_once(':')?;
        let is_local = ["localhost", "127.0.0.1"].contains(&host) && port.parse::<u16>().is_ok();
        return is_local.then(|| address.to_owned());
    };
    let file = real_path(Path::new(file));
    let is_page = file.extension().is_some_and(|ending| ending == "html" || ending == "htm");
    let is_in_reach = file.starts_with("/tmp") || file.starts_with(places.granted_project()?);
    (is_page && is_in_reach && file.is_file()).then(|| file.to_str().map(str::to_owned))?
}
